"""Agents are judged by paired play in the reference.

Each round has one seed. In a world of one team, the candidate and its rival each play it. With
several teams, return against oneself says nothing, so the candidate also takes each team in turn
against the rival's others, and is compared with what the rival's own team earned there. Each
also plays the fixed opponent, with the team changing from round to round. The same goes for a baseline.
"""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agents.team import Team
from infra.registry.tables import Cycle, Version
from prowl.execution.collecting import collect
from prowl.execution.context import CanCollect, HasData
from prowl.promotion.offline_rules import imagined_matches
from prowl.promotion.verdicts import Finding, not_worse, paired
from prowl.workspace import budget, cycles, ledger
from prowl.worlds.failures import is_cut
from prowl.worlds.playing.players import Lineup, Player, RandomPlayer, TeamPlayer
from prowl.worlds.playing.policies import OwnPlayer, chosen_player
from prowl.worlds.playing.recording import Game
from world_model.data.episode import Episode

CANDIDATE, RIVAL, BASELINE = "candidate", "rival", "baseline"
_AGAINST_BASELINE = f"{CANDIDATE} against {BASELINE}"
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class MatchResult:
    """These are the findings from paired play, and the episodes that returns are reported from."""

    findings: list[Finding]
    own_play: list[Episode]  # the candidate in every seat
    limit: int  # steps in an episode
    baseline: Finding | None = None  # against policies.baseline
    baseline_play: Sequence[Episode] = ()
    imagined_return: dict[str, float] | None = None  # where there is no reference, and so no play


def against_random(runtime: CanCollect, cycle: Cycle, team: Team) -> MatchResult:
    """Judges the first agents against random play."""
    if runtime.config.offline:
        return _imagined(runtime, cycle, "beats_random", team, None)
    return paired_matches(runtime, cycle, "beats_random", TeamPlayer(team), RandomPlayer(runtime.spec))


def against_champion(
    runtime: CanCollect, cycle: Cycle, team: Team, champion: Version, purpose: str = "evaluation"
) -> MatchResult:
    """Judges a candidate against the champion, and against the fixed opponent if there are several teams."""
    if runtime.config.offline or (purpose == "evaluation" and cycles.is_paused(cycle)):
        return _imagined(runtime, cycle, "beats_champion", team, runtime.team(champion))
    _, fixed = chosen_player(runtime.reference, runtime.config.policies.opponent)
    return paired_matches(
        runtime, cycle, "beats_champion", TeamPlayer(team), TeamPlayer(runtime.team(champion)), fixed, purpose
    )


def _imagined(runtime: HasData, cycle: Cycle, rule: str, team: Team, rival: Team | None) -> MatchResult:
    finding, returns, limit = imagined_matches(runtime, cycle.id, rule, team, rival)
    return MatchResult([finding], [], limit, imagined_return=returns)


def paired_matches(
    runtime: CanCollect,
    cycle: Cycle,
    rule: str,
    candidate: Player,
    rival: Player,
    fixed: Player | None = None,
    purpose: str = "evaluation",
) -> MatchResult:
    """Plays rounds until the cycle's evaluation steps are used. `fixed` plays only where there are several teams."""
    spec, settings = runtime.spec, runtime.config.promotion
    teams, competitive = list(spec.teams.items()), len(spec.teams) > 1
    baseline = OwnPlayer(runtime.reference, named) if (named := runtime.config.policies.baseline) else None

    def lineups(number: int) -> dict[str, Player]:
        games = {CANDIDATE: candidate, RIVAL: rival}
        if competitive:
            games |= {f"{CANDIDATE} as {team}": Lineup(spec, slots, candidate, rival) for team, slots in teams}
        slots = teams[number % len(teams)][1]
        if competitive and fixed:
            games |= {f"{name} against fixed": Lineup(spec, slots, games[name], fixed) for name in (CANDIDATE, RIVAL)}
        if baseline:
            games[BASELINE] = baseline
        if competitive and baseline:
            games[_AGAINST_BASELINE] = Lineup(spec, slots, candidate, baseline)
        return games

    # Long episodes are cut short, so that the allowance buys enough rounds for a verdict.
    size, allowance = len(lineups(0)), cycle.plan["steps"]["evaluation"]
    limit = max(1, min(spec.max_steps, allowance // (size * settings.min_pairs)))
    # Interruptions may have left fewer steps than were planned. The episodes still to come are then shorter.
    stored = runtime.episodes.read(cycle=cycle.id, purpose=purpose)
    unspent = budget.total(runtime.config, cycle.id) - ledger.spent(runtime.workspace)
    short = unspent + sum(map(len, stored)) < allowance
    if short and (to_come := size * settings.min_pairs - len(stored)) > 0:
        limit = max(1, min(limit, unspent // to_come))
    games = (
        Game(player, runtime.seed(cycle.id, purpose, number), limit, name, needs=(size - index) * limit)
        for number in itertools.count()
        for index, (name, player) in enumerate(lineups(number).items())
    )
    episodes = collect(runtime, cycle, purpose, allowance, games)
    if short and len(episodes) < size * settings.min_pairs:
        _LOG.warning(
            "Interruptions used up the evaluation's real steps, so there is no verdict. Raise budget.real_steps."
        )

    gains, fixed_gains, baseline_gains = [], [], []
    for number in range(len(episodes) // size):
        played = _over_the_same_steps(episodes[number * size : (number + 1) * size], short)
        by_team = [
            played[f"{CANDIDATE} as {team}" if competitive else CANDIDATE].mean_return(slots)
            - played[RIVAL].mean_return(slots)
            for team, slots in teams
        ]
        gains.append(float(np.mean(by_team)))
        if competitive and fixed:
            own, rivals = (
                played[f"{name} against fixed"].mean_return(teams[number % len(teams)][1])
                for name in (CANDIDATE, RIVAL)
            )
            fixed_gains.append(own - rivals)
        if baseline:
            ours = played[_AGAINST_BASELINE if competitive else CANDIDATE]
            own, rivals = (episode.mean_return(teams[number % len(teams)][1]) for episode in (ours, played[BASELINE]))
            baseline_gains.append(own - rivals)
    findings = [paired(rule, gains, settings.agents_confidence, settings.min_pairs)]
    if competitive and fixed:
        findings.append(not_worse("holds_against_fixed", fixed_gains, settings.confidence, settings.min_pairs))
    standing = (
        paired("beats_baseline", baseline_gains, settings.agents_confidence, settings.min_pairs) if baseline else None
    )
    if standing and settings.require_baseline:
        findings.append(standing)
    own_play, baseline_play = (
        [episode for episode in episodes if episode.source == name] for name in (CANDIDATE, BASELINE)
    )
    return MatchResult(findings, own_play, limit, standing, baseline_play)


def _over_the_same_steps(episodes: Sequence[Episode], limits_differ: bool) -> dict[str, Episode]:
    """Returns a round's episodes by player. If one was cut early, all keep only the rewards of that many steps."""
    cut = [len(episode) for episode in episodes if is_cut(episode) or (limits_differ and episode.truncated[-1].any())]
    return {episode.source: replace(episode, rewards=episode.rewards[: min(cut, default=None)]) for episode in episodes}
