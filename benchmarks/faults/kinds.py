"""These are the faults. To add one, write a function like these and list it in `KINDS`."""

import itertools
import json
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import psutil

from benchmarks.faults import audit
from benchmarks.faults.rig import STAGES, START
from benchmarks.faults.trial import STOPPED, TooLate, Trial
from benchmarks.rigs import dagster_ui, mounts, troubled
from benchmarks.rigs.commands import FILLER, Command, wait_for
from benchmarks.rigs.proxy import THROTTLES
from benchmarks.rigs.server import Server
from infra.files import write_atomically
from infra.locks import is_held
from prowl import paths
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
    """Kills a server, which half the time returns while the run still waits."""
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


def postgres_restarts(trial: Trial) -> None:
    """The restart drops the run's lock. Half the time a copy of the workspace takes it, and the run must stop."""
    trial.prepare(trial.rig.on_servers())
    command, has_rival = trial.start(), trial.dice.random() < 0.5
    trial.await_moment()
    with ExitStack() as stack:
        with _suspended(command):
            trial.rig.postgres.kill()
            trial.rig.postgres.start()
            if has_rival:
                stack.enter_context(stack.enter_context(open_workspace(trial.path)).registry.exclusively())
            before = audit.step_counts(trial.path)
        trial.ends(0, 2, saying="lost its lock") if has_rival else trial.ends(0)
        if has_rival and audit.step_counts(trial.path) != before:
            trial.problems.append("it wrote while another run held the lock")
    if has_rival and trial.outcome != STOPPED:
        raise TooLate  # It had made its last transaction.


@contextmanager
def _suspended(command: Command) -> Iterator[None]:
    with suppress(ProcessLookupError):
        os.kill(command.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(command.pid, signal.SIGCONT)


def store_throttled(trial: Trial) -> None:
    """The store refuses every request for some seconds, and the run must go on.

    Then it refuses to read episodes that the registry doesn't know, and `prowl gc` must stop and keep them.
    """
    trial.prepare(trial.rig.behind_proxy())
    proxy, command, refusals = trial.rig.proxy, trial.start(), itertools.cycle(THROTTLES)
    trial.await_moment()
    try:
        proxy.refused, proxy.rule = 0, lambda request: next(refusals)
        wait_for(lambda: proxy.refused or not command.running, 300, "a request to the store")
        time.sleep(trial.dice.uniform(2, 5))
        proxy.rule = None
        trial.ends(0)
        if not proxy.refused:
            raise TooLate
        with open_workspace(trial.path) as workspace:
            digest = workspace.store.put(b"PAR1 stands for episodes that a restored registry doesn't know.")
            proxy.rule = lambda request: next(refusals) if request.command == "GET" and digest in request.path else None
            gc = Command(trial.path, ["gc", "--apply"], trial.path.with_name("gc.txt"))
            if gc.wait() != 1 or "when it is back" not in gc.output:
                trial.problems.append(f"gc didn't report the outage, and said: {gc.output[-300:]}")
            if digest not in workspace.store.sizes():
                trial.problems.append("gc deleted episodes that it couldn't read")
    finally:
        proxy.rule = None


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
    trial.prepare(settings=["world.timeout_s=3", "world.failure_share=0"])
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
    """Two runs start together. One does the work, and the other is refused, or finds it done."""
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


_EVERY = (*_LONG, *(stage for stage in STAGES if stage not in _LONG))
_STORED = tuple(stage for stage in _LONG if stage != "captures")
KINDS = {
    "kill": Kind(kill, 29, (*_EVERY, START)),
    "ctrl_c": Kind(ctrl_c, 10, _EVERY),
    "cancel_in_ui": Kind(cancel_in_ui, 3, ("agents", "failure_set", "world_model")),
    "runner_dies": Kind(partial(_worker_dies, "ray::TensorEnvRunner", "agents.runners=1", False), 3, ("agents",)),
    "rank_dies": Kind(partial(_worker_dies, "ray::RayTrainWorker", "finetune.ranks=2", False), 3, ("world_model",)),
    "instance_dies": Kind(partial(_worker_dies, "ray::Worker", "world.workers=2", True), 3, _PLAYING),
    "minio_stops": Kind(minio_stops, 6, _LONG),
    "own_minio_dies": Kind(own_minio_dies, 3, _LONG),
    "store_throttled": Kind(store_throttled, 3, _LONG),
    "postgres_stops": Kind(postgres_stops, 5, _LONG),
    "postgres_restarts": Kind(postgres_restarts, 3, _LONG),
    "disk_fills": Kind(disk_fills, 8, (*_LONG, "renderer"), mounts.possible),
    "truncated": Kind(partial(_object_damaged, _truncate), 4, _STORED),
    "flipped_bit": Kind(partial(_object_damaged, _flip), 4, _STORED),
    "reference_raises": Kind(partial(_reference_fails, "raises", "the engine stalled"), 3, _PLAYING),
    "reference_hangs": Kind(partial(_reference_fails, "hangs", "hung in step"), 3, _PLAYING),
    "reference_nan": Kind(partial(_reference_fails, "nan", "NaN"), 3, _PLAYING),
    "two_runs": Kind(two_runs, 4, (START, *_LONG)),
}
