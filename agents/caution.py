"""Keeping agents near the data, where no reference can catch them exploiting the model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from agents.imagination import Rollout
from world_model.state import ALIVE

_MOST = 10.0  # times the usual disagreement


@dataclass(frozen=True)
class Caution:
    usual: float  # the heads' disagreement on an entity, which nearly all recorded steps stay below
    price: float  # in reward, for each multiple of that beyond the first

    def rewards_TBP(self, rollout: Rollout) -> Tensor:
        """Less the penalty. An agent pays for its own entity, and for the worst of those that don't act."""
        doubts_TBN = torch.stack([step.disagreement_BN for step in rollout.steps if step.disagreement_BN is not None])
        excess_TBN, rewards_TBP = (doubts_TBN / self.usual - 1).clamp(0, _MOST), rollout.rewards_TBP
        own_TBP, rest_TBN = excess_TBN.tensor_split([rewards_TBP.shape[-1]], -1)
        if rest_TBN.shape[-1]:
            own_TBP = own_TBP + rest_TBN.amax(-1, keepdim=True) * (
                rollout.status_TBN[:-1, :, : own_TBP.shape[-1]] == ALIVE
            )
        return rewards_TBP - self.price * own_TBP
