"""A probe notices that the reference is no longer the one that played the stored episodes."""

import json
import logging
import shlex
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from infra.files import write_atomically
from prowl.errors import ReferenceFault
from prowl.execution import sources
from prowl.execution.context import CanCollect
from prowl.execution.instances.scheduling import play
from prowl.workspace import budget, forks, ledger
from prowl.worlds.loading.environments import as_built
from prowl.worlds.loading.isolation import beside
from prowl.worlds.loading.portable import contact
from prowl.worlds.playing.players import RandomPlayer, by_agent
from prowl.worlds.playing.recording import Game
from prowl.worlds.reference.reference import Frame
from world_model.data.episode import Episode
from world_model.data.spec import AgentId, WorldSpec

_RESETS, _REPLAYS = 12, 3  # that must agree with each other, and not with the record
_LOG = logging.getLogger(__name__)


def require_unchanged(runtime: CanCollect, cycle: int) -> None:
    """Compares the simulator's source with what it was, and replays the start of the newest episode."""
    reference, file = runtime.reference, runtime.workspace.path / sources.FILE
    now = sources.digests(beside(contact.definitions, as_built(reference.env), reference.name))
    steps, stored = runtime.config.world.probe_steps, runtime.episodes.newest_from_reset()
    # Mining compares a fork with its source.
    if steps and stored is not None and stored.id >= forks.inherited_episodes(runtime.workspace):
        if file.exists() and (modules := sources.edited(json.loads(file.read_bytes()), now)):
            advice = f"If the edit doesn't change how it behaves, delete {file}."
            raise _changed(runtime, stored, f"the code of {', '.join(modules)} was edited", advice)
        if finding := _reset(runtime, stored) or _replay(runtime, cycle, stored, min(steps, len(stored))):
            difference, repeats = finding
            if repeats:
                advice = "To mix the old and the new, or if it is random beyond its seed, set world.probe_steps=0."
                raise _changed(runtime, stored, difference, advice)
            _LOG.info("The reference doesn't repeat by seed, so only an edit to its own code can be noticed.")
    write_atomically(file, json.dumps(now, indent=2).encode())


def _changed(runtime: CanCollect, stored: Episode, difference: str, advice: str) -> ReferenceFault:
    return ReferenceFault(
        f"World {runtime.reference.name!r} has changed since it played episode {stored.id}: {difference}. "
        "Restore it, or carry the models and episodes over to a new folder: "
        f"prowl fork {shlex.quote(str(runtime.workspace.path))} --workspace NEW. {advice}"
    )


def repeats(runtime: CanCollect, cycle: int, played: Episode, steps: int, purpose: str) -> bool:
    """Says whether the reference plays the first `steps` of one of its own episodes again in the same way.

    The ledger charges them to `purpose`. As a probe's steps, they would be taken from the run's last evaluation.
    """
    return not (_reset(runtime, played) or _replay(runtime, cycle, played, steps, purpose))


def same_start(spec: WorldSpec, now: Episode, then: Episode) -> bool:
    return np.array_equal(now.tiles, then.tiles) and not _in_state(spec, now.values[0], now.alive[0], then, 0)


def _reset(runtime: CanCollect, stored: Episode) -> tuple[str, bool] | None:
    """Returns a difference in the first state, if there is one, and whether it repeats. Resets cost no real step."""
    first = runtime.reference.reset(stored.seed)
    if not np.array_equal(first.tiles, stored.tiles):
        difference: str | None = "its map is another"
    elif not (difference := _in_state(runtime.reference.spec, first.values, first.alive, stored, 0)):
        return None
    others = (runtime.reference.reset(stored.seed) for _ in range(_RESETS - 1))
    return str(difference), all(
        _close(frame.values, first.values).all() and np.array_equal(frame.tiles, first.tiles) for frame in others
    )


def _replay(
    runtime: CanCollect, cycle: int, stored: Episode, steps: int, purpose: str = ledger.PROBE
) -> tuple[str, bool] | None:
    spec = runtime.reference.spec
    with ledger.metered(runtime.workspace, cycle, purpose, budget.total(runtime.config, cycle)) as meter:

        def replays(count: int, limit: int) -> list[Episode]:
            games = [Game(StoredActionsPlayer(spec, stored), stored.seed, limit, ledger.PROBE)] * count
            with closing(play(runtime.instances, games, meter, count * limit)) as played:
                return [episode for _, episode in played if episode.seed == stored.seed]

        for first in replays(1, steps):
            if found := divergence(spec, first, stored):
                return found[1], not any(divergence(spec, replay, first) for replay in replays(_REPLAYS - 1, found[0]))
    return None


class StoredActionsPlayer:
    """This player repeats stored actions until the state differs, as they may then be illegal."""

    def __init__(self, spec: WorldSpec, stored: Episode) -> None:
        self._spec, self._stored, self._otherwise = spec, stored, RandomPlayer(spec)

    def begin(self, seed: int) -> None:
        self._step = 0
        self._otherwise.begin(seed)

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        step, self._step = self._step, self._step + 1
        if _in_state(self._spec, frame.values, frame.alive, self._stored, step):
            return self._otherwise.act(frame)
        return by_agent(self._spec, self._stored.actions[step], frame.observations)


def divergence(spec: WorldSpec, now: Episode, then: Episode) -> tuple[int, str] | None:
    """Returns the number of steps up to the first difference between two episodes, and its description."""
    steps = min(len(now), len(then))
    for step in range(1, steps + 1):
        # Who is alive in a last state depends on where the episode was cut.
        alive = now.alive[step] if step < steps else then.alive[step]
        if difference := _in_state(spec, now.values[step], alive, then, step):
            return step, difference
        # The last reward of an agent that leaves early holds what it was paid later, which a short replay can't see.
        left = ~then.alive[step, : then.rewards.shape[1]] & (step < len(then))
        paid = np.where(left, then.rewards[step - 1], now.rewards[step - 1]), then.rewards[step - 1]
        for name, (new, old) in (("reward", paid), ("ending", (now.terminated[step - 1], then.terminated[step - 1]))):
            for slot in np.flatnonzero(~_close(new, old)):
                values = f"{new[slot]:.4g}, not {old[slot]:.4g}"
                return step, f"at step {step} the {name} of {spec.entities[slot].name!r} is {values}"
    return None


def _in_state(spec: WorldSpec, values: np.ndarray, alive: np.ndarray, then: Episode, step: int) -> str | None:
    for slot in np.flatnonzero(alive != then.alive[step]):
        return f"at step {step} {spec.entities[slot].name!r} is {'present' if alive[slot] else 'absent'}"
    for slot, column in np.argwhere(~_close(values, then.values[step])):
        numbers = f"{values[slot, column]:.4g}, not {then.values[step, slot, column]:.4g}"
        return f"at step {step} {spec.columns[column].name} of {spec.entities[slot].name!r} is {numbers}"
    return None


def _close(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-3, atol=1e-4)
