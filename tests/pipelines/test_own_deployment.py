"""Workspaces in a team's own Dagster deployment, beside assets that aren't Prowl's."""

import os
import signal
import subprocess
import sys
import time

import dagster as dg
import pytest
from harness import environment, runtime, wait_for

from pipelines import build_definitions, runs
from prowl.errors import ProwlError
from prowl.workspace import cycles, models, open_workspace


@dg.asset(deps=[dg.AssetKey(["north", "promotion"])])
def agents():
    """The team's own asset has the name of one of Prowl's."""


def deployment(north, south):
    own = dg.Definitions(assets=[agents], resources={"settings": {}}, executor=dg.multiprocess_executor)
    return dg.Definitions.merge(own, build_definitions(north, "north"), build_definitions(south, ["rl", "south"]))


def tick(defs, name, instance):
    return defs.resolve_sensor_def(name)(dg.build_sensor_context(instance=instance))


def test_each_workspace_runs_its_own_cycles_and_decisions(tmp_path, monkeypatch, ray_session):
    monkeypatch.setenv("PROWL_WORKSPACE", str(tmp_path / "neither"))
    with runtime(north := tmp_path / "north", "world.name=toy_worlds:Homing", "promotion.mode=manual"):
        pass
    defs = deployment(north, tmp_path / "south")
    dg.Definitions.validate_loadable(defs)
    with dg.instance_for_test() as instance:
        request = tick(defs, "north_back_to_back", instance)
        defs.resolve_job_def("north_cycle").execute_in_process(
            {"resources": {"north_settings": {"config": {"finetune": {"steps": 10}}}}},
            instance=instance,
            asset_selection=request.asset_selection,
            tags=request.tags,
        )
        assert {key.path[0] for key in instance.all_asset_keys()} == {"north"}
        promoted = instance.get_latest_materialization_event(dg.AssetKey(["north", "promotion"]))
        assert next(iter(promoted.asset_materialization.metadata)) == "verdict"
        following = tick(defs, "north_back_to_back", instance)
        assert (following.tags[runs.REQUESTED_TAG], following.asset_selection[0].path) == (
            "2",
            ["north", "failure_set"],
        )
    promotion = {"ref": "agents@v2", "force": True, "reason": "why not"}
    defs.resolve_job_def("north_promote").execute_in_process({"ops": {"promote_version": {"config": promotion}}})
    with open_workspace(north) as workspace:
        assert (cycles.completed(workspace), workspace.config.finetune.steps) == (1, 10)
        assert models.aliased(workspace, "agents", "champion").version == 2
    assert [path.name for path in tmp_path.iterdir()] == ["north"]


TEAMS_DEFINITIONS = """
import os
import dagster as dg
from pipelines import build_definitions

@dg.asset(deps=[dg.AssetKey(["north", "promotion"])])
def release_notes(): ...

defs = dg.Definitions.merge(dg.Definitions(assets=[release_notes]), build_definitions(os.environ["NORTH"], "north"))
"""


@pytest.mark.slow
def test_a_teams_own_daemon_runs_a_cycle_and_stops_at_the_budget(tmp_path):
    with runtime(north := tmp_path / "north", "world.name=toy_worlds:Homing", "budget.real_steps=600"):
        pass
    (home := tmp_path / "home").mkdir()
    (home / "team.py").write_text(TEAMS_DEFINITIONS)
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    (home / "workspace.yaml").write_text("load_from: [{python_file: {relative_path: team.py, location_name: team}}]")
    options = {"cwd": home, "env": environment(tmp_path / "neither", DAGSTER_HOME=str(home), NORTH=str(north))}
    subprocess.run([sys.executable, "-m", "dagster", "sensor", "start", "north_back_to_back"], check=True, **options)
    command = [sys.executable, "-m", "dagster._daemon", "run"]
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        subprocess.Popen(command, start_new_session=True, **options) as daemon,
    ):

        def has_stopped():
            time.sleep(2)
            (sensor,) = instance.all_instigator_state()
            ticks = instance.get_ticks(sensor.instigator_origin_id, sensor.selector_id, limit=3)
            return any(word in (tick.skip_reason or "") for tick in ticks for word in ("spent", "failed"))

        try:
            wait_for(has_stopped, 500)
            wait_for(lambda: all(run.is_finished for run in instance.get_runs()))
        finally:
            os.killpg(daemon.pid, signal.SIGKILL)
        assert {(run.job_name, run.is_success, bool(run.remote_job_origin)) for run in instance.get_runs()} == {
            ("north_cycle", True, True)
        }
        assert instance.get_latest_materialization_event(dg.AssetKey(["north", "promotion"]))
    with open_workspace(north) as workspace:
        assert cycles.completed(workspace) >= 1
    assert not (tmp_path / "neither").exists()


def test_other_runs_neither_hold_up_automation_nor_hide_its_failure(tmp_path):
    defs = deployment(tmp_path / "north", tmp_path / "south")
    with dg.instance_for_test() as instance:
        south = defs.resolve_job_def("rl_south_cycle")
        assert south.executor_def.name == "in_process"
        instance.create_run_for_job(south, status=dg.DagsterRunStatus.FAILURE, tags={runs.REQUESTED_TAG: "1"})
        for name in ["__ASSET_JOB", "cycle"] * 61:
            instance.run_storage.add_run(dg.DagsterRun(job_name=name, status=dg.DagsterRunStatus.STARTED))
        assert isinstance(tick(defs, "north_back_to_back", instance), dg.RunRequest)
        assert "launch the job rl_south_cycle" in tick(defs, "rl_south_back_to_back", instance).skip_message


def test_a_prefix_that_dagster_cannot_use_is_refused(tmp_path):
    with pytest.raises(ProwlError, match="'my-robot' can't lead them"):
        build_definitions(tmp_path, "my-robot")
