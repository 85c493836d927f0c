"""`back_to_back` under `prowl up`, while a person does what people do."""

import json
import signal
import time

import dagster as dg
import httpx
import psutil
import pytest
from harness import TINY, prowl, started, survivors, wait_for

from prowl.workspace import Record, cycles, open_workspace

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
PLACE = {"repositoryLocationName": "pipelines.definitions", "repositoryName": "__repository__"}
LAUNCHED = "{__typename ... on LaunchRunSuccess {run {id}}}"
UNKNOWN_VERSION = {"ops": {"promote_version": {"config": {"ref": "agents@v99"}}}}
OUTAGE = {"key": "prowl/outage", "value": "true"}  # On a busy machine, Ray may be too slow to start.


class Dagster:
    """Does what the UI does, through the API that the UI calls."""

    def __init__(self, url):
        self.url = url

    def ask(self, query, value):
        time.sleep(3)  # Asking more often would slow the runs.
        body = {"query": query, "variables": {"x": value}}
        answer = httpx.post(f"{self.url}/graphql", json=body, timeout=120, trust_env=False).json()
        assert not answer.get("errors"), answer
        return next(iter(answer["data"].values()))

    def launch(self, job="cycle", config=None, **settings):
        config = config or {"resources": {"settings": {"config": settings}}}
        parameters = {"selector": PLACE | {"jobName": job}, "runConfigData": json.dumps(config)}
        answer = self.ask(f"mutation($x: ExecutionParams!) {{launchRun(executionParams: $x) {LAUNCHED}}}", parameters)
        return answer["run"]["id"] if "run" in answer else answer["__typename"]

    def launchpad(self, **settings):
        """Returns the text that it opens with, and its errors for these settings."""
        config = json.dumps(json.dumps({"resources": {"settings": {"config": settings}}}))
        place = "stack {entries {... on EvaluationStackPathEntry {fieldName}}}"
        errors = f"... on RunConfigValidationInvalid {{errors {{{place}}}}}"
        fields = f"... on RunConfigSchema {{rootDefaultYaml isRunConfigValid(runConfigData: {config}) {{{errors}}}}}"
        query = f"query($x: PipelineSelector!) {{runConfigSchemaOrError(selector: $x) {{{fields}}}}}"
        answer = self.ask(query, PLACE | {"pipelineName": "cycle"})
        return answer["rootDefaultYaml"], answer["isRunConfigValid"]["errors"]

    def re_execute(self, run_id):
        query = f"mutation($x: ReexecutionParams!) {{launchRunReexecution(reexecutionParams: $x) {LAUNCHED}}}"
        return self.ask(query, {"parentRunId": run_id, "strategy": "FROM_FAILURE"})["run"]["id"]

    def runs(self):
        fields = "... on Runs {results {id status tags {key value} stepStats {stepKey}}}"
        answer = self.ask(f"query($x: Int) {{runsOrError(limit: $x) {{{fields}}}}}", 100)
        return {run["id"]: run for run in answer["results"]}

    def ending(self, run_id):
        return wait_for(
            lambda: (now := self.runs()[run_id]["status"]) in ("SUCCESS", "FAILURE", "CANCELED") and now, 600
        )

    def error(self, run_id):
        failure = "... on ExecutionStepFailureEvent {error {message stack}}"
        query = f"query($x: ID!) {{logsForRun(runId: $x) {{... on EventConnection {{events {{{failure}}}}}}}}}"
        return next(event["error"] for event in self.ask(query, run_id)["events"] if event)

    def skip_reason(self):
        fields = "... on Sensor {sensorState {ticks(limit: 1) {skipReason}}}"
        query = f"query($x: SensorSelector!) {{sensorOrError(sensorSelector: $x) {{{fields}}}}}"
        ticks = self.ask(query, PLACE | {"sensorName": "back_to_back"})["sensorState"]["ticks"]
        return (ticks and ticks[0]["skipReason"]) or ""

    def schedule(self):
        fields = "... on Schedule {cronSchedule executionTimezone}"
        query = f"query($x: ScheduleSelector!) {{scheduleOrError(scheduleSelector: $x) {{{fields}}}}}"
        return list(self.ask(query, PLACE | {"scheduleName": "on_schedule"}).values())

    def points(self, asset):
        """Returns the cycle of each materialisation that has numbers to plot, oldest first."""
        fields = "assetMaterializations {metadataEntries {label ... on IntMetadataEntry {intValue}}}"
        query = f"query($x: AssetKeyInput!) {{assetOrError(assetKey: $x) {{... on Asset {{{fields}}}}}}}"
        events = reversed(self.ask(query, {"path": [asset]})["assetMaterializations"])
        return [
            entry["intValue"] for event in events for entry in event["metadataEntries"] if entry["label"] == "cycle"
        ]


