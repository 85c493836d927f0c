"""The console in Chromium, behind a token."""

import re
import shutil

import pytest
from console_server import TOKEN, console_at, overflows, visit
from playwright.sync_api import expect

from prowl.mining.confirmed import cases
from prowl.operations import decisions
from prowl.workspace import open_workspace


@pytest.fixture(scope="module")
def workspace(smoke_run, tmp_path_factory):
    with open_workspace(shutil.copytree(smoke_run[0], tmp_path_factory.mktemp("pages") / "workspace")) as opened:
        yield opened


@pytest.fixture(scope="module")
def address(workspace):
    with console_at(workspace.path) as address:
        yield address


@pytest.fixture(scope="module")
def episodes(workspace):
    return [row["episode"] for row in cases.search(workspace, cases.Filter())["rows"]]


def test_a_link_without_the_token_asks_for_it_and_keeps_its_page(page, address):
    page.goto(f"{address}#/failures?page=99")
    for typed, answer in (("wrong", "That isn't its token."), (TOKEN, "What goes wrong first")):
        page.get_by_label("Token").fill(typed)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text(answer)).to_be_visible()
    assert page.url.endswith("page=1") and page.locator("tbody tr").count() > 1


def test_a_stale_page_erases_nothing(new_page, address, workspace, episodes):
    writer, pinner, rival = (visit(new_page(), address, f"failures/{episodes[0]}") for _ in range(3))
    expect(pinner.get_by_label("Note")).to_be_visible()
    rival.get_by_label("Note").fill("mine")
    writer.get_by_label("Note").fill("theirs")
    writer.get_by_role("button", name="Save note").click()
    expect(writer.get_by_text("Note saved.")).to_be_visible()

    pinner.get_by_role("button", name="Pin", exact=True).click()
    expect(pinner.get_by_label("Note")).to_have_value("theirs")
    rival.get_by_role("button", name="Save note").click()
    expect(rival.get_by_text("which yours would replace: theirs")).to_be_visible()
    expect(rival.get_by_label("Note")).to_have_value("mine")

    rival.get_by_label("Note").fill("mine, reworded")
    rival.get_by_label("Prediction by").select_option("2")
    expect(rival.get_by_text("The fault that it was filed under")).to_be_visible()
    expect(rival.get_by_text("which yours would replace: theirs")).to_be_visible()
    rival.get_by_role("button", name="Unpin").click()
    expect(rival.get_by_text("Nothing was saved")).to_be_visible()
    case = cases.find(workspace, episodes[0])
    assert (case.note, case.pinned) == ("theirs", True)
    rival.get_by_role("button", name="Replace theirs").click()
    expect(rival.get_by_text("Note saved.")).to_be_visible()
    assert cases.find(workspace, episodes[0]).note == "mine, reworded"


def test_a_failure_shows_its_values_scrubs_from_anywhere_and_keeps_a_draft(page, address, episodes):
    page.add_init_script(
        "window.written = new Set(); CanvasRenderingContext2D.prototype.fillText = (text) => written.add(text);"
    )
    visit(page, address, f"failures/{episodes[1]}")
    entity, _, real, predicted, *_ = page.locator("tbody tr").first.inner_text().split("\t")
    assert real != predicted and re.search(r"\d", real)
    summary = page.get_by_text(f"was {real}, and the model predicted {predicted}.")
    expect(summary).to_be_in_viewport(ratio=1)
    assert entity in page.evaluate("[...written]")
    scrubber = page.get_by_role("slider", name="Step")
    scrubber.fill("5")
    scrubber.blur()
    page.keyboard.press("ArrowLeft")
    expect(scrubber).to_have_value("4")

    page.get_by_label("Note").fill("half a thought")
    page.get_by_label("Prediction by").select_option("2")
    expect(page.locator("option[selected]").first).to_have_text("world_model@v2")
    expect(page.get_by_label("Note")).to_have_value("half a thought")


def test_a_version_keeps_a_typed_reason_and_knows_whom_it_has_played(page, address, workspace):
    decisions.promote(workspace, "agents@v2", force=True, reason="to have a challenger as the champion")
    visit(page, address, "models/agents/1")
    expect(page.get_by_text("The champion, v2, has played this version")).to_be_visible()
    expect(page.get_by_role("row", name="beats_champion")).to_contain_text("of all the versions compared")
    visit(page, address, "models/agents/2")  # The base couldn't afford whole episodes, so v1 has none of its own.
    page.get_by_label("Reason").fill("half a reason")
    page.get_by_label("Worst first by").select_option("imagined")
    expect(page.locator("option[selected][value=imagined]")).to_be_attached()
    expect(page.get_by_label("Reason")).to_have_value("half a reason")


def test_a_broken_pin_is_named(page, address, workspace):
    worse = [row for row in cases.search(workspace, cases.Filter())["rows"] if row["status"] == "open"]
    case = max(worse, key=lambda row: abs(row["latest_regret"] - row["regret"]))
    cases.mark(workspace, case["episode"], pinned=True)
    if case["latest_regret"] < case["regret"]:
        decisions.promote(workspace, "world_model@v2", force=True, reason="so that v1 is the candidate")
    visit(page, address, f"models/world_model/{1 if case['latest_regret'] < case['regret'] else 2}")
    expect(page.get_by_text("keeps_pinned failed on")).to_contain_text(f"episode {case['episode']}")


@pytest.mark.slow
def test_no_page_is_wider_than_a_phone(page, address, episodes):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("", "failures", "failures/patterns", f"failures/{episodes[0]}", "models", "models/agents/2", "play"):
        page.goto("about:blank")
        expect(visit(page, address, path).locator(".card").first).to_be_visible()
        assert not overflows(page), path
