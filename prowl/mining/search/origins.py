"""Mined episodes begin at resets or, if the reference can restore a state, in the middle of real play."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from prowl.execution.context import HasReference
from prowl.mining.search.variant_shares import Shares
from prowl.worlds.reference.reference import first_states
from world_model.data.state import State

_AGENT_STEPS = 100_000  # imagined in a round: a large world is screened for fewer steps, or from fewer starts
_MIN_HORIZON, _MAX_HORIZON = 40, 100


@dataclass(frozen=True)
class Candidates:
    """These are the start states that one round of screening imagines from."""

    starts: State
    seeds: list[int]  # one for each start
    tries: int  # episodes to imagine from each
    horizon: int
    due: Sequence[int] = ()  # the variant that each pick should be of


class Origin(Protocol):
    """An origin supplies start states, and says how the reference can begin at one."""

    limit: int  # steps in a real episode

    def candidates(self, picks: int, seeds: Iterator[int], generator: torch.Generator) -> Candidates:
        """Returns starts to screen, of which `picks` will be replayed."""

    def options(self, start: State) -> dict[str, Any] | None:
        """Returns what `reset` needs, beside the seed, to begin at `start`. It returns None if that is impossible."""


class Resets:
    """Episodes begin where the reference's `reset` puts them."""

    def __init__(self, runtime: HasReference, shares: Shares | None = None) -> None:
        self._runtime, self.limit = runtime, runtime.config.mining.limit(runtime.declared_spec.max_steps)
        self._shares = shares

    def candidates(self, picks: int, seeds: Iterator[int], generator: torch.Generator) -> Candidates:
        runtime, settings = self._runtime, self._runtime.config.mining
        due = self._shares.turns(picks, generator, from_resets=True) if self._shares else []
        if self._shares:
            seeds = map(self._shares.variants.seed_for, itertools.cycle(due), seeds)
        frames = runtime.reference.sound_resets(seeds, picks * settings.candidates)
        chosen = list(frames)
        seats = len(chosen) * len(runtime.spec.participants)
        horizon = min(
            self.limit,
            runtime.spec.max_steps,
            _MAX_HORIZON,
            max(_MIN_HORIZON, _AGENT_STEPS // (seats * settings.tries)),
        )
        tries = min(settings.tries, max(1, _AGENT_STEPS // (seats * horizon)))
        return Candidates(first_states(runtime.spec, list(frames.values())), chosen, tries, horizon, due)

    def options(self, start: State) -> dict[str, Any]:
        return {}


class Snapshots:
    """Episodes begin at stored states. Screening these needs no reference, and reaching them costs no real step."""

    def __init__(self, runtime: HasReference, starts: State, shares: Shares | None = None) -> None:
        settings = runtime.config.mining
        self._runtime, self._starts, self._shares = runtime, starts, shares
        self.limit = min(settings.snapshot_steps, settings.limit(runtime.spec.max_steps))

    def candidates(self, picks: int, seeds: Iterator[int], generator: torch.Generator) -> Candidates:
        settings = self._runtime.config.mining
        affordable = _AGENT_STEPS // (self.limit * len(self._runtime.spec.entities))
        count = max(picks, min(affordable, 2 * picks * settings.candidates * settings.tries))
        rows = torch.randperm(len(self._starts), generator=generator)[torch.arange(count) % len(self._starts)]
        first = next(seeds)
        due = self._shares.turns(picks, generator, from_resets=False) if self._shares else []
        return Candidates(self._starts[rows], list(range(first, first + count)), 1, self.limit, due)

    def options(self, start: State) -> dict[str, Any] | None:
        parts = (start.values_BNF, start.alive_BN, start.tiles_BXY)
        return self._runtime.reference.reset_options(*(part[0].numpy() for part in parts))


def offers_snapshots(runtime: HasReference) -> bool:
    """Says whether mining may begin at stored states.

    A state says nothing of the step number, so a world that goes by the clock can't be restored from one.
    """
    return runtime.reference.restores and not runtime.spec.clock and runtime.config.mining.snapshot_share > 0
