"""The console and live play, in a world whose renderer learned from recorded frames."""

from console_server import console_at, visit
from playwright.sync_api import expect

from prowl.mining.confirmed import cases
from prowl.workspace import open_workspace


def test_a_failure_shows_real_frames_beside_predicted_ones_and_a_person_can_drive(page, filmed):
    with open_workspace(filmed) as opened:
        episode = cases.search(opened, cases.Filter())["rows"][0]["episode"]
    with console_at(filmed) as address:
        visit(page, address, f"failures/{episode}")
        for name in ("its own frames", "Prediction"):
            expect(page.locator(".film").get_by_alt_text(name)).to_have_js_property("naturalWidth", 48)
        visit(page, address, "play?seat=agent_0")
        expect(page.get_by_role("button", name="← Left")).to_be_visible()
