"""Killing, interrupting and serving."""

import json
import signal
import subprocess
import urllib.request
from contextlib import contextmanager

import dagster as dg
import psutil
from harness import PROWL, TINY, environment, prowl, prowl_json, survivors, wait_for

from prowl import ledger


@contextmanager
def started(workspace, *arguments, until, **extra):
    """Runs a command up to a line of its output. Afterwards, nothing that it started may be left."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": workspace.parent}
    with subprocess.Popen([PROWL, *arguments], env=environment(workspace, **extra), **options) as process:
        try:
            lines = []
            while not lines or until not in lines[-1]:
                lines.append(process.stdout.readline())
                assert lines[-1], "".join(lines)
            children = psutil.Process(process.pid).children(recursive=True)
            yield process, lines
        finally:
            process.kill()
    assert children
    wait_for(lambda: not survivors(children), 30)


def test_a_killed_run_resumes_and_registers_nothing_twice(tmp_path):
    workspace, tally = tmp_path / "workspace", {"TOY_TALLY": str(tmp_path / "tally")}
    settings = [*TINY, "store.url=minio", "world.name=toy_worlds:Homing", "cycles=2", "finetune.steps=300"]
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


def test_up_shows_cli_runs_launches_the_next_cycle_and_stops_cleanly(smoke_copy):
    with started(smoke_copy, "up", "--port", "0", until="Ctrl-C") as (up, lines):
        address = next(line.split()[-1] for line in lines if line.startswith("Dagster UI"))

        def ask(query):
            request = urllib.request.Request(
                f"{address}/graphql", json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return json.load(response)["data"]

        def statuses():
            return [
                each["status"]
                for each in ask("{runsOrError {... on Runs {results {status}}}}")["runsOrError"]["results"]
            ]

        assert statuses() == ["SUCCESS", "SUCCESS"]
        prowl(smoke_copy, "verify")
        selector = (
            '{repositoryLocationName: "pipelines.definitions", repositoryName: "__repository__", jobName: "cycle"}'
        )
        launched = ask(f"mutation {{launchRun(executionParams: {{selector: {selector}}}) {{__typename}}}}")
        assert launched["launchRun"]["__typename"] == "LaunchRunSuccess"
        assert wait_for(lambda: (newest := statuses()[0]) in ("SUCCESS", "FAILURE") and newest, 300) == "SUCCESS"
        assert prowl_json(smoke_copy, "status")["cycles"][1]["state"] == "complete"
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
