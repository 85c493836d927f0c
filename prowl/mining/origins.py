"""Where mined episodes begin: at resets or, if the reference can restore a state, in the middle of real play."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from prowl.stages.runtime import Runtime
from prowl.worlds.reference import first_states
from world_model.state import State

_AGENT_STEPS = 100_000  # imagined in a round: a large world is screened for fewer steps, or from fewer starts
_MIN_HORIZON = 40


@dataclass(frozen=True)
class Candidates:
    starts: State
    seeds: list[int]  # one for each start
    tries: int  # episodes to imagine from each
    horizon: int


class Origin(Protocol):
    limit: int  # steps in a real episode

    def candidates(self, picks: int, seeds: Iterator[int], generator: torch.Generator) -> Candidates:
        """Starts to screen, of which `picks` will be replayed."""

    def options(self, start: State) -> dict[str, Any] | None:
        """What `reset` needs, beside the seed, to begin there. None if it can't."""


class Resets:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.limit = runtime, runtime.config.mining.limit(runtime.spec.max_steps)

    def candidates(self, picks: int, seeds: Iterator[int], generator: torch.Generator) -> Candidates:
        runtime, settings = self._runtime, self._runtime.config.mining
        chosen = list(itertools.islice(seeds, picks * settings.candidates))
        seats = len(chosen) * len(runtime.spec.participants)
        horizon = min(self.limit, max(_MIN_HORIZON, _AGENT_STEPS // (seats * settings.tries)))
        tries = min(settings.tries, max(1, _AGENT_STEPS // (seats * horizon)))
        return Candidates(
            first_states(runtime.spec, [runtime.reference.reset(each) for each in chosen]), chosen, tries, horizon
        )

    def options(self, start: State) -> dict[str, Any]:
        return {}


class Snapshots:
    """Screening these needs nothing of the reference, and no real step is spent on reaching them."""

    def __init__(self, runtime: Runtime, starts: State) -> None:
        settings = runtime.config.mining
        self._runtime, self._starts = runtime, starts
        self.limit = min(settings.snapshot_steps, settings.limit(runtime.spec.max_steps))

    def candidates(self, picks: int, seeds: Iterator[int], generator: torch.Generator) -> Candidates:
        settings = self._runtime.config.mining
        affordable = _AGENT_STEPS // (self.limit * len(self._runtime.spec.entities))
        count = max(picks, min(affordable, 2 * picks * settings.candidates * settings.tries))
        rows = torch.randperm(len(self._starts), generator=generator)[torch.arange(count) % len(self._starts)]
        first = next(seeds)
        return Candidates(self._starts[rows], list(range(first, first + count)), 1, self.limit)

    def options(self, start: State) -> dict[str, Any] | None:
        parts = (start.values_BNF, start.alive_BN, start.tiles_BXY)
        return self._runtime.reference.reset_options(*(each[0].numpy() for each in parts))


def offers_snapshots(runtime: Runtime) -> bool:
    """A state says nothing of the step number, so a world that goes by the clock can't be restored from one."""
    return runtime.reference.restores and not runtime.spec.clock and runtime.config.mining.snapshot_share > 0
