"""The console's pages for a world whose every episode ends early, and a model that hasn't learned that."""

import io
import shutil

import pandas as pd
import pytest
from console_server import console_at, visit
from faulty_worlds import LEDGE
from harness import runtime
from playwright.sync_api import expect

from infra.registry.tables import StageResult
from prowl.mining.confirmed import cases
from prowl.operations import decisions, trust
from prowl.operations.explaining import explain
from prowl.stages.sequence import run_all
from prowl.workspace import open_workspace


@pytest.fixture(scope="module")
def trained(tmp_path_factory, ray_session):
    with runtime(path := tmp_path_factory.mktemp("ledge") / "workspace", *LEDGE) as opened:
        run_all(opened)
    return path


@pytest.fixture
def workspace(trained, tmp_path):
    with open_workspace(shutil.copytree(trained, tmp_path / "workspace")) as opened:
        yield opened


@pytest.fixture
def address(workspace):
    with console_at(workspace.path) as address:
        yield address


@pytest.fixture
def exploit(workspace):
    return next(row for row in cases.search(workspace, cases.Filter())["rows"] if row["kind"].startswith("exploit"))


def test_a_failure_says_that_an_ending_was_missed_and_why_it_is_an_exploit(page, address, exploit):
    visit(page, address, f"failures/{exploit['episode']}")
    expect(page.get_by_text("episode ended at step 4, and the model missed the ending")).to_be_in_viewport()
    expect(page.get_by_text("It is an exploit because v1 paid")).to_contain_text("go on to earn after any ending")
    expect(page.get_by_text(f"as world_model@v{exploit['scored_by']} last scored it")).to_be_visible()


def test_another_version_keeps_the_step_names_what_is_left_and_exports_under_its_own_name(page, address, exploit):
    scrubber = visit(page, address, f"failures/{exploit['episode']}").get_by_role("slider", name="Step")
    scrubber.fill("3")
    page.get_by_label("Prediction by").select_option("2")
    expect(page.get_by_text("The fault that it was filed under, agent_0's observation")).to_be_visible()
    expect(scrubber).to_have_value("3")
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert download.value.suggested_filename == f"failure-{exploit['episode']}-v2.csv"
    reward = pd.read_csv(io.BytesIO(download.value.path().read_bytes())).set_index("step")["real.reward"][3]
    expect(page.locator("figcaption", has_text="reward")).to_contain_text(f"reference {reward:g},")


def test_an_imagined_game_goes_on_after_the_longest_real_one(page, address):
    rows = visit(page, address, "models/agents/1").locator(".table.long", has_text="Imagined steps").locator("tbody tr")
    expect(rows.first).to_be_visible()
    cells = [list(map(float, text.split("\t"))) for text in rows.all_inner_texts()]
    _, steps, real, imagined_steps, imagined = max(cells, key=lambda row: row[3])
    assert imagined_steps > 2 * steps and imagined > 2 * real


def test_a_withdrawn_version_is_not_shown_as_the_repair(page, address, workspace):
    decisions.promote(workspace, "world_model@v2", force=True, reason="to be rolled back")
    chart = visit(page, address, "failures/patterns").locator("figure").first
    expect(chart.locator("circle")).to_have_count(2)
    expect(chart).not_to_contain_text("withdrawn")
    decisions.roll_back(workspace, "world_model", "it was worse")
    page.reload()
    expect(chart).to_contain_text("withdrawn by a rollback")
    assert len(chart.locator("polyline").get_attribute("points").split()) == 1
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("cell", name="v2 withdrawn")).to_be_visible()


def test_the_overview_leads_with_the_verdict_and_the_rest_of_a_list_is_a_link_away(page, address, workspace):
    expect(visit(page, address).locator(".card").first).to_contain_text(trust.assess(workspace)["headline"])
    card = visit(page, address, "failures/patterns").locator(".card:has(a[href*=all])").first
    more = card.get_by_role("link", name="more")
    hidden, listed = int(more.inner_text().split()[1]), card.get_by_role("link").count() - 1
    heading = card.get_by_role("heading").inner_text()
    more.click()
    expect(page.locator(".card", has_text=heading).get_by_role("link")).to_have_count(listed + hidden)


def test_the_overview_shows_the_adversary_and_a_cycle_without_a_real_return(page, address, workspace):
    adversary = {"share": 0.25, "steps": 40, "yield": 125.0, "screens_yield": None, "kl": 0.1, "thrashing": False}
    with workspace.registry.transaction() as tx:
        for stage, changes in (("failure_set", {"adversary": adversary}), ("evaluation", {"real_return": None})):
            stored = tx.one(StageResult, cycle=1, stage=stage)
            stored.result = stored.result | changes
    expect(visit(page, address).get_by_role("img", name="share of mining")).to_be_visible()
    headers, cells = (page.get_by_role("row").nth(row).inner_text().split("\t") for row in (0, 1))
    shown = dict(zip(headers, cells, strict=True))
    assert (shown["Adversary's share"], shown["Its yield"], shown["Real return"]) == ("25%", "125", "\N{EN DASH}")


def test_dismissing_episodes_changes_the_figures_and_not_the_patterns(workspace):
    before = explain(workspace)["patterns"]
    dismissed = before[0]["failures"][:2]
    for episode in dismissed:
        cases.mark(workspace, episode, dismissed=True, note="a glitch")
    after = explain(workspace)["patterns"]

    def regions(patterns):
        return {(found["fault"], str(found["conditions"] + found["context"])) for found in patterns}

    assert any(found["conditions"] for found in before) and regions(after) == regions(before)
    assert not {episode for found in after for episode in found["episodes"]} & set(dismissed)
