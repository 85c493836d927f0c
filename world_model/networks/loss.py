"""The multi-step training loss."""

import torch
from torch import Tensor, nn

from world_model.data.state import ABSENT, ALIVE, TERMINATED, State
from world_model.data.timeline import Windows
from world_model.networks.encoding import masked_mean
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
            predicted_BNC = model.numbers.wrapped(prediction.continuous_BNC)
            goes_on_BNC = goes_on_BNC & ~model.numbers.whole_C
            values_BNF[..., model.encoder.continuous] = torch.where(goes_on_BNC, predicted_BNC, real_BNC)
            state = state.advance(actions_BPA, values_BNF, status_BN)
        return torch.stack(losses).mean()

    def _step_loss(self, prediction: Prediction, state: State, windows: Windows, step: int) -> Tensor:
        model = self.model
        values_BNF, status_BN = windows.values_BTNF[:, step], windows.status_BTN[:, step]
        valid_B1 = windows.valid_BT[:, step, None]
        known_BN = known(state.status_BN, status_BN) & valid_B1 & windows.observed(step)
        ended_BN = status_BN == TERMINATED
        loss = self._continuous_loss(prediction, state, values_BNF, known_BN, ended_BN) if model.regresses else 0.0
        if prediction.opinions and len(model.discrete_columns):
            misfit_MBND = (
                prediction.opinions.changes_MBND - model.discrete_changes(state.values_BNF, values_BNF)
            ).square()
            lasts_BN1 = (known_BN & state.alive_BN)[..., None]
            loss = loss + masked_mean(misfit_MBND.mean(0), lasts_BN1 & model.dynamic_NF[:, model.discrete_columns])
        if model.moves and prediction.move_logits_BND is not None:
            cells_BNKD = model.moves.cells(model.placed(state)[..., model.position], state.values_BNF)
            right_BNK = (cells_BNKD == values_BNF[:, :, None, model.spec.position_columns]).all(-1)
            logits_BNK, reachable_BN = prediction.move_logits_BND, right_BNK.any(-1)
            wrong_BNK = ~right_BNK & reachable_BN[..., None]
            surprise_BN = logits_BNK.logsumexp(-1) - logits_BNK.masked_fill(wrong_BNK, -torch.inf).logsumexp(-1)
            loss = loss + 4 * masked_mean(surprise_BN, known_BN & model.moves.moves_N & reachable_BN)
        if prediction.class_logits:
            groups = zip(prediction.class_logits, model.classes.split(values_BNF), strict=True)
            surprise = torch.cat([_cross_entropy(logits, classes) for logits, classes in groups], -1)
            loss = loss + 12 * masked_mean(surprise, known_BN[..., None] & model.dynamic_NF[:, model.classes.columns])
        undecided_BN = ((state.status_BN < TERMINATED) | model.spec.rejoins) & valid_B1
        undecided_BN = undecided_BN & (state.step_B + 1 != model.spec.final_step)[:, None]
        for logits in (prediction.status_logits_BND, prediction.spare_status_logits_BND):
            if logits is not None:
                loss = loss + 2 * masked_mean(_cross_entropy(logits, status_BN), undecided_BN)

        acted_BP, ended_BP = state.alive_BN[:, : model.participants] & valid_B1, ended_BN[:, : model.participants]
        return loss + model.rewards.loss(
            prediction.reward_outputs_BPD, windows.rewards_BTP[:, step], ended_BP, acted_BP
        )

    def _continuous_loss(
        self, prediction: Prediction, state: State, values_BNF: Tensor, known_BN: Tensor, ended_BN: Tensor
    ) -> Tensor:
        model = self.model
        mask_BNC = known_BN[..., None] & model.regressed_NC & ~(ended_BN[..., None] & (model.ends_apart_C > 0))
        real_BNC, now_BNC = (part[..., model.encoder.continuous] for part in (values_BNF, state.values_BNF))
        target_BNC = model.numbers.nearest(real_BNC, now_BNC.detach()) / model.change_scale

        def misfit(predicted: Tensor) -> Tensor:
            scaled = predicted / model.change_scale
            return model.misfit(scaled, target_BNC.expand_as(scaled))

        loss = model.state_weight * masked_mean(misfit(prediction.continuous_BNC), mask_BNC)
        if prediction.opinions and (log_error_BNC := prediction.log_error_BNC) is not None:
            loss = loss + masked_mean(misfit(prediction.opinions.continuous_MBNC).mean(0), mask_BNC)
            error_BNC = (prediction.continuous_BNC.detach() / model.change_scale - target_BNC).abs()
            # Laplace likelihood, weighted by the estimate so that large errors keep their share of the gradient.
            surprise_BNC = (error_BNC * (-log_error_BNC).exp() + log_error_BNC) * (0.5 * log_error_BNC.detach()).exp()
            estimate = 0.1 * masked_mean(surprise_BNC, mask_BNC)
            loss = loss + estimate - estimate.detach()  # it can be negative, so it adds only its gradient
        return loss


def known(before: Tensor, after: Tensor) -> Tensor:
    """From an entity's status on both sides of a step: whether its values after it were recorded."""
    return (after == ALIVE) | ((before == ALIVE) & (after != ABSENT))


def _cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.logsumexp(-1) - logits.gather(-1, classes[..., None])[..., 0]
