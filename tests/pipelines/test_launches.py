"""Launches that collide, are refused or are killed, and what automation makes of them."""

import signal
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import dagster as dg
import pytest
import torch
from dagster._utils.error import serializable_error_info_from_exc_info
from harness import cycle_job, wait_for

from infra.errors import Unavailable
from infra.locks import exclusive
from pipelines import checks, launching, metadata, runs
from pipelines.automation import on_schedule
from pipelines.scope import Scope
from prowl import paths
from prowl.stages import order, sequence
from prowl.stages.runtime import open_runtime
from prowl.workspace import Record, cycles, ledger, open_workspace, preparing
from prowl.workspace.results import AgentsResult

Status = dg.DagsterRunStatus


@pytest.fixture
def instance(smoke_copy, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(smoke_copy))
    with dg.DagsterInstance.from_config(str(smoke_copy / "dagster")) as opened:
        yield opened


def with_settings(**settings):
    return {"resources": {"settings": {"config": settings}}}


def add_run(instance, **fields):
    return instance.add_run(dg.DagsterRun(job_name="cycle", **fields))


def tick(instance):
    return on_schedule(dg.build_schedule_context(instance))


def wait_until_a_run_waits(instance):
    wait_for(lambda: "waits for its turn" in str(instance.all_logs(instance.get_runs(limit=1)[0].run_id)))


def test_a_launch_waits_its_turn_and_adds_no_second_point(instance, smoke_copy):
    locked = threading.Event()

    def hold_until_it_waits():
        with exclusive(paths.lock_path(smoke_copy), "busy"):
            locked.set()
            wait_until_a_run_waits(instance)

    threading.Thread(target=hold_until_it_waits).start()
    locked.wait()
    assert cycle_job().execute_in_process(instance=instance, asset_selection=[dg.AssetKey("captures")]).success
    records = instance.fetch_materializations(dg.AssetKey("captures"), limit=9).records
    assert ["steps" in record.asset_materialization.metadata for record in records] == [False, True]


def test_a_refused_launch_leaves_automation_going(instance, smoke_copy):
    for options in (
        {"run_config": with_settings(finetune={"steps": -5})},
        {"asset_selection": [dg.AssetKey("agents")]},
    ):
        assert not cycle_job().execute_in_process(instance=instance, raise_on_error=False, **options).success
        assert [key.path[0] for key in tick(instance).asset_selection] == [stage.name for stage in order.CYCLE]
    with open_workspace(smoke_copy) as workspace:
        assert len(cycles.all_cycles(workspace)) == 1


def test_a_cancel_pauses_automation_and_a_re_execution_is_not_taken_for_killed(instance, smoke_copy):
    with open_workspace(smoke_copy) as workspace:
        cycles.claim(workspace, 2)
    tags = {runs.CYCLE_TAG: "2", runs.PROCESS_TAG: "earlier/gone"}
    first = add_run(instance, status=Status.CANCELED, tags=tags)
    assert "launch the job cycle by hand" in tick(instance).skip_message
    lineage = {"parent_run_id": first.run_id, "root_run_id": first.run_id}
    again = add_run(instance, status=Status.STARTED, tags=tags, **lineage)
    runs.close_dead_runs(instance, "")
    assert tick(instance).skip_message == "A cycle is about to start."
    assert instance.get_run_by_id(again.run_id).status == Status.STARTED


def test_a_cancel_pauses_automation_though_a_later_launch_had_its_turn_first(instance, smoke_copy):
    with open_workspace(smoke_copy) as workspace:
        cycles.claim(workspace, 2)
    by_hand = add_run(instance, status=Status.STARTED, tags={runs.CYCLE_TAG: "2"})
    by_sensor = add_run(instance, status=Status.STARTED, tags={runs.REQUESTED_TAG: "2", runs.OUTAGE_TAG: "true"})
    instance.report_run_failed(by_sensor)
    instance.report_run_canceled(by_hand)
    assert f"someone cancelled cycle 2, in run {by_hand.run_id[:8]}" in tick(instance).skip_message


def test_a_cancel_also_ends_the_run_of_automation_that_waits_behind_it(instance, smoke_copy):
    by_hand, locked = add_run(instance, status=Status.STARTED, tags={runs.CYCLE_TAG: "2"}), threading.Event()

    def cancel_once_it_waits():
        with exclusive(paths.lock_path(smoke_copy), "busy"):
            locked.set()
            wait_until_a_run_waits(instance)
            instance.report_run_canceled(by_hand)

    threading.Thread(target=cancel_once_it_waits).start()
    locked.wait()
    with pytest.raises(dg.DagsterExecutionInterruptedError):
        cycle_job().execute_in_process(instance=instance, tags={runs.REQUESTED_TAG: "2"})
    assert instance.get_runs(limit=1)[0].status == Status.CANCELED
    assert "someone cancelled cycle 2" in tick(instance).skip_message


def test_only_the_workspaces_own_dead_runs_are_closed(tmp_path):
    with dg.instance_for_test() as shared:
        ids = [add_run(shared, status=Status.STARTED).run_id for _ in range(3)]
        shared.add_run_tags(ids[0], runs.process_tags(tmp_path, ids[0]))
        for run_id, path in ((ids[1], tmp_path), (ids[2], tmp_path / "other")):
            shared.add_run_tags(run_id, {runs.WORKSPACE_TAG: str(path), runs.PROCESS_TAG: f"{run_id[:8]}/gone"})
        runs.close_dead_runs(shared, "", Scope(tmp_path))
        assert [shared.get_run_by_id(run_id).status for run_id in ids] == [
            Status.STARTED,
            Status.FAILURE,
            Status.STARTED,
        ]


