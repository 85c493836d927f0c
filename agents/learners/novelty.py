"""A bonus for unusual states, for as long as the world has hardly paid the agents or ended an episode."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from agents.settings import Exploration
from world_model.data.episode import Episode
from world_model.networks.encoding import columns_at
from world_model.simulation.checkpoint import LearnedWorld

_TELLING_REWARDS, _TELLING_ENDINGS = 500, 10  # each time that so many are seen, the search fades by a factor of e
_TELLING_SHARE = 0.01  # A small budget can't afford a long search, so this share of its real steps is telling too.
_NEGLIGIBLE = 0.01
_SEARCHING_ENTROPY = 0.3  # nats in each action, while nothing has been found
_LANDMARKS = 256
_NEAR = 0.05  # a mean squared distance, in deviations, within which states count as the same


def exploration_after(episodes: Sequence[Episode], entropy: float, strength: float, budget: int) -> Exploration:
    """How to explore, given this real play. With dense rewards or frequent endings, the bonus is soon gone.

    While there is one, the entropy is held above its usual target, so that real play doesn't settle on one path.
    """
    rewards = np.concatenate([episode.rewards.mean(1) for episode in episodes])
    endings = sum(bool(episode.terminated.any()) for episode in episodes)
    telling = np.count_nonzero(rewards != np.median(rewards))
    left = math.exp(-telling / min(_TELLING_REWARDS, _TELLING_SHARE * budget) - endings / _TELLING_ENDINGS)
    if left < _NEGLIGIBLE or not strength:
        return Exploration(entropy)
    raised = entropy + left * max(0.0, _SEARCHING_ENTROPY - entropy)
    return Exploration(raised, strength * left * float(rewards.std() or 1.0))


class NoveltyBonus:
    """Pays for states where the real data are thin, going by a heavy-tailed kernel density over a sample of them.

    A distance from the data's mean would be cheaper, but agents collect that by resting in a corner for good.
    """

    def __init__(self, world: LearnedWorld, weight: float) -> None:
        self._model, self._weight = world.model, weight
        seen_BNF = world.starts.values_BNF
        stride = math.ceil(len(seen_BNF) / _LANDMARKS)
        self._landmarks_KD = self._standardised(seen_BNF[::stride])
        self._usual = self._rarity(seen_BNF[stride // 2 :: stride]).mean()

    def __call__(self, values_BNF: Tensor) -> Tensor:
        """The bonus is zero on average over the data, so it gives no reason to end an episode or to prolong one."""
        return self._weight * (self._rarity(values_BNF) - self._usual)

    def _rarity(self, values_BNF: Tensor) -> Tensor:
        rows_BD, landmarks_KD = self._standardised(values_BNF), self._landmarks_KD
        squares_BK = rows_BD.square().sum(-1, True) + landmarks_KD.square().sum(-1) - 2 * rows_BD @ landmarks_KD.T
        return -0.5 * (_NEAR + squares_BK.clamp(min=0)).pow(-2).mean(-1).log()

    def _standardised(self, values_BNF: Tensor) -> Tensor:
        encoder, counted_NC = self._model.encoder, self._model.regressed_NC
        standard_BNC = (columns_at(values_BNF, encoder.continuous) - encoder.mean) / encoder.std
        return (standard_BNC * counted_NC).flatten(-2) / counted_NC.sum().clamp(min=1).sqrt()
