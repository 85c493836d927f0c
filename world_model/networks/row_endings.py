"""Endings in a world whose observation is a table, such as a car's own state and then the nearest cars'."""

import math

import torch
from torch import Tensor, nn

from world_model.data.spec import WorldSpec
from world_model.networks.encoding import ColumnEncoder
from world_model.networks.perceptron import normalised_layers, zero_linear

_WIDTH, _LEAST_ROWS = 32, 3


def table_shape(spec: WorldSpec) -> tuple[int, ...]:
    """The rows and columns of the state, if it is one agent's two-dimensional Box of numbers. Otherwise empty."""
    seen = spec.roles[0].observations
    is_whole_state = len(spec.entities) == 1 and len(spec.columns) - len(spec.variant_inputs) == seen.width
    is_table = seen.type == "Box" and len(seen.shape) == 2 and seen.shape[0] >= _LEAST_ROWS
    return seen.shape if is_whole_state and is_table and not any(column.classes for column in spec.columns) else ()


class RowEndings(nn.Module):
    """One small network asks of each later row whether it ends the episode, given the first row and the action.

    Listed things swap rows, and a crash is rare. So a network that reads the whole table memorises the few crashes that
    it has seen, while this one carries what it learns in any row over to all of them. Another table may mean
    nothing of the kind, so the model uses this head only while it predicts unseen endings better.
    """

    def __init__(self, shape: tuple[int, ...], action_features: int) -> None:
        super().__init__()
        self.shape = shape
        self.network = nn.Sequential(
            *normalised_layers([2 * shape[1] + action_features, _WIDTH, _WIDTH]), zero_linear(_WIDTH, 1)
        )

    def forward(self, values_BF: Tensor, actions_BD: Tensor, scales: ColumnEncoder) -> Tensor:
        """[B]: the logit of an ending. The later rows share one scale."""
        parts = (part[..., : math.prod(self.shape)] for part in (values_BF, scales.mean, scales.std))
        table_BKD, mean_KD, std_KD = (part.unflatten(-1, self.shape) for part in parts)
        rows_BKD = (table_BKD[:, 1:] - mean_KD[1:].mean(0)) / (std_KD[1:].square().mean(0) + mean_KD[1:].var(0)).sqrt()
        own_BD = torch.cat([(table_BKD[:, 0] - mean_KD[0]) / std_KD[0], actions_BD], -1)
        inputs_BKD = torch.cat([rows_BKD, own_BD[:, None].expand(-1, rows_BKD.shape[1], -1)], -1)
        return self.network(inputs_BKD)[..., 0].logsumexp(1)
