"""What reaches a tracker or an export, and what happens when a tracker loses it."""

import gzip
import json
import shutil
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dagster as dg
import pytest
from harness import REPOSITORY, cycle_job, runtime

import prowl
from prowl.config.reading import read_overrides
from prowl.operations import dagster_home, tracking
from prowl.stages import base, sequence
from prowl.stages.runtime import open_runtime
from prowl.workspace import cycles, models, preparing
from prowl.workspace.sharing import WITHHELD, shareable


@pytest.fixture(autouse=True)
def nothing_leaves_this_machine(monkeypatch, tmp_path):
    folders = {f"WANDB_{name}_DIR": str(tmp_path / "cache") for name in ("CACHE", "CONFIG", "DATA")}
    for name, value in ({"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"} | folders).items():
        monkeypatch.setenv(name, value)
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def trained(tmp_path):
    with tarfile.open(REPOSITORY / "tests/released/schema-0007.tar.gz") as archive:
        archive.extractall(tmp_path / "workspace", filter="data")
    return tmp_path / "workspace"


def track(path, *settings):
    with open_runtime(path, preparing.choose(path, None, read_overrides(settings))) as opened:
        tracking.attach(opened)


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_no_text_of_the_worlds_arguments_leaves_unless_the_user_asks(tmp_path):
    settings = [
        "world.name=keyed_world:KeyedBoat",
        "world.kwargs={current: 0.25, dsn: hush1, apiToken: hush2, servers: [{password: hush3}], pin: 907531}",
        "world.variants=[{access_key: hush4}, {access_key: hush5}]",
        "logging.tensorboard=true",
        "finetune.base_steps=1",
    ]
    with runtime(path := tmp_path / "workspace", *settings) as opened:
        base.captures(opened, cycles.BASE)
        base.base_world_model(opened, cycles.BASE)
        tracking.attach(opened)
        models.export(opened.workspace, "world_model@v1", tmp_path / "export")
        assert shareable(opened.workspace, {"variants/access_key=hush5/error": 1}) == {"variants/variant_2/error": 1}
    for sent in map(everything_in, (path / "logs/tensorboard", tmp_path / "export")):
        assert b"hush" not in sent and b"907531" not in sent
        assert b'"current": 0.25' in sent and f'"dsn": "{WITHHELD}"'.encode() in sent
    prowl.load_env(tmp_path / "export", compiled=False).reset(options={"variant": "variant_2"})

    with runtime(path, *settings, "logging.world_kwargs=true") as opened:
        tracking.attach(opened)
    assert b'"dsn": "hush1"' in everything_in(path / "logs/tensorboard")


def test_a_deleted_tensorboard_folder_is_filled_again(trained):
    for _ in range(2):
        track(trained, "logging.tensorboard=true")
        assert b"real_steps" in (sent := everything_in(trained / "logs/tensorboard")) and b"champion/agents" in sent
        shutil.rmtree(trained / "logs/tensorboard")


@pytest.mark.slow
def test_mlflow_replaces_a_deleted_experiment_and_sees_a_step_fail_under_dagster(trained, monkeypatch):
    from mlflow import MlflowClient

    def only_run(experiment):
        (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
        return run

    track(trained, "logging.mlflow=true", "cycles=2", "budget.real_steps=900")
    client = MlflowClient(f"sqlite:///{trained}/logs/mlflow/mlflow.db")
    first = only_run("prowl")
    assert first.info.status == "FINISHED" and first.data.metrics["cycle"] == 1
    client.delete_experiment(first.info.experiment_id)

    monkeypatch.setenv("PROWL_WORKSPACE", str(trained))
    monkeypatch.setattr(sequence, "run_stage", lambda *_: 1 / 0)
    with dg.DagsterInstance.from_config(str(dagster_home.prepare(trained))) as instance:
        assert not cycle_job().execute_in_process(instance=instance, raise_on_error=False).success
    second = only_run("prowl-2")
    assert (second.info.status, second.data.metrics) == ("FAILED", first.data.metrics)


@contextmanager
def wandb_server():
    """Yields the address of a stand-in for W&B, and the rows of each of its runs by id. A deleted run has None."""
    runs = {}

    def answer(query, variables):
        name = variables.get("name")
        if "upsertBucket" in query:
            if runs.setdefault(name, []) is None:
                return 410, {"errors": [{"message": f"run {name} was previously created and deleted"}]}
            project = {"name": "robots", "entity": {"name": "me"}}
            return 200, {"data": {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}}
        if "RunResumeStatus" in query:
            counts = dict.fromkeys(("historyLineCount", "eventsLineCount", "logLineCount"), 0)
            texts = {"config": "{}", "summaryMetrics": "{}", "historyTail": "[]", "eventsTail": "[]"}
            bucket = {"id": name, "name": name, "wandbConfig": '{"t": 1}', **counts, **texts}
            return 200, {"data": {"model": {"bucket": None if runs.get(name) is None else bucket}}}
        if "createRunFiles" in query:
            return 200, {"data": {"createRunFiles": {"runID": "run", "uploadHeaders": [], "files": []}}}
        return 200, {"data": {"viewer": {"id": "me", "entity": "me", "username": "me"}}}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            data = self.rfile.read(int(self.headers["Content-Length"]))
            asked = json.loads(gzip.decompress(data) if self.headers["Content-Encoding"] == "gzip" else data)
            if self.path.endswith("/file_stream"):
                runs[self.path.split("/")[-2]] += (
                    asked.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
                )
            status, document = answer(asked.get("query", ""), asked.get("variables") or {})
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", runs
        server.shutdown()


@pytest.mark.slow
def test_wandb_is_sent_what_it_missed_while_disabled_and_what_was_deleted(trained, monkeypatch):
    import wandb

    def send():
        try:
            track(trained, "logging.wandb=me/robots")
        finally:
            wandb.teardown()
        return [sum('"real_return' in row for row in rows) for rows in runs.values() if rows is not None]

    with wandb_server() as (address, runs):
        for name in ("WANDB_BASE_URL", "WANDB__STATS_COREWEAVE_METADATA_BASE_URL"):
            monkeypatch.setenv(name, address)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        assert send() == [] and not (trained / "logs/wandb.sent.json").exists()
        monkeypatch.setenv("WANDB_MODE", "online")
        assert send() == send() == [2]
        runs.update(dict.fromkeys(runs))
        assert send() == [2] and len(runs) == 2
