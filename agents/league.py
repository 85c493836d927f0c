"""The league: the learning policies' frozen past versions, their ratings, and how often each is played."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from agents.imagination import Imagination, Opponents
from agents.team import Team
from world_model.data.spec import WorldSpec
from world_model.simulation.checkpoint import LearnedWorld

FIRST_RATING = 1000.0
MAX_MEMBERS = 8
_MATCH_SEATS, _MATCH_STEPS, _MIN_MATCHES = 256, 50, 12

Seats = frozenset[int]


@dataclass(frozen=True)
class Member:
    version: int
    rating: float  # Elo
    win_share: float  # of the newest version's imagined matches against this member


def chances(members: Sequence[Member]) -> list[float]:
    """A member that is hard to beat is played more often, and none is forgotten."""
    weights = [(1 - member.win_share) ** 2 + 0.05 for member in members]
    return [weight / sum(weights) for weight in weights]


def admitted(members: Sequence[Member], version: int, rating: float) -> list[Member]:
    """The league with a version frozen into it. When full, it drops the easiest member but the first."""
    league = [*members, Member(version, rating, win_share=0.5)]
    if len(league) > MAX_MEMBERS:
        league.remove(max(league[1:-1], key=lambda member: member.win_share))
    return league


def rating(members: Sequence[Member]) -> float:
    """The rating that the newest version's results imply. A clean sweep counts as 95%."""
    shares = [min(max(member.win_share, 0.05), 0.95) for member in members]
    weights = [share * (1 - share) for share in shares]
    implied = [
        member.rating + 400 * math.log10(share / (1 - share)) for member, share in zip(members, shares, strict=True)
    ]
    return float(np.average(implied, weights=weights))


def seatings(spec: WorldSpec) -> list[Seats]:
    """The challenger's seats in each game of a match: each team, and all but each team."""
    everyone = frozenset(range(len(spec.participants)))
    return list(
        dict.fromkeys(seats for slots in spec.teams.values() for seats in (frozenset(slots), everyone - set(slots)))
    )


def margins(spec: WorldSpec, returns_BP: Mapping[Seats, np.ndarray]) -> np.ndarray:
    """By how much the challenger won each match. Its games share a start, and the two swap teams."""
    everyone = frozenset(range(len(spec.participants)))
    by_team = [
        (returns_BP[frozenset(slots)] - returns_BP[everyone - set(slots)])[:, slots].sum(1)
        for slots in spec.teams.values()
    ]
    return np.sum(by_team, axis=0)


def win_share(margins_B: np.ndarray) -> float:
    return float(np.mean(np.sign(margins_B)) / 2 + 0.5)


def imagined_win_share(world: LearnedWorld, challenger: Team, member: Team, seed: int) -> float:
    spec, generator = world.model.spec, torch.Generator().manual_seed(seed)
    participants, games = len(spec.participants), seatings(spec)
    matches = max(_MIN_MATCHES, _MATCH_SEATS // participants)
    starts = world.resets[torch.randint(len(world.resets), (matches,), generator=generator).repeat(len(games))]
    held_BP = torch.tensor([[slot not in seats for slot in range(participants)] for seats in games]).repeat_interleave(
        matches, 0
    )
    steps, opponents = min(_MATCH_STEPS, spec.max_steps), Opponents(member.networks, held_BP)
    rollout = Imagination(world.model).play(challenger.networks, starts, steps, generator, opponents=opponents)
    return win_share(
        margins(spec, dict(zip(games, np.split(rollout.rewards_TBP.sum(0).numpy(), len(games)), strict=True)))
    )
