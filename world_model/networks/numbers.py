"""A simulator's floats may really be whole numbers, or angles that wrap. The data tell which."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from world_model.data.properties import Column
from world_model.data.spec import WorldSpec
from world_model.data.state import ALIVE
from world_model.data.timeline import Windows
from world_model.networks.encoding import constant

_LEAST_VALUES = 8  # A column with fewer is a flag or a class, whatever its jumps look like.
_LEAST_WRAPS = 2
_COVERED = 0.8  # An angle that has wrapped has been seen over at least this share of its period.


def with_numbers(spec: WorldSpec, steps: Windows) -> WorldSpec:
    """Returns the spec with the whole-number columns and the wrapping ones that these single steps show."""
    lasts_BNF = (steps.start.alive_BN & (steps.status_BTN[:, 0] == ALIVE))[..., None]
    lasts_BNF = lasts_BNF & torch.from_numpy(spec.column_mask(dynamic=True))
    whole, wrapping = [], []
    for index, column in enumerate(spec.columns):
        if column.classes or index in spec.cell_columns:
            continue
        before_S, after_S = (
            part[..., index][lasts_BNF[..., index]] for part in (steps.start.values_BNF, steps.values_BTNF[:, 0])
        )
        if not len(before_S):
            continue
        if is_whole := after_S.equal(after_S.round()) and before_S.equal(before_S.round()):
            whole.append(index)
        if circle := _circle(column, before_S, after_S, is_whole):
            wrapping.append((index, *circle))
    return replace(spec, whole_columns=tuple(whole), wrapping_columns=tuple(wrapping))


def _circle(column: Column, before_S: Tensor, after_S: Tensor, is_whole: bool) -> tuple[float, float] | None:
    """Returns a least value and a period, if a turn of that period makes every large jump an ordinary step."""
    least, most = (float(bound) for bound in torch.cat([before_S, after_S]).aminmax())
    change_S = after_S - before_S
    jumps_S = change_S.abs() > (most - least) / 2
    if jumps_S.sum() < _LEAST_WRAPS or jumps_S.all() or len(after_S.unique()) < _LEAST_VALUES:
        return None
    ordinary_S, best, closest = change_S[~jumps_S], None, math.inf
    if (largest := float(ordinary_S.abs().max())) > (most - least) / 4:
        return None
    circles = [(least, most - least + 1)] if is_whole else [(column.low, column.high - column.low)]
    circles += [(start, period) for period in (1, 2, 2 * math.pi, 24, 360) for start in (0, -period / 2)]
    for start, period in circles:
        fits = start - 1e-5 * period <= least and most <= start + period * (1 + 1e-5)
        if math.isfinite(period) and fits and most - least >= _COVERED * period:
            turned_S = change_S[jumps_S] - period * change_S[jumps_S].sign()
            if turned_S.abs().max() <= 1.5 * largest and period < closest:
                best, closest = (float(start), float(period)), period
    return best


class Numbers(nn.Module):
    """Applies what the spec says of each continuous column."""

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        continuous = [index for index, column in enumerate(spec.columns) if not column.classes]
        circles = {index: (start, period) for index, start, period in spec.wrapping_columns}
        self.rounds, self.wraps = bool(spec.whole_columns), bool(circles)
        self.whole_C = constant(torch.tensor([index in spec.whole_columns for index in continuous], dtype=torch.bool))
        self.wrapping_C = constant(torch.tensor([index in circles for index in continuous], dtype=torch.bool))
        self.start_C = constant(torch.tensor([circles.get(index, (0.0, 1.0))[0] for index in continuous]))
        self.period_C = constant(torch.tensor([circles.get(index, (0.0, 1.0))[1] for index in continuous]))

    def settled(self, values_C: Tensor) -> Tensor:
        """Returns predictions as the simulator would give them."""
        return self.wrapped(torch.where(self.whole_C, values_C.round(), values_C) if self.rounds else values_C)

    def wrapped(self, values_C: Tensor) -> Tensor:
        if not self.wraps:
            return values_C
        return values_C - ((values_C - self.start_C) / self.period_C).floor() * self.period_C * self.wrapping_C

    def nearest(self, values_C: Tensor, to_C: Tensor) -> Tensor:
        """Returns the values, with each angle turned by the whole periods that bring it nearest to the other."""
        if not self.wraps:
            return values_C
        return values_C - ((values_C - to_C) / self.period_C).round() * self.period_C * self.wrapping_C
