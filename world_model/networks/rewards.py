"""Rewards of any scale.

Three kinds are learned apart, so that none drowns another: the ordinary rewards, those that come with an ending, and
any rare ones that are far larger than the rest. Each is paid only within the range that it was seen to have.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from world_model.data.spec import WorldSpec
from world_model.networks.encoding import constant, indices, masked_mean

OUTPUTS = 4  # for each participant: a size for each kind of reward, and the odds of a rare one
ORDINARY, FINAL, RARE = range(3)
_LINEAR = 1e12  # With a unit this large, nothing is compressed.
_UNBOUNDED = 1e30  # A checkpoint holds only finite numbers.
# Rewards are most precise at the size that the best steps have: each pair is a share of them, and a multiple of their
# mean size. The second keeps ordinary costs, whose best are near zero, from being compressed much.
_BEST = ((0.1, 1.0), (0.25, 2.5))
_APART_WEIGHT = 0.3  # of each of the other two kinds in the loss, however few of a batch's rewards they are
_WIDEST_SPREAD = 30.0  # The unit is at least the rewards' deviation divided by this.
_RARE_SHARE, _GAP = 0.1, 10.0  # Rare rewards are at most this share, and this many times further out than any other.
_RARE_LOGIT, _RARE_GAIN = -5.0, 4.0  # The gain lets the odds reach nothing in few gradient steps.
_NEGLIGIBLE_ODDS = 1e-3
_OUTLIER = 30.0  # deviations, beyond which an error stops counting as its square
_REACH = 20.0  # units, at which the compressed scale stops, so that it can't overflow


def compressed(values: Tensor, unit: Tensor) -> Tensor:
    """Leaves values that are smaller than the unit almost as they are, and is logarithmic beyond it."""
    return unit * torch.asinh(values / unit)


def expanded(values: Tensor, unit: Tensor) -> Tensor:
    return unit * torch.sinh((values / unit).clamp(-_REACH, _REACH))


class Rewards(NamedTuple):
    """What a step pays each participant."""

    going_on_BP: Tensor  # on average, if it goes on
    ending_BP: Tensor  # if it terminates


class RewardScales(nn.Module):
    """Turns a network's outputs into rewards. Its statistics are in compressed units, and follow the data."""

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        self.kind_P = constant(indices(spec.kind_indices[: len(spec.participants)]))
        self.unit: Tensor = nn.Buffer(torch.tensor(_LINEAR))
        self.deviation: Tensor = nn.Buffer(torch.ones(()))  # of the ordinary rewards, with no compression
        self.mean_3K: Tensor = nn.Buffer(torch.zeros(3, len(spec.kinds)))
        self.scale_3: Tensor = nn.Buffer(torch.ones(3))
        self.range_32: Tensor = nn.Buffer(torch.tensor([-_UNBOUNDED, _UNBOUNDED]).repeat(3, 1))
        self.seen_3: Tensor = nn.Buffer(torch.tensor([1.0, 0.0, 0.0]))  # whether the data have each kind

    def forward(self, outputs_BPD: Tensor, margin: float = 0.0, likeliest: bool = False) -> Rewards:
        """An ordinary reward may leave its range by `margin` deviations, but never takes a sign that wasn't seen.

        A rare reward is paid in proportion to its odds or, with `likeliest`, only where it is more likely than not.
        """
        least_3, most_3 = self.range_32.unbind(1)
        if margin:
            room_3 = margin * self.scale_3 * (torch.arange(3, device=least_3.device) == ORDINARY)
            least_3 = torch.where(least_3 >= 0, (least_3 - room_3).relu(), least_3 - room_3)
            most_3 = torch.where(most_3 <= 0, (most_3 + room_3).clamp(max=0), most_3 + room_3)
        ordinary, final, rare = expanded(self._sizes(outputs_BPD), self.unit).clamp(least_3, most_3).unbind(-1)
        odds = (torch.sigmoid(_RARE_GAIN * outputs_BPD[..., -1] + _RARE_LOGIT) - _NEGLIGIBLE_ODDS).relu() * self.seen_3[
            RARE
        ]
        going_on = ordinary + (odds.round() if likeliest else odds) * (rare - ordinary)
        return Rewards(going_on, torch.where(self.seen_3[FINAL] > 0, final, going_on))

    def loss(self, outputs_BPD: Tensor, real_BP: Tensor, ended_BP: Tensor, counted_BP: Tensor) -> Tensor:
        """Each error is weighed by the slope of the compression at the prediction, and not at the real reward.

        Small rewards then get their precision, and a prediction still settles on the mean of what is paid.
        """
        least, most = self.range_32[ORDINARY]
        final_BP = ended_BP & (self.seen_3[FINAL] > 0)
        rare_BP = ~final_BP & (self.seen_3[RARE] > 0) & ((real_BP < least) | (real_BP > most))
        kind_BP1 = (FINAL * final_BP + RARE * rare_BP)[..., None]
        size_BP, scale_BP = self._sizes(outputs_BPD).gather(-1, kind_BP1)[..., 0], self.scale_3[kind_BP1[..., 0]]
        with torch.no_grad():
            slope_BP = torch.cosh((size_BP / self.unit).clamp(-_REACH, _REACH))
            target_BP = size_BP + (real_BP - expanded(size_BP, self.unit)) / slope_BP
            target_BP = target_BP.clamp(size_BP - _OUTLIER * scale_BP, size_BP + _OUTLIER * scale_BP)
        misfit_BP = 2 * huber_loss(size_BP / scale_BP, target_BP / scale_BP, reduction="none", delta=_OUTLIER)
        logit_BP = _RARE_GAIN * outputs_BPD[..., -1] + _RARE_LOGIT
        surprise_BP = binary_cross_entropy_with_logits(logit_BP, rare_BP.to(logit_BP.dtype), reduction="none")
        apart = masked_mean(misfit_BP, counted_BP & final_BP) + masked_mean(misfit_BP, counted_BP & rare_BP)
        usual_BP = misfit_BP * ~rare_BP + 2 * surprise_BP * self.seen_3[RARE]
        return masked_mean(usual_BP, counted_BP & ~final_BP) + _APART_WEIGHT * apart

    @torch.no_grad()
    def fit(self, real_BP: Tensor, ended_BP: Tensor, counted_BP: Tensor) -> None:
        final_BP = counted_BP & ended_BP
        if not (going_on_BP := counted_BP & ~ended_BP).any():
            going_on_BP = counted_BP
        rare_BP = going_on_BP & _stand_apart(real_BP, real_BP[going_on_BP])
        ordinary_BP = going_on_BP & ~rare_BP
        ordinary_S = real_BP[ordinary_BP].double()
        best_S = ordinary_S.sort(descending=True).values.abs()
        sizes = [times * best_S[: math.ceil(share * len(best_S))].mean() for share, times in _BEST]
        unit = float(max(*sizes, ordinary_S.std(correction=0) / _WIDEST_SPREAD))
        self.unit = torch.tensor(unit or float(real_BP[counted_BP].abs().max()) or 1.0)
        self.deviation = torch.tensor(float(ordinary_S.std(correction=0)) or float(self.unit))
        sizes_BP, kind_PK = compressed(real_BP, self.unit), nn.functional.one_hot(self.kind_P, self.mean_3K.shape[1])
        for kind, chosen_BP in ((ORDINARY, ordinary_BP), (FINAL, final_BP), (RARE, rare_BP)):
            self.seen_3[kind] = float(chosen_BP.any())
            if chosen_BP.any():
                counts_K = chosen_BP.sum(0).float() @ kind_PK.float()
                self.mean_3K[kind] = ((sizes_BP * chosen_BP).sum(0) @ kind_PK.float()) / counts_K.clamp(min=1)
                spread = sizes_BP[chosen_BP].double().std(correction=0)
                self.scale_3[kind] = spread if spread > 1e-6 * self.unit else self.unit
                self.range_32[kind] = torch.stack(real_BP[chosen_BP].aminmax())

    def error(self, predicted: Tensor, real: Tensor) -> Tensor:
        """Returns how far rewards differ, in deviations of the ordinary ones. A large reward may be further off."""
        return (compressed(predicted, self.unit) - compressed(real, self.unit)).abs() / self.scale_3[ORDINARY]

    def unit_of_returns(self, discount: float) -> Tensor:
        """Returns the size beyond which returns are compressed. Good ones are within it, so only disasters are."""
        best = (self.range_32[:, 1] * self.seen_3).masked_fill(self.range_32[:, 1] >= _UNBOUNDED, 0).max()
        usual = (self.deviation * self.scale_3[ORDINARY]).sqrt()
        return best.maximum(self.unit.maximum(usual) / max(1 - discount, 1e-3))

    def _sizes(self, outputs_BPD: Tensor) -> Tensor:
        return outputs_BPD[..., :-1] * self.scale_3 + self.mean_3K.T[self.kind_P]


def _stand_apart(real_BP: Tensor, rewards_S: Tensor) -> Tensor:
    """Marks the rewards that lie beyond a wide gap, far from all the others."""
    centre = rewards_S.median()
    furthest_S = (rewards_S - centre).abs().topk(int(_RARE_SHARE * len(rewards_S)) + 1).values
    gaps_S = (furthest_S[:-1] > _GAP * furthest_S[1:]) & (furthest_S[1:] > 0)
    if not gaps_S.any():
        return torch.zeros_like(real_BP, dtype=torch.bool)
    return (real_BP - centre).abs() > furthest_S[1:][gaps_S].min()
