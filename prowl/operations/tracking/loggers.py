"""Each logger speaks to one experiment tracker through that tracker's own client. A workspace is one run there."""

import itertools
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from infra.files import write_atomically
from prowl.config.layers import without_password
from prowl.workspace import Record, Workspace

_PROJECT = "prowl"


class Logger(Protocol):
    """A `step` is a number of real steps."""

    address: str  # It tells one destination from another, and is empty if what is sent goes nowhere.
    is_new: bool  # The tracker has nothing of this workspace, perhaps because someone has deleted it there.

    def settings(self, values: Mapping[str, Any]) -> None: ...

    def figures(self, step: int, values: Mapping[str, float]) -> None: ...

    def text(self, step: int, name: str, text: str) -> None: ...

    def flush(self) -> None: ...

    def close(self, succeeded: bool) -> None: ...


class TensorBoard:
    """Each workspace has a subfolder, so several can share one folder."""

    def __init__(self, workspace: Workspace, target: str | None) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder = _folder(workspace, target, "tensorboard") / f"{workspace.path.name}-{workspace.record.id[:6]}"
        self.is_new = not any(folder.glob("*tfevents*"))
        self.address, self._writer = str(folder), SummaryWriter(str(folder))

    def settings(self, values: Mapping[str, Any]) -> None:
        self.text(0, "settings", "\n".join(f"{key}: {json.dumps(value)}" for key, value in values.items()))

    def figures(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def text(self, step: int, name: str, text: str) -> None:
        """TensorBoard renders Markdown, and shows indented lines as they are."""
        self._writer.add_text(name, "\n".join(f"    {line}" for line in text.splitlines()), step)

    def flush(self) -> None:
        self._writer.flush()

    def close(self, succeeded: bool) -> None:
        self._writer.close()


class Mlflow:
    """The run is in the experiment MLFLOW_EXPERIMENT_NAME, or else "prowl". A tag finds it again."""

    def __init__(self, workspace: Workspace, target: str | None) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # By default a dead server takes minutes.
        from mlflow import MlflowClient

        uri, artifacts = target or os.environ.get("MLFLOW_TRACKING_URI"), None
        if not uri or not re.match(r"\w[\w+-]+:|databricks$", uri):
            (folder := _folder(workspace, uri, "mlflow")).mkdir(parents=True, exist_ok=True)
            uri, artifacts = f"sqlite:///{folder / 'mlflow.db'}", (folder / "artifacts").as_uri()
        self._client = client = MlflowClient(uri)
        name = wanted = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        numbers = itertools.count(2)
        while (found := client.get_experiment_by_name(name)) and found.lifecycle_stage == "deleted":
            name = f"{wanted}-{next(numbers)}"  # A deleted experiment keeps its name.
        experiment = found.experiment_id if found else client.create_experiment(name, artifacts)
        earlier = client.search_runs([experiment], f"tags.prowl_workspace = '{workspace.record.id}'")
        tags = {"prowl_workspace": workspace.record.id}
        run = earlier[0] if earlier else client.create_run(experiment, tags=tags, run_name=workspace.path.name)
        self._id, self._parameters = run.info.run_id, run.data.params
        self.address, self.is_new = f"{without_password(uri)} {self._id}", not earlier
        client.update_run(self._id, "RUNNING")

    def settings(self, values: Mapping[str, Any]) -> None:
        """MLflow's parameters can't change, so a setting that differs from the first run's becomes a tag."""
        from mlflow.entities import Param, RunTag

        texts, first = {key: str(value) for key, value in values.items()}, self._parameters
        new = [Param(key, text) for key, text in texts.items() if key not in first]
        changed = {key: text for key, text in texts.items() if first.get(key, text) != text}
        self._client.log_batch(self._id, params=new, tags=[RunTag("changed_settings", json.dumps(changed))])

    def figures(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._client.log_batch(
            self._id, [Metric(_plain_name(name), value, now, step) for name, value in values.items()]
        )

    def text(self, step: int, name: str, text: str) -> None:
        self._client.set_tag(self._id, _plain_name(name), text)

    def flush(self) -> None:
        """Each call has already been sent."""

    def close(self, succeeded: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if succeeded else "FAILED")


class Wandb:
    """It logs what Prowl gives it, and leaves the console, the code and the machine alone."""

    def __init__(self, workspace: Workspace, target: str | None) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        entity, _, project = (target or os.environ.get("WANDB_PROJECT") or _PROJECT).rpartition("/")
        start = partial(
            wandb.init,
            entity=entity or None,
            project=project,
            name=workspace.path.name,
            dir=workspace.path / "logs",
            reinit="create_new",  # The user's script may have a run of its own.
            settings=wandb.Settings(
                console="off",
                silent=True,
                disable_code=True,
                disable_git=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        )
        saved = workspace.path / "logs" / "wandb.id"
        try:
            self._run = start(id=saved.read_text() if saved.exists() else workspace.record.id, resume="must")
            self.is_new = False
        except wandb.errors.UsageError:  # There is no such run. If it was deleted, its id can't be used again.
            self._run, self.is_new = start(id=Record.new_id()), True
            write_atomically(saved, self._run.id.encode())
        self.address = "" if self._run.disabled else f"{entity}/{project}"
        self._axis = "cycle" if workspace.config.offline else "real_steps"
        self._run.define_metric("*", step_metric=self._axis)

    def settings(self, values: Mapping[str, Any]) -> None:
        self._run.config.update(dict(values), allow_val_change=True)

    def figures(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({**values, self._axis: step})

    def text(self, step: int, name: str, text: str) -> None:
        self._run.summary[name] = text

    def flush(self) -> None:
        """Its own process sends what it has been given."""

    def close(self, succeeded: bool) -> None:
        self._run.finish(0 if succeeded else 1)


LOGGERS: dict[str, Callable[[Workspace, str | None], Logger]] = {
    "tensorboard": TensorBoard,
    "mlflow": Mlflow,
    "wandb": Wandb,
}


def _folder(workspace: Workspace, target: str | None, default: str) -> Path:
    """A relative path starts at the folder of the user's code, because Dagster's runs start somewhere else."""
    return (
        Path(workspace.record.code_folder) / Path(target).expanduser() if target else workspace.path / "logs" / default
    )


def _plain_name(name: str) -> str:
    """Teams and info fields can be called anything, and MLflow takes few characters in a name."""
    return "/".join(re.sub(r"[^\w -]", "_", part) or "_" for part in name.split("/"))
