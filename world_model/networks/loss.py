"""The multi-step training loss."""

import torch
from torch import Tensor, nn

from world_model.data.state import ABSENT, ALIVE, TERMINATED, State
from world_model.data.timeline import Windows
from world_model.networks.model import Prediction, SimulationModel


class MultiStepLoss(nn.Module):
    """Unrolls the model on its own continuous predictions. Discrete outcomes follow the real episode."""

    def __init__(self, model: SimulationModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, windows: Windows) -> Tensor:
        model, state = self.model, windows.start
        losses = []
        for step in range(windows.valid_BT.shape[1]):
            actions_BPA = windows.actions_BTPA[:, step]
            prediction = model(state, actions_BPA, opinions=step == 0)
            losses.append(self._step_loss(prediction, state, windows, step))
            status_BN, values_BNF = windows.status_BTN[:, step], windows.values_BTNF[:, step].clone()
            goes_on_BNC = (
                (state.alive_BN & (status_BN == ALIVE))[..., None] & model.regressed_NC & (model.random_C == 0)
            )
            real_BNC = values_BNF[..., model.encoder.continuous]
            values_BNF[..., model.encoder.continuous] = torch.where(goes_on_BNC, prediction.continuous_BNC, real_BNC)
            state = state.advance(actions_BPA, values_BNF, status_BN)
        return torch.stack(losses).mean()

    def _step_loss(self, prediction: Prediction, state: State, windows: Windows, step: int) -> Tensor:
        model = self.model
        values_BNF, status_BN = windows.values_BTNF[:, step], windows.status_BTN[:, step]
        valid_B1 = windows.valid_BT[:, step, None]
        known_BN = known(state.status_BN, status_BN) & valid_B1 & windows.observed(step)
        loss = self._continuous_loss(prediction, values_BNF, known_BN) if model.regresses else 0.0
        if prediction.opinions and len(model.discrete_columns):
            misfit_MBND = (
                prediction.opinions.changes_MBND - model.discrete_changes(state.values_BNF, values_BNF)
            ).square()
            lasts_BN1 = (known_BN & state.alive_BN)[..., None]
            loss = loss + _mean(misfit_MBND.mean(0), lasts_BN1 & model.dynamic_NF[:, model.discrete_columns])
        if model.moves and prediction.move_logits_BND is not None:
            cells_BNKD = model.moves.cells(model.placed(state)[..., model.position], state.values_BNF)
            right_BNK = (cells_BNKD == values_BNF[:, :, None, model.spec.position_columns]).all(-1)
            logits_BNK, reachable_BN = prediction.move_logits_BND, right_BNK.any(-1)
            wrong_BNK = ~right_BNK & reachable_BN[..., None]
            surprise_BN = logits_BNK.logsumexp(-1) - logits_BNK.masked_fill(wrong_BNK, -torch.inf).logsumexp(-1)
            loss = loss + 4 * _mean(surprise_BN, known_BN & model.moves.moves_N & reachable_BN)
        if prediction.class_logits:
            groups = zip(prediction.class_logits, model.classes.split(values_BNF), strict=True)
            surprise = torch.cat([_cross_entropy(logits, classes) for logits, classes in groups], -1)
            loss = loss + 12 * _mean(surprise, known_BN[..., None] & model.dynamic_NF[:, model.classes.columns])
        undecided_BN = ((state.status_BN < TERMINATED) | model.spec.rejoins) & valid_B1
        loss = loss + 2 * _mean(_cross_entropy(prediction.status_logits_BND, status_BN), undecided_BN)

        reward_error_BP = (prediction.reward_BP - windows.rewards_BTP[:, step]) / model.reward_scale
        # Squared error keeps rare rewards at their expected value.
        return loss + _mean(reward_error_BP.square(), state.alive_BN[:, : model.participants] & valid_B1)

    def _continuous_loss(self, prediction: Prediction, values_BNF: Tensor, known_BN: Tensor) -> Tensor:
        model = self.model
        mask_BNC = known_BN[..., None] & model.regressed_NC
        target_BNC = values_BNF[..., model.encoder.continuous] / model.change_scale

        def misfit(predicted: Tensor) -> Tensor:
            scaled = predicted / model.change_scale
            return model.misfit(scaled, target_BNC.expand_as(scaled))

        loss = model.state_weight * _mean(misfit(prediction.continuous_BNC), mask_BNC)
        if prediction.opinions and (log_error_BNC := prediction.log_error_BNC) is not None:
            loss = loss + _mean(misfit(prediction.opinions.continuous_MBNC).mean(0), mask_BNC)
            error_BNC = (prediction.continuous_BNC.detach() / model.change_scale - target_BNC).abs()
            # Laplace likelihood, weighted by the estimate so that large errors keep their share of the gradient.
            surprise_BNC = (error_BNC * (-log_error_BNC).exp() + log_error_BNC) * (0.5 * log_error_BNC.detach()).exp()
            estimate = 0.1 * _mean(surprise_BNC, mask_BNC)
            loss = loss + estimate - estimate.detach()  # it can be negative, so it adds only its gradient
        return loss


def known(before: Tensor, after: Tensor) -> Tensor:
    """From an entity's status on both sides of a step: whether its values after it were recorded."""
    return (after == ALIVE) | ((before == ALIVE) & (after != ABSENT))


def _cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.logsumexp(-1) - logits.gather(-1, classes[..., None])[..., 0]


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
