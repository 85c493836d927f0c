"""Fitting a model's scales and linear prior to real steps, before it is trained on them."""

import torch
from torch import Tensor

from world_model.data.state import ABSENT, ALIVE, TERMINATED
from world_model.data.timeline import Timeline, Windows
from world_model.networks.encoding import masked_moments, root_mean_square
from world_model.networks.model import SimulationModel

_UNLIKE = 3.0  # times the change of other steps
_NUMBERS = 8_000_000


def calibration_rows(timeline: Timeline) -> Tensor:
    """As many transitions as fit in memory comfortably, evenly spread."""
    return timeline.spread(max(256, _NUMBERS // (timeline.values[0].numel() * 4)))


def _fit_states(model: SimulationModel, steps: Windows) -> None:
    """`steps` are windows of one step."""
    state, continuous, status_BN = steps.start, model.encoder.continuous, steps.status_BTN[:, 0]
    now_BNC, next_BNC = state.values_BNF[..., continuous], steps.values_BTNF[:, 0][..., continuous]
    change_BNC = (model.numbers.nearest(next_BNC, now_BNC) - now_BNC) * model.regressed_NC
    known_BN = state.alive_BN & (status_BN != ABSENT) & steps.observed(0)
    ends_BN = known_BN & (status_BN == TERMINATED)
    known_BNC, ends_BNC = (rows_BN[..., None] & model.regressed_NC for rows_BN in (known_BN, ends_BN))

    ordinary_BNC = known_BNC & ~ends_BNC
    apart_C = root_mean_square(change_BNC, ends_BNC) > _UNLIKE * root_mean_square(change_BNC, ordinary_BNC)
    apart_C &= ordinary_BNC.sum((0, 1)) > ends_BNC.sum((0, 1))
    model.ends_apart_C, model.last_value_2C = apart_C.float(), _line(now_BNC, next_BNC, ends_BNC)
    typical_C = root_mean_square(change_BNC, known_BNC & ~(ends_BNC & apart_C))
    has_BNC = state.alive_BN[..., None] & torch.from_numpy(model.spec.column_mask())[:, continuous]
    std_C = masked_moments(now_BNC.flatten(0, 1), has_BNC.flatten(0, 1))[1]

    if model.memory:
        model.memory.follow(state, steps.actions_BTPA[:, 0])
    lasts_BN = known_BN & ~ends_BN if apart_C.any() else known_BN
    model.follow(steps, change_BNC, lasts_BN, torch.where(typical_C > 1e-4 * std_C, typical_C, std_C))


@torch.no_grad()
def calibrate(model: SimulationModel, timeline: Timeline) -> None:
    """Fits a model to a sample of the steps, and its rewards to all of them, since a rare one may matter most.

    It may be fitted again as the data grow.
    """
    _fit_states(model, timeline.windows(calibration_rows(timeline), 1))
    rows_B, seats = timeline.transitions, model.participants
    ended_BP, acted_BP = timeline.status[rows_B + 1, :seats] == TERMINATED, timeline.status[rows_B, :seats] == ALIVE
    model.rewards.fit(timeline.rewards[rows_B], ended_BP, acted_BP)


@torch.no_grad()
def no_change_baseline(model: SimulationModel) -> SimulationModel:
    """A model with these scales that predicts that nothing changes, and that every reward is the mean."""
    with torch.random.fork_rng(devices=[]):
        still = type(model)(model.spec, model.size)
    buffers = {name: buffer for name, buffer in model.named_buffers() if not name.startswith("prior.")}
    still.load_state_dict(buffers, strict=False)
    return still


def _line(before_BNC: Tensor, after_BNC: Tensor, mask_BNC: Tensor) -> Tensor:
    """Returns each column's slope and offset by least squares, with the slope kept from 0 to 1."""
    mask_BC = mask_BNC.flatten(0, 1)
    (mean_C, std_C), (last_C, _) = (masked_moments(part.flatten(0, 1), mask_BC) for part in (before_BNC, after_BNC))
    products_BC = ((before_BNC - mean_C) / std_C * (after_BNC - last_C) / std_C).flatten(0, 1)
    slope_C = ((products_BC * mask_BC).sum(0) / mask_BC.sum(0).clamp(min=1)).clamp(0, 1)
    return torch.stack([slope_C, last_C - slope_C * mean_C])
