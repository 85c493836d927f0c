"""The console's pages for compiled worlds, and for a workspace with no reference."""

import pandas
from console_server import console_at, visit
from harness import runtime
from playwright.sync_api import expect
from recordings import bring, rows, saved
from scripted_endpoint import CORRIDOR, LEAKY_STEP, STEP, code, scripted_endpoint

from prowl.compiling.requests import Request, run_request
from prowl.stages import sequence


def test_a_compiled_world_shows_its_specification_source_and_trail(page, tmp_path):
    with scripted_endpoint(**CORRIDOR | {"step": [LEAKY_STEP, code(STEP)]}) as (url, _):
        run_request(
            tmp_path, Request("gång", "A robot walks."), [{"llm": {"url": url}, "store": {"url": "folder"}}], print
        )
    with console_at(tmp_path) as address:
        visit(page, address)
        page.get_by_role("link", name="compiled:gång@v1").click()
        expect(page.get_by_text("A wall stops the robot at <b>0</b>.")).to_be_visible()
        expect(page.locator("pre").first).to_contain_text("max(0,")
        page.get_by_role("link", name="1", exact=True).click()
        expect(page.get_by_text("outside its bounds")).to_be_visible()
        expect(page.locator("pre").first).not_to_contain_text("max(0,")


def test_without_a_reference_nothing_is_called_real_and_suspects_stand_apart(page, tmp_path, ray_session):
    bring(workspace := tmp_path / "workspace", saved(tmp_path / "log.csv", rows(40, 8)))
    with runtime(workspace, "mining.min_regret=0") as opened:
        sequence.run_all(opened)
    with console_at(workspace) as address:
        visit(page, address)
        expect(page.get_by_role("img", name="Imagined return")).to_be_visible()
        assert "real" not in page.locator("main").inner_text().lower()
        page.get_by_role("link", name="Failures").click()
        expect(page.get_by_text("unconfirmed")).to_have_count(24)
        with page.expect_download() as download:
            page.get_by_role("button", name="CSV").click()
        assert pandas.read_csv(download.value.path())["suspect"].nunique() == 24
        page.locator("tbody a").first.click()
        expect(page.get_by_text("in recording m0-")).to_be_visible()
