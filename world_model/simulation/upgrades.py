"""Weights of formats 1 and 2 are brought up to date as they are loaded, and predict just what they did."""

import torch
from torch import Tensor

from world_model.networks.model import SimulationModel
from world_model.networks.rewards import ORDINARY

_REWARD_MARGIN = 0.2  # deviations, by which their dense models could pay beyond the range that they had seen


def upgraded(weights: dict[str, Tensor], fresh: SimulationModel) -> dict[str, Tensor]:
    """Those had a single, linear reward. What they lack comes from the `fresh` model, in which it has no effect."""
    if "reward_mean" not in weights:
        return weights
    weights = {name: value.clone() for name, value in fresh.state_dict().items()} | weights
    weights["rewards.mean_3K"][ORDINARY] = weights.pop("reward_mean")
    weights["rewards.scale_3"][ORDINARY] = weights["rewards.deviation"] = scale = weights.pop("reward_scale")
    if (seen := weights.pop("seen_rewards_2", None)) is not None:
        margin = _REWARD_MARGIN * scale.minimum(seen[1] - seen[0])
        weights["rewards.range_32"][ORDINARY] = torch.stack([seen[0] - margin, seen[1] + margin])
        weights["row_advantage"] = torch.ones(())
    return weights
