"""Raw columns as network inputs: continuous ones standardised, categorical ones one-hot."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from world_model.data.properties import Column
from world_model.data.spec import WorldSpec

# A scale that grows by more than this had no data behind it, and the weights that go with it aren't worth keeping.
MAX_RESCALING = 8.0
_ROUNDING = 1e-15  # A column that varies less than this about zero holds only what float64 arithmetic left over.


def indices(values: Sequence[int]) -> Tensor:
    return torch.tensor(list(values), dtype=torch.long)


def columns_at(values: Tensor, columns: Tensor) -> Tensor:
    """`values[..., columns]`, several times faster."""
    return values.gather(-1, columns.expand(*values.shape[:-1], -1))


def constant(tensor: Tensor) -> Tensor:
    """A tensor that follows from the spec: it moves with its module, and stays out of checkpoints."""
    return nn.Buffer(tensor, persistent=False)


def squash(features: Tensor) -> Tensor:
    """Nearly linear for ordinary inputs, and gentle with those far outside the fitted range."""
    return features * torch.rsqrt(1 + 0.125 * features.abs())


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def root_mean_square(values_BNC: Tensor, mask_BNC: Tensor) -> Tensor:
    """Returns one for each column."""
    return ((values_BNC.double().square() * mask_BNC).sum((0, 1)) / mask_BNC.sum((0, 1)).clamp(min=1)).sqrt().float()


def masked_moments(values_BF: Tensor, mask_BF: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and standard deviation by column. The deviation is 1 where a column never varies."""
    count_F = mask_BF.sum(0).clamp(min=1)
    mean_F = (values_BF.double() * mask_BF).sum(0) / count_F
    std_F = (((values_BF - mean_F).square() * mask_BF).sum(0) / count_F).sqrt()
    return mean_F.float(), torch.where(std_F > 1e-7 * mean_F.abs() + _ROUNDING, std_F, 1.0).float()


class ColumnEncoder(nn.Module):
    """Continuous features come first. The statistics are buffers, so they are saved with the weights."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        continuous = [index for index, column in enumerate(columns) if not column.classes]
        classes = indices([column.classes for column in columns if column.classes])
        self.continuous = constant(indices(continuous))
        self.categorical = constant(indices([index for index, column in enumerate(columns) if column.classes]))
        self.first_feature = constant(len(continuous) + classes.cumsum(0) - classes)
        self.last_feature = constant(self.first_feature + classes - 1)
        self.sources = constant(torch.cat([self.continuous, self.categorical.repeat_interleave(classes)]))  # by feature
        self.mean: Tensor = nn.Buffer(torch.zeros(len(continuous)))
        self.std: Tensor = nn.Buffer(torch.ones(len(continuous)))
        self.width = len(self.sources)

    def fit(self, values_BF: Tensor, mask_BF: Tensor) -> None:
        self.mean, self.std = masked_moments(values_BF[:, self.continuous], mask_BF[:, self.continuous])

    @torch.no_grad()
    def refit(self, values_BF: Tensor, mask_BF: Tensor, readers: Sequence[nn.Module]) -> None:
        """Fits again, and adjusts the linear layers that read these features so that their outputs stay the same."""
        old_mean, old_std = self.mean, self.std
        self.fit(values_BF, mask_BF)
        for layer in readers:
            assert isinstance(layer, nn.Linear)
            weight = layer.weight[:, : len(self.continuous)].mul_((self.std / old_std).clamp(max=MAX_RESCALING))
            layer.bias.add_(weight @ ((self.mean - old_mean) / self.std))

    def forward(self, values: Tensor) -> Tensor:
        if not len(self.categorical):
            return (values - self.mean) / self.std
        hot = (columns_at(values, self.categorical).long() + self.first_feature).clamp_(
            self.first_feature, self.last_feature
        )
        features = values.new_zeros(*values.shape[:-1], self.width).scatter_(-1, hot, 1.0)
        # Writing into a slice would export as a scatter between transposes, which ONNX Runtime has rejected.
        scaled = (columns_at(values, self.continuous) - self.mean) / self.std
        return torch.cat([scaled, features[..., len(self.continuous) :]], -1)


def action_range(columns: Sequence[Column]) -> tuple[Tensor, Tensor]:
    """Centre and half-width of each continuous action column: 0 and 1 where it is unbounded."""
    spans = [
        ((column.high + column.low) / 2, (column.high - column.low) / 2 or 1.0)
        if math.isfinite(column.high - column.low) and column.high - column.low < 1e9
        else (min(max(0.0, column.low), column.high), 1.0)
        for column in columns
        if not column.classes
    ]
    return torch.tensor([centre for centre, _ in spans]), torch.tensor([half for _, half in spans])


class ActionEncoder(nn.Module):
    """Joint actions as features of every entity. Kinds with equal action spaces share features."""

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        spaces = list(dict.fromkeys(role.actions for role in spec.roles))
        self.blocks = nn.ModuleList(ColumnEncoder(space.columns) for space in spaces)
        self.widths = [space.width for space in spaces]
        uses = []
        for space, block in zip(spaces, self.blocks, strict=True):
            assert isinstance(block, ColumnEncoder)
            block.mean, block.std = action_range(space.columns)
            uses.append(
                torch.tensor(
                    [[spec.role_of[entity.name].actions == space] * block.width for entity in spec.participants]
                )
            )
        self.uses_PD = constant(torch.cat(uses, 1).float())
        self.width = self.uses_PD.shape[1]
        self.passive = len(spec.entities) - len(spec.participants)

    def forward(self, actions: Tensor) -> Tensor:
        """[..., P, A] to [..., N, D]"""
        parts = [block(actions[..., :width]) for block, width in zip(self.blocks, self.widths, strict=True)]
        return nn.functional.pad(torch.cat(parts, -1) * self.uses_PD, (0, 0, 0, self.passive))
