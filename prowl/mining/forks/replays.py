"""A fork repeats inherited episodes in its own simulator, from the same seeds and with the same actions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agents.team import Team
from infra.registry.tables import Cycle, Document
from prowl.execution import probe
from prowl.execution.collecting import collect
from prowl.execution.context import CanCollect
from prowl.mining.forks.contradictions import Contradiction, in_regions
from prowl.mining.replay import ReplayPlayer
from prowl.workspace.episode_log import EpisodeLog
from prowl.workspace.forks import ForkRecord
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import Game
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.data.state import ALIVE
from world_model.networks.model import SimulationModel

PURPOSE = "comparison"
_LEAST_REPLAYS, _LEAST_STEPS = 4, 10  # Long episodes are cut so that there are several, but not to fewer steps.


@dataclass(frozen=True)
class Replay:
    """A replay `agreed` with its old episode for some steps, and then showed a `difference` or ended."""

    old: int
    new: int
    agreed: int
    difference: str | None
    same_start: bool


def comparable_episodes(log: EpisodeLog, fork: ForkRecord, steps: int, seed: int) -> list[Episode]:
    """Returns about `steps` of the newest episodes that the source's simulator played, in a fixed random order."""
    known = [Contradiction(**document) for document in fork.contradictions]
    first = max((old.before for old in known if old.everything or old.regions), default=0)
    left_out = {number for old in known for number in old.episodes}
    found: list[Episode] = []
    for cycle in range(0, fork.first_cycle - 1, -1):
        if sum(map(len, found)) < steps:
            played = log.training(cycle=cycle)
            found += [episode for episode in played if episode.id >= first and episode.id not in left_out]
    return [found[index] for index in np.random.default_rng(seed).permutation(len(found))]


def play(
    runtime: CanCollect,
    cycle: Cycle,
    model: SimulationModel,
    team: Team,
    old: Sequence[Episode],
    suspected: Sequence[Document],
    allowance: int,
) -> tuple[list[Episode], list[Replay]]:
    """Replays old episodes, beginning with those that reach a `suspected` region soonest.

    Where a replay strays from its old episode the agents take over, so the remaining steps are still useful.
    """
    old = [episode for episode in old if not episode.restored]
    if variants := runtime.reference.spec.variants:  # With another list of variants, a seed may lead to another.
        old = [episode for episode in old if variants.of_episode(episode) == variants.of_seed(episode.seed)]
    if not old or allowance < 1:
        return [], []
    inside = np.split(in_regions(model.spec, old, suspected), np.cumsum([len(episode) for episode in old])[:-1])
    entries = [int(inside_T.argmax()) if inside_T.any() else None for inside_T in inside]
    order = sorted(range(len(old)), key=lambda index: (entries[index] is None, entries[index] or 0))
    span, agents = max(_LEAST_STEPS, allowance // _LEAST_REPLAYS), TeamPlayer(team, explore=True)

    def game(episode: Episode, entry: int | None) -> Game:
        status, tolerance = episode.alive * ALIVE, runtime.config.mining.tolerance
        player = ReplayPlayer(model, episode.actions, episode.values, status, tolerance, agents)
        return Game(player, episode.seed, min(len(episode), (entry or 0) + span), PURPOSE, may_validate=False)

    played = collect(runtime, cycle, PURPOSE, allowance, (game(old[index], entries[index]) for index in order))
    return played, [_compared(model.spec, old[index], new) for index, new in zip(order, played, strict=False)]


def _compared(spec: WorldSpec, old: Episode, new: Episode) -> Replay:
    if not probe.same_start(spec, new, old):
        return Replay(old.id, new.id, 0, None, same_start=False)
    step, difference = probe.divergence(spec, new, old) or (len(new) + 1, None)
    return Replay(old.id, new.id, step - 1, difference, same_start=True)
