"""Keeping agents near the data, where no reference can catch them exploiting the model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from agents.imagination import Rollout
from world_model.data.state import ALIVE

_MOST = 10.0  # times the usual disagreement


@dataclass(frozen=True)
class UncertaintyPenalty:
    """It charges the agents for each step on which the model's heads disagree more than usual."""

    usual: float  # the heads' disagreement on an entity, which nearly all recorded steps stay below
    price: float  # in reward, for each multiple of that beyond the first

    def rewards_TBP(self, rollout: Rollout) -> Tensor:
        """Returns the rewards minus the penalty. An agent pays for its own entity and the worst passive one."""
        doubts_TBN = torch.stack([step.disagreement_BN for step in rollout.steps if step.disagreement_BN is not None])
        excess_TBN, rewards_TBP = (doubts_TBN / self.usual - 1).clamp(0, _MOST), rollout.rewards_TBP
        own_TBP, rest_TBN = excess_TBN.tensor_split([rewards_TBP.shape[-1]], -1)
        if rest_TBN.shape[-1]:
            own_TBP = own_TBP + rest_TBN.amax(-1, keepdim=True) * (
                rollout.status_TBN[:-1, :, : own_TBP.shape[-1]] == ALIVE
            )
        return rewards_TBP - self.price * own_TBP


Caution = UncertaintyPenalty  # its name in release 0.1.0