def ray_workers(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        if any("Runner" in word and word.startswith("ray::") for word in child.as_dict(["cmdline"])["cmdline"] or ()):
            found.append(child)
    return found


def test_a_refusal_a_cancel_and_ctrl_c_each_end_a_run_as_cancelled(tmp_path):
    workspace = tmp_path / "workspace"
    prowl(workspace, "init", "--preset", "smoke", *TINY, "world.name=toy_worlds:Homing", "finetune.base_steps=1000000")
    with started(workspace, "up", "--port", "0", "--console-port", "0", until="Ctrl-C") as (up, lines):
        ui = Dagster(next(line.split(": ")[1].strip() for line in lines if line.startswith("Dagster UI")))
        assert "opened_as" in ui.launchpad(finetune={"steps": -5})[0]
        assert ui.ending(ui.launch(policies={"baseline": "nowhere:policy"})) == "CANCELED"

        def training(run_id):
            wait_for(lambda: {"stepKey": "base_world_model"} in ui.runs()[run_id]["stepStats"], 600)
            return run_id

        cancelled = training(ui.launch(finetune={"steps": 7}))
        ui.ask("mutation($x: String!) {terminateRun(runId: $x) {__typename}}", cancelled)
        assert ui.ending(cancelled) == "CANCELED" and ui.error(cancelled)["stack"] == []
        prowl(workspace, "init", "finetune.steps=8")
        interrupted = training(ui.re_execute(cancelled))
        assert Record.read(workspace).settings["finetune"]["steps"] == 8
        up.send_signal(signal.SIGINT)
        assert up.wait(120) == 0
    with dg.DagsterInstance.from_config(str(workspace / "dagster")) as instance:
        assert instance.get_run_by_id(interrupted).status == dg.DagsterRunStatus.CANCELED


def test_ten_cycles_complete_through_a_double_launch_a_refusal_a_cancel_and_a_failure(tmp_path):
    workspace, flag = tmp_path / "workspace", tmp_path / "broken"
    world = ["world.name=fragile_world:Fragile", f"world.kwargs.flag={flag}", "automation.patience=99"]
    prowl(workspace, "init", "--preset", "smoke", *TINY, *world)

    def completed():
        time.sleep(3)
        with open_workspace(workspace) as opened:
            return cycles.completed(opened)

    with started(workspace, "up", "--port", "0", "--console-port", "0", until="Ctrl-C") as (up, lines):
        ui = Dagster(next(line.split(": ")[1].strip() for line in lines if line.startswith("Dagster UI")))
        ui.ask(
            "mutation($x: SensorSelector!) {startSensor(sensorSelector: $x) {__typename}}",
            PLACE | {"sensorName": "back_to_back"},
        )
        wait_for(lambda: any(run["status"] == "STARTED" for run in ui.runs().values()), 600)
        assert ui.ending(ui.launch(automation={"cron": "0 2 * * *", "timezone": "Europe/Berlin"})) == "SUCCESS"
        assert ui.launch(finetune={"steps": -5}) == "RunConfigValidationInvalid"
        assert ui.launch(agents={"runners": 999}) == "RunConfigValidationInvalid"

        endless = ui.launch(agents={"runners": 1, "steps": 10**8})
        workers = wait_for(lambda: {"stepKey": "agents"} in ui.runs()[endless]["stepStats"] and ray_workers(up), 600)
        ui.ask("mutation($x: String!) {terminateRun(runId: $x) {__typename}}", endless)
        assert ui.ending(endless) == "CANCELED"
        wait_for(lambda: not survivors(workers), 30)
        wait_for(lambda: "someone cancelled" in ui.skip_reason())
        assert ui.ending(refused := ui.launch("promote", UNKNOWN_VERSION)) == "FAILURE"
        assert "v99" in ui.error(refused)["message"] and ui.error(refused)["stack"] == []

        flag.touch()
        assert ui.ending(failed := ui.launch(agents={"runners": 0, "steps": 1000})) == "FAILURE"
        wait_for(lambda: "The last cycle failed" in ui.skip_reason())
        flag.unlink()
        assert ui.ending(ui.re_execute(failed)) == "SUCCESS"

        wait_for(lambda: completed() >= 10, 1800)
        text, (error,) = ui.launchpad(finetune={"steps": -5})
        assert "timezone: Europe/Berlin" in text
        assert [entry["fieldName"] for entry in error["stack"]["entries"]][-2:] == ["finetune", "steps"]
        assert ui.schedule() == ["0 2 * * *", "Europe/Berlin"]
        assert sum(run["status"] == "FAILURE" and OUTAGE not in run["tags"] for run in ui.runs().values()) == 2
        assert (ui.points("base_agents"), ui.points("world_model")[:10]) == ([0], list(range(1, 11)))
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
