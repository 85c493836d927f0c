"""A pool holds instances of the reference on Ray. A thread drives each, and pays for its steps in advance."""

import logging
import queue
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ray

from infra import ray_cluster
from infra.errors import Interrupted, ServiceError, Unavailable
from infra.retrying import RetryPolicy
from prowl.config.schema import RecoveryConfig
from prowl.config.world import WorldConfig
from prowl.execution.instances.scheduling import Played
from prowl.execution.instances.shipping import Code
from prowl.execution.instances.worker import Worker, packed
from prowl.progress import Tell
from prowl.workspace.ledger import Meter
from prowl.worlds.failures import FailedEpisode, FailureLog
from prowl.worlds.playing.recording import Game
from world_model.data.spec import WorldSpec

_PURPOSE = "The reference"
_CLOSE_S = 10
_LOG = logging.getLogger(__name__)


@dataclass
class _Slot:
    actor: Any = None
    node: str | None = None


class Pool:
    """Its actors last for the run, as a simulator may be slow to start. They reserve no CPU: stages take turns."""

    def __init__(
        self,
        config: WorldConfig,
        code: Code,
        recovery: RecoveryConfig,
        tell: Tell | None = None,
        *,
        spec: WorldSpec | None = None,
        failures: FailureLog | None = None,
    ) -> None:
        self._spec, self.failures = spec, failures or FailureLog()
        self.window = 2 * config.workers  # so that one long episode doesn't idle the rest
        self._config, self._code, self._retries, self._log = config, ray.put(code), recovery.retries, tell or _LOG.info
        self._retry_policy = RetryPolicy(recovery.patience_s, self._log)
        self._slots, self._placing = [_Slot() for _ in range(config.workers)], threading.Lock()
        self._idle: queue.LifoQueue[_Slot] = queue.LifoQueue()
        for slot in self._slots:
            self._idle.put(slot)
        self._threads = ThreadPoolExecutor(config.workers, "reference")

    def start(self) -> None:
        list(self._threads.map(lambda slot: self._open(slot, threading.Event()), self._slots))

    def submit(self, game: Game, limit: int, meter: Meter, stop: threading.Event) -> "Future[Played]":
        return self._threads.submit(self._persist, packed(game), game.seed, limit, meter, stop)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        closing = [slot.actor.close.remote() for slot in self._slots if slot.actor]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_S)
        for slot in self._slots:
            _discard(slot)

    def _persist(self, payload: bytes, seed: int, limit: int, meter: Meter, stop: threading.Event) -> Played:
        """A worker that is lost is replaced, and plays its episode again.

        An episode that loses its worker every time has crashed the simulator, and counts as one failure.
        """
        slot, losses = self._idle.get(), 0
        try:
            while not stop.is_set():
                opened = False
                try:
                    self._open(slot, stop)
                    opened = True
                    return _play(slot.actor, payload, limit, meter, stop)
                except Interrupted as error:
                    _discard(slot)
                    if (losses := losses + 1) > self._retries:
                        crash = f"{error} It did so on each of {losses} tries of one episode."
                        if opened and self.failures.share:
                            return FailedEpisode(seed, 0, crash)
                        raise ServiceError(crash) from error
                    self._log(f"{error} Playing its episode again.")
                except BaseException:
                    _discard(slot)  # it may be in the middle of anything
                    raise
            return None
        finally:
            self._idle.put(slot)

    def _open(self, slot: _Slot, stop: threading.Event) -> None:
        def place() -> str:
            """Chooses the node with the fewest instances for each of its CPUs."""
            if stop.is_set():
                raise CancelledError
            with self._placing:
                if not (nodes := ray_cluster.working_nodes()):
                    raise Unavailable(f"{_PURPOSE} needs a Ray node with a CPU, and there is none.")
                taken = [other.node for other in self._slots]
                slot.node = min(
                    nodes, key=lambda candidate: (taken.count(candidate["NodeID"]) + 1) / candidate["Resources"]["CPU"]
                )["NodeID"]
                return str(slot.node)

        if slot.actor is None:
            node = ray_cluster.on_node(self._retry_policy(place))
            slot.actor = ray.remote(Worker).options(num_cpus=0, scheduling_strategy=node).remote()
            _answer(slot.actor.open.remote(self._config, self._code, self._spec), stop)


def _play(actor: Any, payload: bytes, limit: int, meter: Meter, stop: threading.Event) -> Played:
    _answer(actor.begin.remote(payload, limit), stop)
    done, outcome = 0, None
    while outcome is None:
        if not (paid := meter.take(limit - done)) and not done:
            return None
        taken, outcome = _answer(actor.advance.remote(paid), stop)
        meter.give_back(paid - taken)
        done += taken
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _answer(call: Any, stop: threading.Event) -> Any:
    with ray_cluster.remote_errors(_PURPOSE):
        while not ray.wait([call], timeout=0.2)[0]:
            if stop.is_set():
                raise CancelledError
        return ray.get(call)


def _discard(slot: _Slot) -> None:
    if slot.actor:
        ray.kill(slot.actor)
    slot.actor = slot.node = None
