"""Generalised advantage estimation over a batch of imagined episodes."""

import torch
from torch import Tensor

from world_model.data.state import ALIVE, TERMINATED


def estimate(rewards_TB: Tensor, values_TB: Tensor, status_TB: Tensor, gamma: float, lambda_: float) -> Tensor:
    """`values_TB` and `status_TB` have T+1 rows, and B may be several axes.

    Only termination drops the next value. A truncation, and the end of the horizon, bootstrap from it.
    """
    errors_TB = rewards_TB + gamma * values_TB[1:] * (status_TB[1:] != TERMINATED) - values_TB[:-1]
    carries_TB = gamma * lambda_ * (status_TB[1:] == ALIVE)
    advantages_TB = torch.empty_like(errors_TB)
    later_B = torch.zeros_like(errors_TB[0])
    for step in reversed(range(len(errors_TB))):
        later_B = advantages_TB[step] = errors_TB[step] + carries_TB[step] * later_B
    return advantages_TB
