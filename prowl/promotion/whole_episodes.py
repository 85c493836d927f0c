"""Playing the agents' whole evaluation episodes, which `promotion.evidence=history` keeps a record of."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from agents.team import Team
from infra.registry.tables import Cycle, Version
from prowl.execution.collecting import collect
from prowl.execution.context import CanCollect, HasData
from prowl.mining.search.suspects import recent_play
from prowl.promotion.agent_rules import CANDIDATE, RIVAL, MatchResult
from prowl.promotion.history import against_record
from prowl.promotion.offline_rules import imagined_matches
from prowl.workspace import budget, ledger
from prowl.workspace.results import EvaluationResult
from prowl.worlds.failures import is_cut
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import Game

_CYCLES, _EPISODES = 30, 12  # the record goes back so many cycles, and has at most so many episodes of each version
_TOO_FEW = 5  # With no more episodes than this, a record can't tell a better version from a luckier start.


@dataclass(frozen=True)
class Played:
    match: MatchResult
    returns: dict[str, list[float]]  # by version
    time_limit: int | None  # the step at which the reference itself truncates episodes, once that has been seen
    variants: dict[str, list[str]] = field(default_factory=dict)  # of those returns, in a world that has variants


def applies(runtime: HasData) -> bool:
    """Against opponents or a baseline a return means nothing by itself, so those are always played in pairs."""
    config = runtime.config
    alone = len(runtime.spec.teams) == 1 and not config.policies.baseline
    return config.promotion.evidence == "history" and alone and not config.offline


def play(runtime: CanCollect, cycle: Cycle, team: Team, version: int, champion: Version) -> Played:
    """Plays the candidate, and the champion too if it has no record, and judges the one against the other.

    An episode that has begun is played to its end, and later cycles go without the steps that this takes.
    """
    config, workspace = runtime.config, runtime.workspace
    limit = min(runtime.spec.max_steps, budget.longest_evaluation(config))
    earlier = [EvaluationResult.find(workspace, number) for number in range(max(1, cycle.id - _CYCLES), cycle.id)]
    if champion.cycle < cycle.id - _CYCLES:
        earlier.insert(0, EvaluationResult.find(workspace, champion.cycle))
    record: dict[int, list[float]] = defaultdict(list)
    played_in: dict[int, list[str]] = defaultdict(list)
    for result in (result for result in earlier if result and result.episode_limit == limit):
        for number, returns in result.returns.items():
            record[int(number)] += returns[:_EPISODES]
            played_in[int(number)] += result.variants_played.get(number, [])[:_EPISODES]
    time_limit = known_time_limit(runtime, cycle.id)

    players = {CANDIDATE: TeamPlayer(team)}
    if not record[champion.version]:
        players[RIVAL] = TeamPlayer(runtime.team(champion))
    span = min(limit, time_limit or 2 * max(map(len, recent_play(runtime, cycle.id))))
    wanted = max(cycle.plan["steps"]["evaluation"], (len(players) - 1) * span + 1) + span - 1
    stored = sum(map(len, runtime.episodes.read(cycle=cycle.id, purpose="evaluation")))
    left = budget.total(config, cycle.id) - ledger.spent(workspace) + stored
    for_the_last_cycle = (limit + budget.MIN_CYCLE) * (cycle.id < config.cycles)
    allowance = min(wanted, left, max(cycle.plan["steps"]["evaluation"], left - for_the_last_cycle))
    games = (
        Game(
            player,
            runtime.seed(cycle.id, "evaluation", number),
            limit,
            name,
            needs=min(span, allowance) if number else 1,
        )
        for number in itertools.count()
        for name, player in players.items()
    )
    episodes = collect(runtime, cycle, "evaluation", allowance, games)
    used_up = sum(map(len, episodes)) == allowance or ledger.spent(workspace) >= budget.total(config, cycle.id)
    if episodes and used_up and len(episodes[-1]) < (time_limit or limit):
        episodes = episodes if episodes[-1].terminated[-1].any() else episodes[:-1]  # the allowance cut it short
    episodes = [episode for episode in episodes if not is_cut(episode)]

    versions = {CANDIDATE: version, RIVAL: champion.version}
    returns_now = {versions[name]: [one.mean_return() for one in episodes if one.source == name] for name in players}
    variants_now: dict[int, list[str]] = {}
    if variants := runtime.reference.spec.variants:
        for name in players:
            seeds = (one.seed for one in episodes if one.source == name)
            variants_now[versions[name]] = [variants.names[variants.of_seed(seed)] for seed in seeds]
    confidence, played_in = config.promotion.agents_confidence, played_in | variants_now if variants else {}
    finding = against_record("beats_champion", record | returns_now, version, champion.version, confidence, played_in)
    if finding.verdict != "passed" and 0 < finding.pairs <= _TOO_FEW:
        imagined = imagined_matches(runtime, cycle.id, finding.rule, team, runtime.team(champion))[0]
        finding = imagined if imagined.verdict == "passed" else finding
    timeouts = [len(episode) for episode in episodes if episode.truncated[-1].any() and len(episode) < limit]
    return Played(
        MatchResult([finding], [episode for episode in episodes if episode.source == CANDIDATE], limit),
        {str(number): own for number, own in returns_now.items()},
        max([*timeouts, time_limit or 0]) or None,
        {str(number): own for number, own in variants_now.items()},
    )


def known_time_limit(runtime: HasData, cycle: int) -> int | None:
    """The time limit as the cycles before this one saw it. Random play often doesn't last long enough to show it."""
    result = EvaluationResult.find(runtime.workspace, cycle - 1)
    return result.time_limit if result else None
