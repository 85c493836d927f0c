"""A few variants say nothing of the values between them, so training keeps the model from bending there."""

from dataclasses import replace

import torch
from torch import Tensor

from world_model.data.state import State
from world_model.data.timeline import Windows
from world_model.networks.loss import MultiStepLoss
from world_model.networks.model import SimulationModel

_SHARE = 8  # One in so many of a batch's states is used.
_POINTS, _REACH = 4, 0.3  # They span twice this share of the way from one variant to another.
_THIRD_ORDER, _SECOND_ORDER = 6.0, 0.03  # weights, beside that of the real steps


class SmoothedLoss(MultiStepLoss):
    """This is the loss of a model whose variants differ in numeric arguments."""

    def forward(self, windows: Windows) -> Tensor:
        return super().forward(windows) + bending_loss(self.model, windows.start, windows.actions_BTPA[:, 0])


def bending_loss(model: SimulationModel, state: State, actions_BPA: Tensor) -> Tensor:
    """Penalises the differences of the predictions along the numeric arguments, as a smoothing spline does.

    They are taken on the line from each state's own arguments to those of another state in the batch. The third
    difference weighs most, which leaves the model free to follow a curve, as a length or a mass gives.
    """
    variants, count = model.spec.variants, max(1, len(state) // _SHARE)
    assert variants
    first, device = len(model.spec.columns) - variants.width, actions_BPA.device
    arguments_BND = state.values_BNF[..., first : first + len(variants.arguments)]
    own_B1D = torch.where(state.alive_BN[..., None], arguments_BND, -torch.inf).amax(1, keepdim=True)
    rows_B = torch.arange(count, device=device)
    places_KB = (rows_B + 0.5) / count + torch.linspace(-_REACH, _REACH, _POINTS, device=device)[:, None]
    shift_R1D = (places_KB[..., None, None] * (own_B1D[-count:] - own_B1D[:count])).flatten(0, 1)
    shift_R1F = torch.nn.functional.pad(shift_R1D, (first, len(variants.groups)))

    some = state[rows_B.repeat(_POINTS)]
    past_RHNF = some.past_values_BHNF + shift_R1F[:, None]
    moved = replace(some, values_BNF=some.values_BNF + shift_R1F, past_values_BHNF=past_RHNF)
    prediction = model(moved, actions_BPA[rows_B.repeat(_POINTS)])

    def bending(outputs: Tensor, counted: Tensor) -> Tensor:
        one, two, three, four = (outputs * counted).chunk(_POINTS)
        third, second = model.misfit((four - one) / 3, three - two), model.misfit((one + four) / 2, (two + three) / 2)
        return (_THIRD_ORDER * third + _SECOND_ORDER * second).sum() / counted[:count].sum().clamp(min=1)

    changes_RNC = (prediction.continuous_BNC - model.placed(moved)) / model.change_scale
    of_state = bending(changes_RNC, some.alive_BN[..., None] & model.regressed_NC)
    of_rewards = bending(prediction.reward_BP / model.reward_scale, some.alive_BN[:, : model.participants])
    return model.state_weight * of_state + of_rewards / model.state_weight
