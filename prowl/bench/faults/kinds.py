"""The faults. To add one, write a function like these and list it in `KINDS`."""

import json
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil

from infra.files import write_atomically
from infra.locks import is_held
from prowl import paths
from prowl.bench import dagster_ui, troubled
from prowl.bench.commands import FILLER, Command, wait_for
from prowl.bench.faults import audit
from prowl.bench.faults.rig import STAGES, START
from prowl.bench.faults.trial import STOPPED, TooLate, Trial
from prowl.bench.rigs import mounts
from prowl.bench.rigs.server import Server
from prowl.operations.maintenance.verifying import registered
from prowl.stages import order
from prowl.workspace import open_workspace

_PLAYING = ("failure_set", "captures", "evaluation")
_LONG = ("world_model", "failure_set", "agents", "captures", "evaluation", "base_world_model", "base_agents")


def kill(trial: Trial) -> None:
    trial.prepare()
    command = trial.start()
    trial.await_moment()
    command.kill()
    trial.ends(-signal.SIGKILL)


def ctrl_c(trial: Trial) -> None:
    trial.prepare()
    command = trial.start()
    trial.await_moment()
    command.ctrl_c()
    trial.ends(130)


def cancel_in_ui(trial: Trial) -> None:
    trial.prepare()
    with dagster_ui.served(trial.path, trial.path.with_name("up.txt")) as ui:
        run = ui.launch(order.stages_until(trial.stage))
        wait_for(lambda: {"stepKey": trial.stage} in ui.run(run)["stepStats"], 300, "the stage")
        time.sleep(trial.dice.uniform(0, trial.clean.seconds))
        ui.cancel(run)
        wait_for(lambda: ui.run(run)["status"] not in ("STARTED", "CANCELING"), 60, "the cancel")
        if (status := ui.run(run)["status"]) == "SUCCESS":
            raise TooLate
        wait_for(lambda: not is_held(paths.lock_path(trial.path)), 30, "the lock")
        wait_for(lambda: not ui.command.descendants("ray::"), 30, "Ray's workers to end")
    trial.outcome, trial.said = STOPPED, status
    trial.problems += [f"the run ended as {status}"] * (status != "CANCELED")


def _worker_dies(title: str, setting: str, same_result: bool, trial: Trial) -> None:
    trial.prepare(settings=[setting], same_result=same_result)
    command = trial.start()
    trial.await_moment(at_work=True)
    if not (workers := command.descendants(title)):
        command.wait()
        raise TooLate
    with suppress(psutil.NoSuchProcess):
        trial.dice.choice(workers).kill()
    trial.ends(0)
    if "again" not in command.output and "Resuming" not in command.output and not trial.problems:
        raise TooLate  # its work was done


def _server_stops(server: Server, trial: Trial) -> None:
    """Half the time it returns while the run still waits."""
    trial.prepare(trial.rig.on_servers())
    command, soon = trial.start(), trial.dice.random() < 0.5
    trial.await_moment()
    server.kill()
    try:
        time.sleep(trial.dice.uniform(1, 4)) if soon else command.wait(300)
    finally:
        server.start()
    trial.ends(0) if soon else trial.ends(0, 1, saying="when it is back")


def minio_stops(trial: Trial) -> None:
    _server_stops(trial.rig.minio, trial)


def postgres_stops(trial: Trial) -> None:
    _server_stops(trial.rig.postgres, trial)


def own_minio_dies(trial: Trial) -> None:
    trial.prepare(["store.url=minio"])
    trial.start()
    trial.await_moment()
    with suppress(psutil.NoSuchProcess):
        for server in psutil.Process(json.loads((trial.path / "minio/access.json").read_text())["keeper"]).children():
            server.kill()
    trial.ends(0)


def disk_fills(trial: Trial) -> None:
    trial.prepare()
    command = trial.start(small_disk=True)
    trial.await_moment()
    with suppress(OSError), (command.seen / FILLER).open("wb", buffering=0) as filler:
        while filler.write(bytes(2**20)):
            pass
    trial.ends(0, 1, saying="disk is full")


