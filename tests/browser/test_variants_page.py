"""The console's overview of a workspace with variants."""

from console_server import console_at, overflows, visit
from playwright.sync_api import expect

from prowl.operations.status import status
from prowl.workspace import open_workspace


def test_the_overview_gives_each_variant_its_figures(page, boat):
    with open_workspace(boat) as opened:
        variants = status(opened)["variants"]
    page.set_viewport_size({"width": 360, "height": 740})
    with console_at(boat) as address:
        visit(page, address)
        for name, figures in variants.items():
            cells = page.get_by_role("row", name=name).get_by_role("cell")
            expect(cells.nth(1)).to_have_text(str(figures["mining_steps"]))
        for title in ("Real return", "Model error", "Mining steps"):
            expect(page.get_by_role("img", name=f"{title} by variant").locator("polyline")).to_have_count(3)
        assert not overflows(page)
