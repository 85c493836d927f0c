"""The loggers, `prowl compare`, and the commands of docs/library.md."""

import json
import re
import select
import shlex
import socket
import struct
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import prowl
from prowl.cli.app import app
from prowl.operations import comparing, decisions
from prowl.operations.pictures import learning_curves
from prowl.operations.tracking.loggers import TensorBoard
from prowl.workspace import models, open_workspace


def returns_by_step(workspace):
    rows = prowl.Run(workspace).metrics(base=True).to_pylist()
    return [(row["real_steps"], pytest.approx(row["real_return"])) for row in rows if row["real_return"] is not None]


def events_in(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (run,) = folder.iterdir()
    return EventAccumulator(str(run)).Reload()


def test_tensorboard_catches_up_and_then_follows_the_run(page):
    events = events_in(page.folder / "boards")
    assert [(point.step, point.value) for point in events.Scalars("real_return")] == returns_by_step(
        page.folder / "pendulum"
    )
    assert b"seed: 1" in events.Tensors("settings/text_summary")[0].tensor_proto.string_val[0]
    assert b"agents@v1" in events.Tensors("promotion/agents/1/text_summary")[0].tensor_proto.string_val[0]


@pytest.mark.slow
def test_mlflow_has_one_run_with_each_cycle_once_and_a_persons_promotion(trained):
    from mlflow import MlflowClient

    prowl.train(workspace=trained, settings={"logging": {"mlflow": True, "tensorboard": None}})
    with open_workspace(trained) as workspace:
        other = 1 + models.find(workspace, "agents@champion").version % 3
        decisions.promote(workspace, f"agents@v{other}", force=True, reason="it looks calmer")
    prowl.train(workspace=trained, settings={"automation.patience": 7})
    client = MlflowClient(f"sqlite:///{trained}/logs/mlflow/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("prowl").experiment_id])
    history = client.get_metric_history(run.info.run_id, "real_return")
    assert sorted((point.step, point.value) for point in history) == returns_by_step(trained)
    assert (run.info.status, run.data.params["world.name"]) == ("FINISHED", "Pendulum-v1")
    assert json.loads(run.data.tags["changed_settings"]) == {"automation.patience": "7"}
    assert run.data.metrics["champion/agents"] == other and "it looks calmer" in str(run.data.tags)


def wandb_records(file):
    """The file is a LevelDB log: blocks of 32 KiB, with a header of 7 bytes at the start and before each piece."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        at += room if (room := -at % 2**15) < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def test_wandb_gets_the_cycles_offline_and_asks_nothing_about_the_machine(trained, monkeypatch):
    import wandb

    with socket.create_server(("127.0.0.1", 0)) as stand_in:  # for the cloud's metadata server, which W&B may ask
        monkeypatch.setenv("WANDB__STATS_COREWEAVE_METADATA_BASE_URL", f"http://127.0.0.1:{stand_in.getsockname()[1]}")
        try:
            prowl.train(workspace=trained, settings={"logging": {"wandb": "robots", "tensorboard": False}})
        finally:
            wandb.teardown()
        assert not select.select([stand_in], [], [], 0)[0]
    (file,) = trained.glob("logs/wandb/offline-run-*/*.wandb")
    records = list(wandb_records(file))
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
    ]
    assert [(row["real_steps"], row["real_return"]) for row in rows if "real_return" in row] == returns_by_step(trained)
    assert all(text in str(records) for text in ("robots", "Pendulum-v1", "agents@v1"))


def test_a_logger_that_fails_warns_once_and_catches_up_later(trained, monkeypatch, capfd):
    with monkeypatch.context() as broken:
        for method in ("figures", "close"):
            broken.setattr(TensorBoard, method, lambda *arguments: 1 / 0)
        prowl.train(workspace=trained, settings={"logging.tensorboard": True})
    assert capfd.readouterr().err.count("logging.tensorboard failed") == 1
    prowl.train(workspace=trained, progress=False)
    assert capfd.readouterr() == ("", "")
    assert len(events_in(trained / "logs/tensorboard").Scalars("real_return")) == len(returns_by_step(trained)) > 1


def test_seeds_of_one_setting_form_a_group(page, trained):
    record = json.loads((trained / "workspace.json").read_text())
    record["settings"] |= {"seed": 2, "logging": {}}
    (trained / "workspace.json").write_text(json.dumps(record))
    found = comparing.compare([page.folder / "pendulum", page.folder / "moon", trained])
    assert [(one["group"], one["seed"]) for one in found["workspaces"]] == [(1, 1), (2, 0), (1, 2)]
    assert [group["settings"]["cycles"] for group in found["groups"]] == [2, 1]
    assert not {"seed", "logging.tensorboard", "model.width"} & set(found["groups"][0]["settings"])
    assert b"(2 seeds)" in learning_curves.plot(json.loads(json.dumps(found, allow_nan=False)), "svg")
    for folders, message in (([trained], "from 2"), ([trained] * 2, "twice"), ([trained, page.folder], "no workspace")):
        with pytest.raises(prowl.ProwlError, match=message):
            comparing.compare(folders)


def test_a_curve_leaves_out_cycles_with_another_episode_limit():
    rows = [
        {"real_steps": steps, "real_return/red": -steps, "episode_limit": limit}
        for steps, limit in enumerate((5, 9, 9, 2))
    ]
    assert learning_curves.curves_of(rows) == {"real_return/red": [(1, -1), (2, -2)]}
    assert learning_curves.curves_of([]) == {}


def test_a_band_interpolates_each_seed_and_never_extends_one():
    steps, returns = learning_curves.band([[(0, 0.0), (10, 10.0)], [(5, 1.0), (20, 4.0)]])
    assert steps.tolist() == [5, 10]
    np.testing.assert_array_equal(returns, [[5, 10], [1, 2]])


CALL_THE_POLICY = "\nimport sys\nassert not {'torch', 'prowl'} & set(sys.modules)"


def test_the_pages_commands_compare_and_export(page, monkeypatch):
    monkeypatch.chdir(page.folder)
    compared, exported = (
        CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False) for line in page.commands
    )
    assert exported.stdout.count(".onnx") == 1
    assert re.search(r"world\.name +Pendulum-v1 +callable:lambda", compared.stdout)
    assert (page.folder / "curves.png").read_bytes().startswith(b"\x89PNG")

    card = (page.folder / "policy/README.md").read_text()
    (code,) = (code for code in re.findall(r"(?s)```python\n(.*?)```", card) if "onnxruntime" in code)
    printed = subprocess.check_output(
        [sys.executable, "-c", code + CALL_THE_POLICY], cwd=page.folder / "policy", text=True
    )
    expected = prowl.load_agents(page.folder / "policy").act({"agent_0": np.zeros(3)})["agent_0"]
    assert float(printed.strip("[]\n ")) == pytest.approx(expected[0], abs=1e-4)
    with open_workspace(page.folder / "pendulum") as workspace, pytest.raises(prowl.ProwlError, match="exports agents"):
        models.export(workspace, "world_model@champion", page.folder / "world", onnx=True)
