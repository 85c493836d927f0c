"""The promotion rule for agents: paired play in the reference.

Each round has one seed. In a world of one team, the candidate and its rival each play it. With
several teams, return against oneself says nothing, so the candidate also takes each team in turn
against the rival's others, and is compared with what the rival's own team earned there.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from infra.registry.tables import Cycle
from prowl.collecting import Game, collect
from prowl.promotion.verdicts import Finding, paired
from prowl.runtime import Runtime
from prowl.worlds.players import Lineup, Player
from world_model.episode import Episode

CANDIDATE, RIVAL = "candidate", "rival"


@dataclass(frozen=True)
class Duel:
    finding: Finding
    own_play: list[Episode]  # the candidate in every seat
    limit: int  # steps in an episode


def duel(runtime: Runtime, cycle: Cycle, rule: str, candidate: Player, rival: Player) -> Duel:
    spec, settings = runtime.spec, runtime.config.promotion
    lineups = {CANDIDATE: candidate, RIVAL: rival}
    trial_of = dict.fromkeys(spec.teams, CANDIDATE)
    if len(spec.teams) > 1:
        trial_of = {team: f"{CANDIDATE} as {team}" for team in spec.teams}
        lineups |= {name: Lineup(spec, team, candidate, rival) for team, name in trial_of.items()}
    # Long episodes are cut short, so that the allowance buys enough rounds for a verdict.
    limit = max(1, min(spec.max_steps, cycle.plan["steps"]["evaluation"] // (len(lineups) * settings.min_pairs)))

    def games() -> Iterator[Game]:
        for number in itertools.count():
            seed = runtime.seed(cycle.id, "evaluation", number)
            for index, (name, player) in enumerate(lineups.items()):
                yield Game(player, seed, limit, name, needs=(len(lineups) - index) * limit)

    episodes = collect(runtime, cycle, "evaluation", games())
    rounds = [{each.source: each for each in group} for _, group in itertools.groupby(episodes, lambda each: each.seed)]
    gains = [
        float(
            np.mean(
                [
                    played[trial_of[team]].mean_return(slots) - played[RIVAL].mean_return(slots)
                    for team, slots in spec.teams.items()
                ]
            )
        )
        for played in rounds
        if played.keys() == lineups.keys()
    ]
    finding = paired(rule, gains, settings.agents_confidence, settings.min_pairs)
    return Duel(finding, [each for each in episodes if each.source == CANDIDATE], limit)
