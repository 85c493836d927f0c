"""Launches that collide, are refused or are killed, and what automation makes of them."""

import threading

import dagster as dg
import pytest
import yaml
from dagster._config import validate_config_from_snap
from harness import cycle_job, wait_for

from infra.locks import exclusive
from pipelines import checks, launchpad, runs, webserver
from pipelines.automation import on_schedule
from pipelines.scope import Scope
from prowl import paths
from prowl.config.layers import Choices
from prowl.stages import order
from prowl.workspace import Record, cycles, open_workspace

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


def test_a_check_that_did_not_run_has_no_result():
    result = {
        "skipped": "no actions",
        "adversary": None,
        "world_model_findings": [{"rule": "better_overall", "verdict": "failed"}],
    }
    assert [(check.check_name, check.passed) for check in checks.check_results(result, list(checks.CHECKS))] == [
        ("better_overall", False)
    ]


def test_the_launchpad_opens_with_the_workspaces_values_and_saves_none_of_them(smoke):
    choices = Record.read(smoke).choices
    for opened in (choices, Choices()):
        text = launchpad.opening_text(opened)
        given = dg.validate_run_config(cycle_job(), yaml.safe_load(text))["resources"]["settings"]["config"]
        assert opened.updated(*launchpad.read(given)).to_save() == opened.to_save()
    shown = yaml.safe_load(launchpad.opening_text(choices))["resources"]["settings"]["config"]
    assert shown == {"preset": "smoke", "world": {"name": "mpe2.simple_tag_v4"}, "promotion": {"mode": "manual"}}


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"finetune": {"steps": -5}}, "finetune.steps must be from"),
        ({"promotion": {"mode": "manul"}}, "manul"),
        ({"finetune": {"learning_rate": "fast"}}, "must be a number"),
        ({"automation": {"timezone": "Europe/Berlim"}}, "time zone"),
        ({"budget": {"real_steps": None}, "finetune": {"learning_rate": "1e-4"}}, None),
    ],
)
def test_the_launchpad_refuses_what_a_run_would(settings, refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(tmp_path))
    root = cycle_job().run_config_schema.config_type
    result = webserver.validate(validate_config_from_snap, root.schema_snapshot, root.key, with_settings(**settings))
    assert refusal in result.errors[0].message if refusal else result.success
