"""The three flows, in Chromium, against `prowl up`."""

import json
import re

import pandas as pd
import pytest
from console_server import visit
from harness import prowl, prowl_json, wait_for
from playwright.sync_api import expect


@pytest.fixture
def console(page, served):
    return visit(page, f"{served[1]['Console']}/")


def test_a_failure_is_found_scrubbed_marked_and_exported(console):
    expect(console.get_by_role("img", name="Model error")).to_be_visible()
    console.get_by_role("link", name="Failures").press("Enter")
    expect(console.get_by_role("img", name="Where failures began")).to_be_visible()
    console.get_by_label("Cycle").select_option("1")
    expect(console.get_by_text("Export all of set 1")).to_be_visible()
    console.locator("tbody a").first.press("Enter")

    scrubber, overlay = console.get_by_role("slider", name="Step"), console.get_by_role("img", name="Overlay")
    scrubber.press("Home")
    first = overlay.evaluate("canvas => canvas.toDataURL()")
    for _ in range(9):
        scrubber.press("ArrowRight")
    expect(console.get_by_text(re.compile(r"Step 9 of \d+"))).to_be_visible()
    assert overlay.evaluate("canvas => canvas.toDataURL()") != first

    verdict = console.get_by_text("against a threshold")
    before = verdict.inner_text()
    console.get_by_label("Prediction by").select_option("2")
    expect(verdict).not_to_have_text(before)
    with console.expect_download() as download:
        console.get_by_role("button", name="CSV").click()
    assert {"real.position[0]", "predicted.position[0]"} <= set(pd.read_csv(download.value.path()))

    note = "<img src=x onerror=alert(1)><b>odd</b>"
    console.get_by_label("Note").fill(note)
    console.get_by_role("button", name="Pin", exact=True).press("Enter")
    expect(console.get_by_role("button", name="Unpin")).to_be_visible()
    console.get_by_role("link", name="Failures").click()
    console.get_by_label("Status").select_option("pinned")
    expect(console.get_by_role("heading", name="1 failure", exact=True)).to_be_visible()
    expect(console.get_by_role("cell", name=note)).to_be_visible()
    assert console.locator("main img, main b").count() == 0


def test_a_version_is_promoted_and_rolled_back(console, served):
    console.get_by_role("link", name="Models").click()
    console.get_by_role("link", name="agents@v2").click()
    expect(console.get_by_role("cell", name="beats_champion")).to_be_visible()
    expect(console.get_by_role("img", name="Imagined", exact=True)).to_be_visible()
    expect(console.get_by_role("img", name="KL divergence")).to_be_visible()
    console.get_by_label("Reason").fill("it looks better")
    console.get_by_role("button", name=re.compile("promote", re.IGNORECASE)).click()
    expect(console.get_by_text("agents@v2 is the champion, in place of v1")).to_be_visible()
    entry = prowl_json(served[0], "models", "show", "agents@champion")["log"][-1]
    assert (entry["version"], entry["reason"], "console" in entry["actor"]) == (2, "it looks better", True)

    for answer in ("Cancel", "Restore v1"):  # Had Cancel rolled back, the button would be gone.
        console.get_by_role("button", name="Roll back to v1").click()
        console.get_by_role("dialog").get_by_role("button", name=answer).click()
    expect(console.get_by_text("agents@v1 is the champion, in place of v2")).to_be_visible()
    assert prowl_json(served[0], "status")["champions"]["agents"] == 1


def test_a_missing_thing_is_explained(console, served):
    console.goto(f"{served[1]['Console']}/#/failures/987654")
    expect(console.get_by_role("alert")).to_have_text("Episode 987654 isn't a failure.")


@pytest.mark.slow
def test_switching_on_the_sensor_runs_cycles_until_the_budget_is_spent(page, served):
    workspace, dagster = served[0], served[1]["Dagster UI"]
    spent = prowl_json(workspace, "status")["real_steps"]["budgeted"]
    prowl(workspace, "run", f"budget.real_steps={spent + 400}", "finetune.steps=10", "agents.steps=1000")
    page.goto(f"{dagster}/locations/pipelines.definitions/sensors/back_to_back")
    page.get_by_role("switch").or_(page.locator("label:has(input[type=checkbox])")).first.click()

    def states():
        return [each["state"] for each in prowl_json(workspace, "status")["cycles"]]

    wait_for(lambda: page.wait_for_timeout(4000) or states() == ["complete"] * 2, 300)
    place = 'repositoryLocationName: "pipelines.definitions", repositoryName: "__repository__"'
    query = "{sensorOrError(sensorSelector: {" + place + ', sensorName: "back_to_back"})'
    query += " {... on Sensor {sensorState {ticks {skipReason}}}} runsOrError {... on Runs {results {status}}}}"

    def answer():
        page.wait_for_timeout(2000)
        return json.dumps(page.request.post(f"{dagster}/graphql", data={"query": query}).json())

    found = wait_for(lambda: "The budget is spent" in (text := answer()) and text)
    assert (found.count("SUCCESS"), found.count("FAILURE")) == (3, 0)  # the CLI's cycle and report, and this cycle
