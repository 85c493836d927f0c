"""Killing and interrupting a run."""

import signal

import dagster as dg
from harness import TINY, prowl, prowl_json, started

from prowl.workspace import ledger


def test_a_killed_run_resumes_and_registers_nothing_twice(tmp_path):
    workspace, tally = tmp_path / "workspace", {"TOY_TALLY": str(tmp_path / "tally")}
    settings = [*TINY, "store.url=minio", "world.name=toy_worlds:Homing", "cycles=2", "finetune.steps=120"]
    with started(workspace, "run", "--preset", "smoke", *settings, until="Cycle 1: gradient steps", **tally) as (
        run,
        _,
    ):
        run.send_signal(signal.SIGSTOP)
        assert "Another run" in prowl(workspace, "run", code=2).stderr
    assert [each["state"] for each in prowl_json(workspace, "status")["cycles"]] == ["open"]

    with started(workspace, "run", until="Cycle 2: gradient steps", **tally) as (run, _):
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130

    status = prowl_json(workspace, "run", **tally)
    assert [(each["id"], each["state"]) for each in status["cycles"]] == [(1, "complete"), (2, "complete")]
    assert [each["version"] for each in prowl_json(workspace, "models", "list")] == [1, 2, 3] * 2
    assert [each["cycle"] for each in prowl_json(workspace, "failures", "list")] == [1, 2]
    counted, taken = (
        status["real_steps"]["budgeted"] + status["real_steps"]["test"],
        (tmp_path / "tally").stat().st_size,
    )
    assert taken <= counted <= taken + ledger.BLOCK
    prowl(workspace, "verify")
    with dg.DagsterInstance.from_config(str(workspace / "dagster")) as instance:
        assert all(each.is_finished for each in instance.get_runs())

    spent = prowl(workspace, "run", "cycles=3", "budget.real_steps=1200")
    assert "The budget is spent" in spent.stderr
