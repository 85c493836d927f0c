"""Telling the world's randomness from the model's mistakes.

An outcome is put down to chance when the model expects to miss it, and its independent heads all predict
the same. Networks that merely lack data disagree.
"""

import torch
from torch import Tensor

from world_model.data.state import State
from world_model.data.timeline import Timeline, batches
from world_model.networks.model import Prediction, SimulationModel

LEAST = 0.1  # expected error, in typical changes: below it an outcome counts as certain
_AGREEMENT = 0.5  # the heads differ by at most this share of the error that it expects
_TAIL = 6.0  # a miss of more than this many expected errors is a surprise, even in a random column


def doubts(model: SimulationModel, state: State, prediction: Prediction) -> tuple[Tensor, Tensor]:
    """[B, N, F] each: the error that the model expects, in typical changes, and whether that is chance."""
    assert prediction.opinions is not None
    expected_BNF, spread_BNF = torch.zeros_like(state.values_BNF), torch.zeros_like(state.values_BNF)
    if prediction.log_error_BNC is not None:
        # Among the heads alone: the main network is large enough to memorise some of the noise.
        gap_MBNC = (prediction.opinions.continuous_MBNC - prediction.opinions.continuous_MBNC.mean(0)).abs()
        expected_BNF[..., model.encoder.continuous] = prediction.log_error_BNC.exp() * model.regressed_NC
        spread_BNF[..., model.encoder.continuous] = gap_MBNC.mean(0) / model.change_scale
    if len(model.discrete_columns):
        doubt_BND, change_BND = _discrete(model, state, prediction)
        expected_BNF[..., model.discrete_columns] = doubt_BND
        spread_BNF[..., model.discrete_columns] = (prediction.opinions.changes_MBND - change_BND).abs().mean(0)
    expected_BNF *= model.dynamic_NF & state.alive_BN[..., None]
    return expected_BNF, (expected_BNF > LEAST) & (spread_BNF < _AGREEMENT * expected_BNF)


@torch.no_grad()
def outcomes(model: SimulationModel, timeline: Timeline) -> Tensor:
    """[rows, N, F]: the columns that chance decided in the step from each row of the timeline."""
    found = torch.zeros(timeline.values.shape, dtype=torch.bool)
    scale_F = torch.ones(timeline.values.shape[-1]).index_copy(0, model.encoder.continuous, model.change_scale)
    for rows_B in batches(timeline.transitions, len(model.spec.entities)):
        real = timeline.windows(rows_B, 1)
        prediction = model(real.start, real.actions_BTPA[:, 0], opinions=True)
        expected_BNF, random_BNF = doubts(model, real.start, prediction)
        miss_BNF = torch.zeros_like(expected_BNF)
        real_BNC = model.numbers.nearest(real.values_BTNF[:, 0, :, model.encoder.continuous], prediction.continuous_BNC)
        miss_BNF[..., model.encoder.continuous] = (prediction.continuous_BNC - real_BNC).abs() * model.regressed_NC
        found[rows_B] = random_BNF & (miss_BNF / scale_F <= _TAIL * expected_BNF)
    # The model draws the edge of a random region loosely, so a run of chance takes in a step on each side.
    # No transition starts at an episode's last row, which keeps neighbouring episodes apart.
    run = found & (found.roll(1, 0) | found.roll(-1, 0))
    return found | run.roll(1, 0) | run.roll(-1, 0)


def _discrete(model: SimulationModel, state: State, prediction: Prediction) -> tuple[Tensor, Tensor]:
    """For each of `discrete_columns`: the chance of another outcome than the likeliest, and the mean sign of change."""
    doubts_BND, changes_BND = [], []
    for logits, now_BND in zip(prediction.class_logits, model.classes.split(state.values_BNF), strict=True):
        odds = logits.softmax(-1)
        doubts_BND.append(1 - odds.amax(-1))
        classes = torch.arange(odds.shape[-1], device=odds.device)
        changes_BND.append((odds * (classes - now_BND[..., None]).sign()).sum(-1))
    if model.moves and prediction.move_logits_BND is not None:
        odds, position_BND = prediction.move_logits_BND.softmax(-1), model.placed(state)[..., model.position]
        signs_BNKD = (model.moves.cells(position_BND, state.values_BNF) - position_BND[:, :, None]).sign()
        doubts_BND.append((1 - odds.amax(-1, keepdim=True)).expand_as(position_BND))
        changes_BND.append((odds[..., None] * signs_BNKD).sum(2))
    return torch.cat(doubts_BND, -1), torch.cat(changes_BND, -1)
