"""These tests tell from recorded play whether a world has hidden state, and how far back the evidence of it lies.

An outcome is one number that a step decides: the change in a continuous column, a class, a reward or a termination.
R counts steps, Y outcomes, and D the features of a state with its action.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from world_model.data.episode import Episode
from world_model.data.state import TERMINATED
from world_model.data.timeline import Timeline, batches
from world_model.networks.loss import known
from world_model.networks.model import SimulationModel
from world_model.settings import LONGEST_MEMORY

MOST_FEATURES = 256  # of a step. A larger world isn't searched.
_UNEXPLAINED = 0.15  # An outcome is suspect if the model misses this share of its variance on unseen play.
_MOST_STEPS, _MOST_SUSPECTS, _MOST_FACTORS = 4096, 8, 48
_MOST_BUMPS = 128
_RUN = 8  # steps
_LEAST_EFFECT = 0.05  # a squared correlation, over the steps that the model gets wrong


@dataclass(frozen=True)
class Evidence:
    """Some outcomes that a model misses depend on what happened up to `delay` steps before."""

    delay: int
    outcomes: list[int]

    @property
    def window(self) -> int:
        """A memory reaches somewhat further, as the rarest delays are the last to be seen."""
        return min(LONGEST_MEMORY, math.ceil(1.25 * self.delay) + 2)


def unexplained(model: SimulationModel, training: Sequence[Episode], held_out: Sequence[Episode]) -> Tensor:
    """[Y]: the squared error of each outcome on held-out play, as a share of its variance in training."""
    seen, unseen = (Timeline(model.spec, episodes) for episodes in (training, held_out))
    variance_Y = _outcomes(model, seen, seen.spread(_MOST_STEPS))[0].var(0, correction=0)
    real_RY, predicted_RY = _outcomes(model, unseen, unseen.spread(_MOST_STEPS))
    return (real_RY - predicted_RY).square().mean(0) / variance_Y.masked_fill(variance_Y < 1e-8, math.inf)


@torch.no_grad()
def search(model: SimulationModel, training: Sequence[Episode], held_out: Sequence[Episode]) -> Evidence | None:
    """Looks for something in the past that goes with an outcome which the model misses. It trains nothing.

    In a fully observed world the past says nothing about a step that its state and action don't. So the outcomes and
    the past are both regressed on the present, and what is left of them is tested for correlation.
    """
    encode, spec = model.features, model.spec
    if len(spec.entities) * encode.present_width > MOST_FEATURES:
        return None
    missed_Y = unexplained(model, training, held_out)
    paid_or_ended_Y = torch.arange(len(missed_Y)) < 2 * model.participants  # Noisy columns mustn't crowd these out.
    order = (missed_Y.clamp(max=1) + paid_or_ended_Y).argsort(descending=True, stable=True)
    if not (suspects := order[missed_Y[order] > _UNEXPLAINED][:_MOST_SUSPECTS].tolist()):
        return None

    timeline = Timeline(spec, [*training, *held_out])
    rows_R = timeline.spread(_MOST_STEPS)

    def before(delay: int) -> tuple[Tensor, Tensor]:
        """The features of the states and of the actions, so many steps before each row."""
        earlier_R = rows_R - timeline.step[rows_R].clamp(max=delay)
        states_RND, actions_RND = (
            encode.columns(timeline.values[earlier_R]),
            encode.actions(timeline.actions[earlier_R]),
        )
        return (states_RND * encode.has_ND).flatten(1), actions_RND.flatten(1)

    state_RD, action_RD = (_standardised(part) for part in before(0))
    factors_RK = _factors(state_RD, action_RD)
    known_RD = torch.cat([factors_RK, state_RD, _bumps(state_RD), *(before(1) if spec.history else ())], 1)
    basis_RD = _basis(known_RD)

    def left_of(values_RD: Tensor) -> Tensor:
        return values_RD - basis_RD @ (basis_RD.T @ values_RD)

    real_RY = _outcomes(model, timeline, rows_R)[0][:, suspects]
    left_RY, free_rows = left_of(real_RY), len(rows_R) - basis_RD.shape[1]
    # What the regression explains was missed for want of training, and not for want of the past.
    still_missed_Y = left_RY.square().sum(0) > _UNEXPLAINED * free_rows * real_RY.var(0)
    weights_RW = (left_RY[:, :, None] * factors_RK[:, None]).flatten(1)
    delays, scores, total_RD = range(1 + bool(spec.history), LONGEST_MEMORY + 1), [], torch.zeros(())
    for delay in delays[: int(timeline.step.max())]:
        past_RD = left_of(torch.cat(before(delay), 1))
        total_RD = total_RD + past_RD  # The sum shows a cue whose delay varies.
        both_RD = torch.cat([past_RD, total_RD], 1)
        z_DW = _z_scores(both_RD, weights_RW)
        scores.append(z_DW.abs().view(len(z_DW), len(suspects), -1).amax((0, 2)))
    score_HY = torch.stack(scores)

    best_Y, by_chance = score_HY.amax(0), math.sqrt(2 * math.log(len(scores) * z_DW.numel()))
    samples_Y = left_RY.square().sum(0).square() / left_RY.pow(4).sum(0).clamp(min=1e-12)
    found_Y = still_missed_Y & (best_Y > by_chance) & (best_Y.square() > _LEAST_EFFECT * samples_Y)
    if not found_Y.any():
        return None
    nearest_Y = (score_HY >= 0.9 * best_Y).byte().argmax(0)
    return Evidence(delays[int(nearest_Y[found_Y].max())], torch.tensor(suspects)[found_Y].tolist())


@torch.no_grad()
def _outcomes(model: SimulationModel, timeline: Timeline, rows_R: Tensor) -> tuple[Tensor, Tensor]:
    """[R, Y] each: the real outcomes, and those that the model expects. Rewards and terminations come first."""
    real, predicted, seats = [], [], model.participants
    for rows_B in batches(rows_R, len(model.spec.entities)):
        steps = timeline.windows(rows_B, 1)
        state, after_BNF, status_BN = steps.start, steps.values_BTNF[:, 0], steps.status_BTN[:, 0]
        prediction = model(state, steps.actions_BTPA[:, 0])
        acted_BP = state.alive_BN[:, :seats]
        known_BN1 = (known(state.status_BN, status_BN) & state.alive_BN & steps.observed(0))[..., None]
        now_BNC, after_BNC = (values[..., model.encoder.continuous] for values in (state.values_BNF, after_BNF))
        ending_BP = prediction.status_logits_BND[:, :seats].softmax(-1)[..., TERMINATED]
        ended_BP = status_BN[:, :seats] == TERMINATED
        reward_BP = torch.where(ended_BP, prediction.final_reward_BP, prediction.reward_BP)
        parts = [  # Each has what happened, what was expected, and a weight.
            (steps.rewards_BTP[:, 0], reward_BP, acted_BP / model.reward_scale),
            (ended_BP.float(), ending_BP, acted_BP),
            (
                model.numbers.nearest(after_BNC, now_BNC) - now_BNC,
                prediction.continuous_BNC - now_BNC,
                known_BN1 * model.regressed_NC / model.change_scale,
            ),
        ]
        dynamic = model.classes.split(model.dynamic_NF)
        for logits, classes, dynamic_NK in zip(
            prediction.class_logits, model.classes.split(after_BNF), dynamic, strict=True
        ):
            parts.append((one_hot(classes, logits.shape[-1]), logits.softmax(-1), (known_BN1 * dynamic_NK)[..., None]))
        real.append(torch.cat([(happened * weight).flatten(1) for happened, _, weight in parts], 1))
        predicted.append(torch.cat([(expected * weight).flatten(1) for _, expected, weight in parts], 1))
    return torch.cat(real), torch.cat(predicted)


def _z_scores(past_RD: Tensor, weights_RW: Tensor) -> Tensor:
    """[D, W]: each correlation in standard errors. Neighbouring steps err alike, so a run is one sample."""
    past_BLD, weights_BLW = (
        pad(part, (0, 0, 0, -len(part) % _RUN)).unflatten(0, (-1, _RUN)) for part in (past_RD, weights_RW)
    )
    sums_BDW = past_BLD.mT @ weights_BLW
    return sums_BDW.sum(0) / (sums_BDW.square().sum(0) + 1e-3).sqrt()


def _bumps(state_RD: Tensor) -> Tensor:
    """Returns how near each state is to some others. A sum of these stands for any smooth function of the present."""
    count = min(_MOST_BUMPS, len(state_RD) // 8)
    if not count:
        return state_RD[:, :0]
    distances_RC = torch.cdist(state_RD, state_RD[torch.linspace(0, len(state_RD) - 1, count).long()]).square()
    return (-distances_RC / distances_RC.mean().clamp(min=1e-6)).exp()


def _standardised(values_RD: Tensor) -> Tensor:
    """It leaves out the columns that never vary."""
    values_RD = values_RD[:, values_RD.std(0, correction=0) > 1e-6]
    return (values_RD - values_RD.mean(0)) / values_RD.std(0, correction=0)


def _factors(state_RD: Tensor, action_RD: Tensor) -> Tensor:
    """What the past may be multiplied by before it matters: 1, the action and, in a small world, the state too."""
    with_state_RD, with_action_RD = (pad(part, (1, 0), value=1.0) for part in (state_RD, action_RD))
    if with_state_RD.shape[1] * with_action_RD.shape[1] > _MOST_FACTORS:
        return with_action_RD
    return (with_state_RD[:, :, None] * with_action_RD[:, None]).flatten(1)


def _basis(values_RD: Tensor) -> Tensor:
    """Returns orthonormal columns that span these."""
    basis_RD, sizes_D, _ = torch.linalg.svd(values_RD, full_matrices=False)
    return basis_RD[:, sizes_D > 1e-4 * sizes_D[0]]
