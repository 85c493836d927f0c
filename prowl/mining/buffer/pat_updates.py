"""A cycle adds its failures to the PAT buffer, and rescores the buffer after fine-tuning."""

import math
from collections.abc import Sequence
from dataclasses import replace

from prowl.execution.context import HasData
from prowl.mining.buffer.pat import Entry, PatBuffer
from prowl.mining.confirmed import cases, scoring
from prowl.mining.confirmed.failures import Failure
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel

_LEAST_CAPACITY = 16


def sized(buffer: PatBuffer, replayed: Sequence[Episode]) -> PatBuffer:
    """Gives the buffer the capacity that `buffer.cycles` allows. Every failure in it is rescored in each cycle."""
    capacity = min(buffer.settings.capacity, max(_LEAST_CAPACITY, math.ceil(buffer.settings.cycles * len(replayed))))
    return replace(buffer, settings=replace(buffer.settings, capacity=capacity)) if replayed else buffer


def admit(buffer: PatBuffer, cycle: int, mined: Sequence[Failure]) -> PatBuffer:
    return buffer.admit(
        Entry(failure.episode, cycle, failure.regret, failure.motion, failure.regret, cycle - 1, failure.kind)
        for failure in mined
    )


def rescore(
    runtime: HasData, cycle: int, buffer: PatBuffer, model: SimulationModel
) -> tuple[PatBuffer, dict[int, float]]:
    """Rescores the buffer under a new model, and drops what has turned out to be chance.

    It also returns the regret of each episode that it rescored.
    """
    settings = runtime.config.mining
    due = {entry.episode for entry in buffer.entries}
    due |= cases.due_for_rescoring(runtime.workspace, cycle, in_turn=max(_LEAST_CAPACITY, len(due) // 4))
    scored = {
        comparison.predicted.id: comparison
        for comparison in scoring.compare(model, runtime.episodes.some(sorted(due)), settings)
    }
    usual = scoring.usual_chance(scoring.compare(model, runtime.episodes.recent_validation(), settings))
    buffer = buffer.rescore({number: (comparison.regret, comparison.motion) for number, comparison in scored.items()})
    lucky = {number for number, comparison in scored.items() if scoring.mostly_chance(comparison, usual)}
    return buffer.without(lucky), {number: comparison.regret for number, comparison in scored.items()}
