import dagster as dg
from harness import prowl_json, runtime

from pipelines import launchpad
from pipelines.automation import on_schedule
from pipelines.definitions import defs


def test_the_definitions_load():
    dg.Definitions.validate_loadable(defs)
    assert {key.to_user_string() for key in defs.resolve_job_def("cycle").asset_layer.executable_asset_keys} == {
        *("captures", "base_world_model", "base_agents"),
        *("failure_set", "world_model", "agents", "evaluation", "promotion", "renderer"),
    }


def test_a_cli_run_is_recorded_in_the_workspaces_instance(smoke):
    with dg.DagsterInstance.from_config(str(smoke / "dagster")) as instance:
        report, cycle = instance.get_runs()
        assert (cycle.job_name, cycle.is_success, cycle.tags["prowl/cycle"], report.job_name) == (
            "cycle",
            True,
            "1",
            "report",
        )
        mined = instance.get_latest_materialization_event(dg.AssetKey("failure_set")).asset_materialization.metadata
        assert len(mined["worst_failures"].records) == min(10, mined["failures"].value)
        assert "data:image/png" in mined["worst_failure"].md_str and mined["console"].url.endswith("cycle=1")
        assert next(iter(mined)) == "explanation" and "was tried on" in mined["explanation"].value
        judged = instance.get_latest_materialization_event(dg.AssetKey("evaluation")).asset_materialization.metadata
        assert {"better_overall", "beats_champion"} <= {row.data["rule"] for row in judged["rules"].records}
        tested = instance.get_latest_materialization_event(dg.AssetKey("test_report")).asset_materialization.metadata
        assert list(tested)[:2] == ["verdict", "reasons"] and tested["verdict"].value.startswith("world_model@v")
        checks = instance.all_logs(cycle.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        ran = {check.dagster_event.event_specific_data.check_name for check in checks}
        assert ran == {
            *("beats_no_change", "beats_random", "not_regressed", "better_overall"),
            *("keeps_captures", "beats_champion", "holds_against_fixed"),
        }


def test_the_launchpad_describes_every_setting_and_reads_exponents(tmp_path):
    shown = launchpad.schema()
    assert "from 1 to" in shown["finetune"].config_type.fields["steps"].description
    typed = dg.config_from_yaml_strings(["resources: {settings: {config: {finetune: {learning_rate: 1e-4}}}}"])
    config = dg.validate_run_config(defs.resolve_job_def("cycle"), typed)["resources"]["settings"]["config"]
    assert launchpad.read(config, tmp_path) == (None, {"finetune": {"learning_rate": 1e-4}})


def test_promotion_and_rollback_are_jobs(smoke_copy, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(smoke_copy))
    for job, op, config, champion in (
        ("promote", "promote_version", {"ref": "agents@v2", "force": True, "reason": "why not"}, 2),
        ("rollback", "restore_champion", {"name": "agents"}, 1),
    ):
        defs.resolve_job_def(job).execute_in_process({"ops": {op: {"config": config}}})
        assert prowl_json(smoke_copy, "status")["champions"]["agents"] == champion


def test_a_failed_run_is_re_executed_from_its_failed_step(tmp_path, monkeypatch, ray_session):
    monkeypatch.setenv("PROWL_WORKSPACE", str(tmp_path))
    with runtime(tmp_path, "world.name=toy_worlds:Homing"):
        pass
    job = dg.build_reconstructable_job("harness", "cycle_job")
    with dg.instance_for_test() as instance:
        with monkeypatch.context() as patch:
            patch.setattr("prowl.mining.confirmed.failures.threshold", lambda *_: 1 / 0)
            failed = dg.execute_job(job, instance)
        assert not failed.success and on_schedule(dg.build_schedule_context(instance)).skip_message.startswith(
            "The last cycle failed"
        )
        again = dg.execute_job(
            job, instance, reexecution_options=dg.ReexecutionOptions.from_failure(failed.run_id, instance)
        )
        assert again.success
        assert next(each.step_key for each in again.all_events if each.is_step_start) == "failure_set"
        assert isinstance(on_schedule(dg.build_schedule_context(instance)), dg.RunRequest)


def test_automation_waits_for_a_started_run_that_has_no_lock_yet(tmp_path, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(tmp_path))
    with dg.instance_for_test() as instance:
        instance.create_run_for_job(defs.resolve_job_def("cycle"), status=dg.DagsterRunStatus.STARTED)
        assert on_schedule(dg.build_schedule_context(instance)).skip_message == "A cycle is about to start."


def test_automation_goes_on_after_an_outage_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setenv("PROWL_WORKSPACE", str(tmp_path))
    with dg.instance_for_test() as instance:
        decisions = []
        for status in [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.STARTED] * 2:
            tags = {"prowl/outage": "true", "prowl/cycle": "1"}
            instance.create_run_for_job(defs.resolve_job_def("cycle"), status=status, tags=tags)
            decisions.append(on_schedule(dg.build_schedule_context(instance)))
    assert all(isinstance(each, dg.RunRequest) for each in decisions[:3])
    assert "4 times running" in decisions[3].skip_message
