import dagster as dg

from pipelines.definitions import defs


def test_the_definitions_load():
    dg.Definitions.validate_loadable(defs)
    assert {key.to_user_string() for key in defs.resolve_job_def("cycle").asset_layer.executable_asset_keys} == {
        *("captures", "base_world_model", "base_agents"),
        *("failure_set", "world_model", "agents", "evaluation", "promotion"),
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
        checks = instance.all_logs(cycle.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        assert len(checks) == 7
