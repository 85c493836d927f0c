"""A bonus for unusual states, for as long as the world has hardly paid the agents or ended an episode."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from world_model.encoding import columns_at
from world_model.episode import Episode
from world_model.model import SimulationModel

_TELLING_REWARDS, _TELLING_ENDINGS = 500, 10  # each time that so many are seen, the bonus falls by a factor of e
_USUAL = 0.5  # about the mean novelty of the data
_NEGLIGIBLE = 0.01


def bonus_weight(episodes: Sequence[Episode], strength: float) -> float:
    """What a unit of novelty pays, in rewards. With dense rewards, or frequent endings, it is zero from the start."""
    rewards = np.concatenate([episode.rewards.mean(1) for episode in episodes])
    endings = sum(bool(episode.terminated.any()) for episode in episodes)
    left = math.exp(-np.count_nonzero(rewards != np.median(rewards)) / _TELLING_REWARDS - endings / _TELLING_ENDINGS)
    return strength * left * float(rewards.std() or 1.0) if left > _NEGLIGIBLE else 0.0


def novelty(model: SimulationModel, values_BNF: Tensor) -> Tensor:
    """How far each state is from the mean of the data. The logarithm keeps any one column from taking over."""
    encoder = model.encoder
    squares_BNC = ((columns_at(values_BNF, encoder.continuous) - encoder.mean) / encoder.std).square()
    return (squares_BNC.log1p() * model.regressed_NC).sum((-2, -1)) / model.regressed_NC.sum().clamp(min=1) - _USUAL
