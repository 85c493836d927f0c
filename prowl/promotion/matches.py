"""Evaluation plays rounds of whole episodes in the reference. Each round has one seed.

With one team, the candidate plays, and so may its rival. With several, a return against oneself says nothing. So the
candidate also takes each team in turn against the rival's others, and both play the fixed opponent, with the team
changing from round to round. A baseline joins in the same way.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from infra.registry.tables import Cycle
from prowl.execution.collecting import collect
from prowl.execution.context import CanCollect
from prowl.workspace import budget
from prowl.worlds.failures import is_cut
from prowl.worlds.playing.players import Lineup, Player
from prowl.worlds.playing.recording import Game
from prowl.worlds.reference.time_limits import is_whole
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

CANDIDATE, RIVAL, BASELINE = "candidate", "rival", "baseline"
AGAINST_BASELINE = f"{CANDIDATE} against {BASELINE}"
_MOST_ROUNDS = 10_000

Round = dict[str, Episode]  # by line-up


@dataclass(frozen=True)
class Players:
    candidate: Player
    rival: Player | None = None
    fixed: Player | None = None  # It plays only where there are several teams.
    baseline: Player | None = None

    def lineups(self, spec: WorldSpec, number: int) -> dict[str, Player]:
        teams = list(spec.teams.items())
        games = {name: player for name, player in ((CANDIDATE, self.candidate), (RIVAL, self.rival)) if player}
        slots, competitive = teams[number % len(teams)][1], len(teams) > 1
        if competitive and self.rival:
            games |= {f"{CANDIDATE} as {team}": Lineup(spec, own, self.candidate, self.rival) for team, own in teams}
        if competitive and self.rival and self.fixed:
            games |= {
                f"{name} against fixed": Lineup(spec, slots, games[name], self.fixed) for name in (CANDIDATE, RIVAL)
            }
        if self.baseline:
            games[BASELINE] = self.baseline
        if competitive and self.baseline:
            games[AGAINST_BASELINE] = Lineup(spec, slots, self.candidate, self.baseline)
        return games


def games_in_a_round(teams: int, has_baseline: bool) -> int:
    """Returns how many episodes a round takes at least."""
    return 1 + has_baseline if teams == 1 else 4 + teams + 2 * has_baseline


def play_rounds(
    runtime: CanCollect, cycle: Cycle, purpose: str, players: Players, allowance: int, episode_steps: int
) -> list[Round]:
    """Plays about `allowance` steps. An episode that the budget still cut short is left out of its round."""
    spec, limit = runtime.spec, runtime.declared_spec.max_steps
    names = list(players.lineups(spec, 0))
    # One team's games stand alone. A round of several teams' is begun only if all of it can be played.
    together = len(names) if len(spec.teams) > 1 or players.baseline else 1
    games = (
        Game(player, runtime.seed(cycle.id, purpose, number), limit, name, needs=int(index % together == 0))
        for number in range(_MOST_ROUNDS)
        for index, (name, player) in enumerate(players.lineups(spec, number).items())
    )
    begin_before = max(1, allowance - together * episode_steps + 1)
    is_last = not cycle.plan.get("kept")
    overrun = together * (limit if is_last else budget.overrun(runtime.config, episode_steps, limit))
    episodes = collect(runtime, cycle, purpose, begin_before, games, overrun=overrun) if allowance else []
    rounds = (episodes[first : first + len(names)] for first in range(0, len(episodes), len(names)))
    return [{one.source: one for one in played if is_cut(one) or is_whole(one, limit)} for played in rounds]


def episodes_of(rounds: Sequence[Round], name: str) -> list[Episode]:
    return [played[name] for played in rounds if name in played]


def gains(spec: WorldSpec, rounds: Sequence[Round], own: str, other: str) -> list[float]:
    """Returns one line-up's lead over another in each round, for the team whose turn it was."""
    turns = itertools.cycle(spec.teams.values())
    worst = _below_all(spec, rounds)
    return [
        _worth(played[own], slots, worst) - _worth(played[other], slots, worst)
        for played, slots in zip(rounds, turns, strict=False)
        if own in played and other in played
    ]


def gains_over_rival(spec: WorldSpec, rounds: Sequence[Round]) -> list[float]:
    """Returns what the candidate earned in each team's seats, less what the rival did, as a mean over teams."""
    if len(spec.teams) == 1:
        return gains(spec, rounds, CANDIDATE, RIVAL)
    worst, seated = _below_all(spec, rounds), {f"{CANDIDATE} as {team}": slots for team, slots in spec.teams.items()}
    return [
        sum(_worth(played[name], slots, worst) - _worth(played[RIVAL], slots, worst) for name, slots in seated.items())
        / len(seated)
        for played in rounds
        if {RIVAL, *seated} <= set(played)
    ]


def _below_all(spec: WorldSpec, rounds: Sequence[Round]) -> float:
    returns = [one.mean_return(slots) for played in rounds for one in played.values() for slots in spec.teams.values()]
    return min(returns, default=0.0) - (max(returns, default=0.0) - min(returns, default=0.0) or 1.0)


def _worth(episode: Episode, slots: Sequence[int], worst: float) -> float:
    """An episode in which the simulator failed counts against whoever played it."""
    return worst if is_cut(episode) else episode.mean_return(slots)