def test_a_refusal_of_its_own_run_pauses_automation(instance, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 0.5)  # as if the workspace had moved to a smaller machine
    cycle_job().execute_in_process(instance=instance, raise_on_error=False, tags=tick(instance).tags)
    assert "The last cycle failed" in tick(instance).skip_message


def shown_in_the_ui(instance):
    """Returns the assets that the UI shows as failed, and the newest status of each check, by the UI's own rules."""
    entries = [record.asset_entry for record in instance.get_asset_records()]
    red = {
        entry.asset_key.path[0]
        for entry in entries
        if instance.get_run_by_id(entry.last_run_id).status == Status.FAILURE
        and (not entry.last_materialization or entry.last_materialization.run_id != entry.last_run_id)
    }
    keys = [*cycle_job().asset_layer.asset_graph.asset_check_keys]
    newest = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    return red, {key.name: record.status.value for key, record in newest.items() if record.status.value != "PLANNED"}


@pytest.mark.parametrize("shortfall", [0, 1], ids=["a spent budget", "a cap below what is spent"])
def test_a_refused_run_says_why_and_leaves_assets_and_checks_as_they_were(instance, smoke_copy, shortfall):
    with open_workspace(smoke_copy) as workspace:
        settings = with_settings(budget={"real_steps": ledger.spent(workspace) - shortfall})
    before = shown_in_the_ui(instance)
    result = cycle_job().execute_in_process(settings, instance=instance, raise_on_error=False)
    assert instance.get_run_by_id(result.run_id).status == Status.CANCELED
    assert not result.get_asset_materialization_events()
    assert before[1] and shown_in_the_ui(instance) == before
    (said,) = instance.all_logs(result.run_id, dg.DagsterEventType.RUN_CANCELING)
    assert ("has already spent" if shortfall else "The budget is spent") in said.dagster_event.message


def test_the_next_cycle_takes_in_the_assets_that_an_outage_left_red(instance, monkeypatch):
    def unreachable(*arguments):
        raise Unavailable("The store doesn't answer.")

    monkeypatch.setattr(preparing, "save", unreachable)
    cycle_job().execute_in_process(instance=instance, raise_on_error=False)
    red, _ = shown_in_the_ui(instance)
    assert {"captures", "renderer"} <= red == {key.path[0] for key in tick(instance).asset_selection}


def test_a_re_execution_keeps_newer_settings(instance, smoke_copy):
    def launch(**options):
        job = dg.build_reconstructable_job("harness", "cycle_job")
        with dg.execute_job(job, instance, **options) as result:
            assert result.success
        return result.run_id, Record.read(smoke_copy).settings["budget"]["real_steps"]

    only_base = {"asset_selection": [dg.AssetKey("captures")]}
    first, cap = launch(run_config=with_settings(budget={"real_steps": 14000}), **only_base)
    with ExitStack() as stack:
        preparing.for_storing(smoke_copy, preparing.choose(smoke_copy, None, {"budget": {"real_steps": 11200}}), stack)
    _, later_cap = launch(reexecution_options=dg.ReexecutionOptions(first), **only_base)
    assert (cap, later_cap) == (14000, 11200)


def test_ctrl_c_cancels_the_run_and_automation_resumes_it(instance, smoke_copy, monkeypatch):
    monkeypatch.setattr(sequence, "run_stage", lambda *arguments: signal.raise_signal(signal.SIGINT))
    with open_runtime(smoke_copy, Record.read(smoke_copy).choices) as runtime, pytest.raises(KeyboardInterrupt):
        cycles.claim(runtime.workspace, 2)
        launching.execute("cycle", runtime, 2)
    assert instance.get_runs(limit=1)[0].status == Status.CANCELED
    assert tick(instance).tags[runs.REQUESTED_TAG] == "2"


@pytest.mark.parametrize(
    ("error", "from_the_ui", "said", "has_stack"),
    [
        (dg.DagsterExecutionInterruptedError(), True, "Interrupted", False),
        (torch.OutOfMemoryError("CUDA out of memory"), True, "Memory ran out", False),
        (ZeroDivisionError(), True, "ZeroDivisionError", True),
        (dg.DagsterExecutionInterruptedError(), False, "Interrupted", True),
    ],
)
def test_the_ui_gets_a_stack_trace_only_for_an_unknown_error(error, from_the_ui, said, has_stack, monkeypatch):
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)
    instance, run = SimpleNamespace(add_run_tags=print), SimpleNamespace(run_id="", remote_job_origin=from_the_ui)
    with pytest.raises((type(error), dg.Failure)) as caught, runs.explaining_errors(instance, run):
        raise error
    logged = serializable_error_info_from_exc_info((caught.type, caught.value, caught.tb))
    monkeypatch.undo()
    assert said in logged.message and bool(logged.stack) == has_stack


def test_skipped_self_play_shows_no_version(smoke):
    with open_workspace(smoke) as workspace:
        shown = metadata.of_result(workspace, "agents", 1, AgentsResult(skipped="There are no actions.").to_document())
    assert not {"version", "imagined_steps"} & shown.keys() and shown["console"].url.endswith("/#/")


def test_a_check_that_did_not_run_has_no_result():
    result = {
        "skipped": "no actions",
        "adversary": {"steps": 0, "thrashing": False},
        "agents_findings": [{"rule": "beats_champion", "verdict": "inconclusive", "pairs": 0}],
        "world_model_findings": [{"rule": "better_overall", "verdict": "failed"}],
    }
    assert [(check.check_name, check.passed) for check in checks.check_results(result, list(checks.CHECKS))] == [
        ("better_overall", False)
    ]
