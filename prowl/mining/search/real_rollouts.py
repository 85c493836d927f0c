"""This module spends a cycle's mining steps in the reference: first the adversary's share, and then the screens'."""

import itertools
import math
from collections.abc import Iterable, Iterator

from agents.team import Team
from infra.registry.tables import Cycle
from prowl.execution.collecting import collect
from prowl.execution.context import CanCollect, HasReference
from prowl.mining.search.origins import Origin, Resets, Snapshots, offers_snapshots
from prowl.mining.search.suspects import adversary_suspects, suspects
from prowl.mining.search.variant_shares import Shares
from prowl.workspace import budget, cycles
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.policies import chosen_player
from prowl.worlds.playing.recording import Game
from world_model.data.episode import Episode
from world_model.simulation.checkpoint import LearnedWorld

PURPOSE = "mining"
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, so a share of less than one episode comes due on time.


def play_suspects(
    runtime: CanCollect,
    cycle: Cycle,
    world: LearnedWorld,
    team: Team,
    allowance: int,
    adversary: Team | None = None,
    share: float = 0.0,
    shares: Shares | None = None,
) -> list[Episode]:
    """Returns the real episodes, of which the adversary plays `share`. Without `shares`, variants take turns.

    Episodes from resets are played whole, unless they last much longer than a cycle. The allowance is then rounded to
    the nearest whole number of them.
    """
    config, model, played = runtime.config, world.model, list[Episode]()
    resets, longest = Resets(runtime, shares), int(budget.LONGEST_WHOLE * config.budget.per_cycle)
    length = min(cycles.lengths_before(runtime.workspace, cycle.id).episode or 1, resets.limit)
    overrun = budget.overrun(config, length, min(resets.limit, model.spec.max_steps + 1)) if length <= longest else 0

    def play(steps: int, games: Iterable[Game], origin: Origin) -> list[Episode]:
        if steps <= 0 or origin is not resets or not overrun:
            return collect(runtime, cycle, PURPOSE, max(steps, 0), games, played)
        return collect(runtime, cycle, PURPOSE, max(steps - length // 2, int(not played)), games, played, overrun)

    if config.mining.source != "screens":
        return play(allowance, _unscreened(runtime, cycle, team), resets)
    snapshots = Snapshots(runtime, world.starts, shares) if offers_snapshots(runtime) else None
    if adversary and share:
        origin: Origin = snapshots or resets
        each = origin.limit if snapshots else length if overrun else max(1, allowance)
        steps = math.floor(share * max(1, round(allowance / each)) + cycle.id * _GOLDEN % 1) * each
        played += play(steps, adversary_suspects(runtime, cycle, model, adversary, steps, origin), origin)
    parts: list[tuple[Origin, float]] = [(snapshots, config.mining.snapshot_share)] if snapshots else []
    for origin, part in (*parts, (resets, 1.0)):
        steps = int(part * (allowance - sum(map(len, played))))
        played += play(steps, suspects(runtime, cycle, model, team, steps, origin), origin)
    return played


def _unscreened(runtime: HasReference, cycle: Cycle, team: Team) -> Iterator[Game]:
    settings = runtime.config.mining
    passive = settings.source == "captures"
    recorder = chosen_player(runtime.reference, runtime.config.policies.captures)
    finder, player = recorder if passive else ("agents", TeamPlayer(team, explore=True))
    limit = settings.limit(runtime.declared_spec.max_steps)
    return (Game(player, runtime.seed(cycle.id, PURPOSE, index), limit, finder) for index in itertools.count())