def _object_damaged(change: Callable[[bytearray, int], object], trial: Trial) -> None:
    """A run stops if it needs the object. `prowl verify` must name that one alone, and mend it from a backup."""
    trial.prepare()
    backup = trial.path.with_name("backup")
    Command(trial.path, ["backup", str(backup)], backup.with_suffix(".txt")).require_success()
    with open_workspace(trial.path) as workspace:
        digest = trial.dice.choice(sorted(registered(workspace)))
    file = next(trial.path.glob(f"store/objects/*/{digest}"))
    data = bytearray(file.read_bytes())
    change(data, trial.dice.randrange(len(data)))
    file.write_bytes(data)
    if (named := audit.damaged(trial.path)) != [digest]:
        trial.problems.append(f"verify named {named}, and not {digest}")
    trial.start()
    trial.ends(0, 1, saying=digest)
    Command(trial.path, ["verify", "--mend-from", str(backup)], backup.with_suffix(".txt")).require_success()


def _truncate(data: bytearray, at: int) -> None:
    del data[at:]


def _flip(data: bytearray, at: int) -> None:
    data[at] ^= 1 << at % 8


def _reference_fails(fault: str, saying: str, trial: Trial) -> None:
    trial.prepare(settings=["world.timeout_s=3"])
    trial.start()
    trial.await_moment()
    write_atomically(switch := trial.rig.folder / troubled.FAULT, fault.encode())
    try:
        trial.ends(0, 2, saying=saying)
    finally:
        switch.unlink()
    if trial.outcome != STOPPED:
        raise TooLate  # it had taken its last step


def two_runs(trial: Trial) -> None:
    """They start together. One does the work, and the other is refused, or finds it done."""
    trial.prepare()
    both = [trial.start(), trial.start()]
    winner, trial.command = sorted(both, key=Command.wait)
    winner.require_success()
    trial.ends(0, 2, saying="Another run")
    if trial.outcome != STOPPED:
        raise TooLate


@dataclass(frozen=True)
class Kind:
    inject: Callable[[Trial], None]
    share: int  # of a hundred faults
    stages: tuple[str, ...]  # which take turns
    possible: Callable[[], bool] = lambda: True


_EVERY = (*_LONG, *(each for each in STAGES if each not in _LONG))
_STORED = tuple(each for each in _LONG if each != "captures")
KINDS = {
    "kill": Kind(kill, 33, (*_EVERY, START)),
    "ctrl_c": Kind(ctrl_c, 10, _EVERY),
    "cancel_in_ui": Kind(cancel_in_ui, 3, ("agents", "failure_set", "world_model")),
    "runner_dies": Kind(partial(_worker_dies, "ray::TensorEnvRunner", "agents.runners=1", False), 3, ("agents",)),
    "rank_dies": Kind(partial(_worker_dies, "ray::RayTrainWorker", "finetune.ranks=2", False), 3, ("world_model",)),
    "instance_dies": Kind(partial(_worker_dies, "ray::Worker", "world.workers=2", True), 3, _PLAYING),
    "minio_stops": Kind(minio_stops, 6, _LONG),
    "own_minio_dies": Kind(own_minio_dies, 3, _LONG),
    "postgres_stops": Kind(postgres_stops, 7, _LONG),
    "disk_fills": Kind(disk_fills, 8, (*_LONG, "renderer"), mounts.possible),
    "truncated": Kind(partial(_object_damaged, _truncate), 4, _STORED),
    "flipped_bit": Kind(partial(_object_damaged, _flip), 4, _STORED),
    "reference_raises": Kind(partial(_reference_fails, "raises", "the engine stalled"), 3, _PLAYING),
    "reference_hangs": Kind(partial(_reference_fails, "hangs", "hung in step"), 3, _PLAYING),
    "reference_nan": Kind(partial(_reference_fails, "nan", "NaN"), 3, _PLAYING),
    "two_runs": Kind(two_runs, 4, (START, *_LONG)),
}
