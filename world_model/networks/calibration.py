"""Fitting a model's scales and linear prior to real steps, before it is trained on them."""

import torch
from torch import Tensor

from world_model.data.state import ABSENT
from world_model.data.timeline import Timeline, Windows
from world_model.networks.dense import DenseModel
from world_model.networks.encoding import masked_moments
from world_model.networks.model import SimulationModel

_LENGTH_SAMPLES = 2048
_NUMBERS = 8_000_000


def calibration_rows(timeline: Timeline) -> Tensor:
    """As many transitions as fit in memory comfortably, evenly spread."""
    return timeline.spread(max(256, _NUMBERS // (timeline.values[0].numel() * 4)))


@torch.no_grad()
def calibrate(model: SimulationModel, steps: Windows) -> None:
    """Fits a new model to `steps`, which are windows of one step. A dense model may be fitted again at any time."""
    state, encoder = steps.start, model.encoder
    old_scales = model.change_scale, model.reward_mean, model.reward_scale
    alive_BN, has_NF = state.alive_BN, torch.from_numpy(model.spec.column_mask())
    encoder.fit(state.values_BNF.flatten(0, 1), (alive_BN[..., None] & has_NF).flatten(0, 1))

    lasts_BN = alive_BN & (steps.status_BTN[:, 0] != ABSENT)
    mask_BC = (lasts_BN[..., None] & model.regressed_NC).flatten(0, 1)
    change_BNC = (steps.values_BTNF[:, 0] - state.values_BNF)[..., encoder.continuous] * model.regressed_NC
    typical_C = _root_mean_square(change_BNC.flatten(0, 1), mask_BC)
    model.change_scale = torch.where(typical_C > 1e-4 * encoder.std, typical_C, encoder.std)

    acting_BP, rewards_BP = alive_BN[:, : model.participants], steps.rewards_BTP[:, 0]
    kind_PD = model.features.kind_ND[: model.participants]
    model.reward_mean = ((rewards_BP * acting_BP).sum(0) @ kind_PD) / (acting_BP.sum(0).float() @ kind_PD).clamp(min=1)
    model.reward_scale = masked_moments(rewards_BP.reshape(-1, 1), acting_BP.reshape(-1, 1))[1][0]
    if model.memory:
        model.memory.follow(state, steps.actions_BTPA[:, 0])
    if isinstance(model, DenseModel):
        return model.follow(steps, *old_scales)

    if mask_BC.any():
        present_BND = model.features.present(state, steps.actions_BTPA[:, 0])
        model.prior.fit(present_BND, change_BNC / model.change_scale, lasts_BN)
        left_BC = (change_BNC - model.prior(present_BND) * model.change_scale).flatten(0, 1)
        model.output_scale = torch.maximum(_root_mean_square(left_BC, mask_BC), 0.1 * model.change_scale)
    if model.vectors:
        model.vectors.fit(state.values_BNF[alive_BN][:, encoder.continuous])
    if model.attention and model.spec.position and not model.spec.grid:
        some = state[:_LENGTH_SAMPLES]
        model.neighbourhood.fit(some.values_BNF[..., model.spec.position_columns], some.alive_BN)


@torch.no_grad()
def no_change_baseline(model: SimulationModel) -> SimulationModel:
    """A model with these scales that predicts that nothing changes, and that every reward is the mean."""
    with torch.random.fork_rng(devices=[]):
        still = type(model)(model.spec, model.size)
    buffers = {name: buffer for name, buffer in model.named_buffers() if not name.startswith("prior.")}
    still.load_state_dict(buffers, strict=False)
    return still


def _root_mean_square(values_BC: Tensor, mask_BC: Tensor) -> Tensor:
    return ((values_BC.square() * mask_BC).sum(0) / mask_BC.sum(0).clamp(min=1)).sqrt()
