"""Agents are partners, unless the user says otherwise or the captures show that their rewards oppose."""

import itertools
from collections.abc import Sequence

import numpy as np

from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

EVERYONE = "all"  # the name of the only team
_OPPOSED = -0.5  # Rewards oppose when their correlation is below this.
_BEYOND_COINCIDENCE = 3  # steps


def teams_by_reward(spec: WorldSpec, captures: Sequence[Episode]) -> dict[str, str]:
    """Returns the team of each kind of agent. A kind joins the first team in which it has no rival."""
    rewards_TP = np.concatenate([episode.rewards for episode in captures]).astype(np.float64)
    series = {role.name: rewards_TP[:, list(role.slots)].mean(1) for role in spec.roles}
    rivals = {pair for pair in itertools.permutations(series, 2) if _oppose(*map(series.__getitem__, pair))}
    teams: list[list[str]] = []
    for name in series:
        partners = next((team for team in teams if not any((name, other) in rivals for other in team)), None)
        if partners is None:
            teams.append([name])
        else:
            partners.append(name)
    return {name: EVERYONE if len(teams) == 1 else "+".join(team) for team in teams for name in team}


def _oppose(first_T: np.ndarray, second_T: np.ndarray) -> bool:
    """Says whether one gains when the other loses, on the steps in which both are paid something unusual.

    The other steps are left out, because a penalty that only one side pays would hide a rare, zero-sum event.
    """
    first_T, second_T = first_T - np.median(first_T), second_T - np.median(second_T)
    both_T = (first_T != 0) & (second_T != 0)
    paid_steps = min(np.count_nonzero(first_T), np.count_nonzero(second_T))
    if both_T.sum() < min(_BEYOND_COINCIDENCE, paid_steps):
        return False
    first_T, second_T = first_T[both_T], second_T[both_T]
    return bool(first_T @ second_T < _OPPOSED * np.linalg.norm(first_T) * np.linalg.norm(second_T))
