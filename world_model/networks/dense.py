"""The dense simulation model, for worlds that are one vector: a robot, a vehicle, a process."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish, huber_loss, smooth_l1_loss

from world_model.data.properties import Column
from world_model.data.spec import WorldSpec
from world_model.data.state import ALIVE, TERMINATED, State
from world_model.data.timeline import Windows
from world_model.errors import SpecError
from world_model.networks.categorical import CategoricalHeads
from world_model.networks.encoding import MAX_RESCALING, ColumnEncoder, columns_at, constant, indices
from world_model.networks.features import CLOCK_BUMPS, clock_features
from world_model.networks.memory import NUMBER, ModelMemory
from world_model.networks.model import MEMBER_WIDTH, MEMBERS, STAYS, Opinions, Prediction, SimulationModel
from world_model.networks.perceptron import normalised_layers, zero_linear
from world_model.networks.row_endings import RowEndings, table_shape

# How far imagination may go beyond the range that was seen, in standard deviations.
_STATE_MARGIN, _REWARD_MARGIN = 1.0, 0.2
_RESIDUALS = 2048


def suits(spec: WorldSpec) -> bool:
    """Whether the dense model is the better one: there is no geometry, and one agent or only continuous actions."""
    continuous = not any(column.classes for role in spec.roles for column in role.actions.columns)
    return not spec.position and (len(spec.participants) == 1 or continuous)


class DenseInputs(nn.Module):
    """The state, the joint action and the recent past, as one row of numbers."""

    def __init__(self, spec: WorldSpec, history: int) -> None:
        super().__init__()
        self.history, self.clock, self.several = history, spec.clock, len(spec.entities) > 1
        has_NF = spec.column_mask()
        values = [column if has else None for has_F in has_NF for column, has in zip(spec.columns, has_F, strict=True)]
        actions = [
            column
            for own in (spec.role_of[entity.name].actions.columns for entity in spec.participants)
            for column in (*own, *[None] * (spec.action_width - len(own)))
        ]
        changes = [column and NUMBER for column in values]
        flags = [Column("", "", 2, 0, 1)] * (bool(history) + self.several * len(spec.entities))
        bumps = [NUMBER] * (CLOCK_BUMPS * bool(spec.clock))
        columns = [*values, *actions, *changes * history, *actions * history, *flags, *bumps]
        self.padded = None in columns
        self.used = constant(indices([index for index, column in enumerate(columns) if column]))
        self.encoder = ColumnEncoder([column for column in columns if column])

    def forward(self, state: State, actions_BPA: Tensor) -> Tensor:
        parts = [state.values_BNF.flatten(1), actions_BPA.flatten(1)]
        if self.history:
            state = state.with_history(self.history)
            changes_BHNF = state.values_BNF[:, None] - state.past_values_BHNF
            parts += [changes_BHNF.flatten(1), state.past_actions_BHPA.flatten(1), (state.step_B[:, None] > 0).float()]
        if self.several:
            parts.append(state.alive_BN.float())
        if self.clock:
            parts.append(clock_features(state.step_B, self.clock))
        row_BD = torch.cat(parts, -1)
        return columns_at(row_BD, self.used) if self.padded else row_BD


class DenseModel(SimulationModel):
    """One perceptron over the whole state and the joint action.

    It is cheap enough to differentiate through, and its scales and bounds follow the data as the agents reach new
    states.
    """

    state_weight = 4.0

    def _build_network(self) -> None:
        spec, width = self.spec, self.size.width
        if spec.grid:
            raise SpecError("model.architecture=dense can't model a world on a grid. Set it to entities.")
        count, continuous = len(spec.entities), len(self.encoder.continuous)
        self.inputs = DenseInputs(spec, self.features.history)
        self.memory = ModelMemory(spec, joint=True) if (self.size.memory or 0) > 1 else None
        inputs = self.inputs.encoder.width + (self.memory.width if self.memory else 0)
        self.trunk = nn.Sequential(*normalised_layers([inputs, *[width] * (1 + self.size.layers)]))
        self.splits = [count * continuous, count * 4, self.participants]  # changes, statuses and rewards
        self.output = zero_linear(width, sum(self.splits))
        shape = table_shape(spec)
        self.row_endings = RowEndings(shape, self.features.actions.width) if shape else None
        self.classes, self.moves = CategoricalHeads(spec, width), None
        self.discrete_columns = constant(self.classes.columns)
        self.by_entity = nn.Linear(width, count * width) if count > 1 and len(self.classes.columns) else None
        self.error = nn.Sequential(*[nn.Linear(width, count * continuous)] if self.regresses else ())
        self.members_in = nn.Linear(inputs, MEMBERS * MEMBER_WIDTH)
        opinions = count * max(1, continuous + len(self.discrete_columns))
        self.members_out = nn.Parameter(torch.randn(MEMBERS, MEMBER_WIDTH, opinions) * 0.1)
        self.kind_P = constant(indices(spec.kind_indices[: self.participants]))
        self.stays_D = constant(STAYS * (torch.arange(4) == ALIVE))
        # The least and the greatest of all that was ever seen.
        self.seen_rewards_2: Tensor = nn.Buffer(torch.tensor([math.inf, -math.inf]))
        self.seen_2NC: Tensor = nn.Buffer(self.seen_rewards_2[:, None, None].repeat(1, count, continuous))
        self.residuals_KNC: Tensor = nn.Buffer(torch.zeros(_RESIDUALS, count, continuous))

    def forward(
        self, state: State, actions_BPA: Tensor, *, opinions: bool = False, nearest: Sequence[Tensor] = ()
    ) -> Prediction:
        inputs_BD = self._encoded(state, actions_BPA)
        hidden_BD, now_BNC = self.trunk(inputs_BD), self.placed(state)
        change_BNC, status_BND, reward_BP = self._heads(self._outputs(hidden_BD, state, actions_BPA))
        hidden_BND = hidden_BD[:, None]
        if self.by_entity:
            hidden_BND = hardswish(self.by_entity(hidden_BD)).unflatten(1, (now_BNC.shape[1], -1))
        return Prediction(
            continuous_BNC=now_BNC + change_BNC,
            class_logits=self.classes(hidden_BND, state.values_BNF),
            move_logits_BND=None,
            status_logits_BND=status_BND + STAYS * nn.functional.one_hot(state.status_BN, 4),
            reward_BP=reward_BP,
            log_error_BNC=self._log_error(hidden_BD) if self.regresses else None,
            opinions=self._opinions(inputs_BD, now_BNC) if opinions else None,
        )

    def changes(self, state: State, actions_BPA: Tensor) -> tuple[Tensor, Tensor]:
        """[B, N, C] and [B, D]: how the continuous columns change, and the outputs that `outcomes` takes.

        This is the part of `forward` that an unroll needs on each step.
        """
        hidden_BD = self.trunk(self._encoded(state, actions_BPA))
        outputs_BD = self._outputs(hidden_BD, state, actions_BPA)
        return self._scaled(outputs_BD[:, : self.splits[0]]), outputs_BD

    @torch.no_grad()
    def keep_residuals(self, steps: Windows, generator: torch.Generator) -> None:
        """Keeps a sample of what the model misses on these steps, for an unroll to draw from."""
        rows = torch.randint(len(steps.start), (_RESIDUALS,), generator=generator)
        missed_BNC = (
            steps.values_BTNF[rows, 0][..., self.encoder.continuous]
            - self(steps.start[rows], steps.actions_BTPA[rows, 0]).continuous_BNC
        )
        self.residuals_KNC = missed_BNC * self.regressed_NC

    def outcomes(self, outputs_BD: Tensor) -> tuple[Tensor, Tensor]:
        """[B] each: the mean reward of participants that are all alive, and the mean chance that one terminates."""
        _, status_BND, reward_BP = self._heads(outputs_BD)
        odds_BPD = (status_BND[:, : self.participants] + self.stays_D)[..., ALIVE:].softmax(-1)
        return self.bounded_reward(reward_BP).mean(-1), odds_BPD[..., TERMINATED - ALIVE].mean(-1)

    @staticmethod
    def misfit(predicted: Tensor, real: Tensor) -> Tensor:
        """A linear part makes the model precise, and a squared part makes it heed rare, large changes.

        Without the second it takes contacts for outliers, and gives the agents no gradient toward making one.
        """
        precise = smooth_l1_loss(predicted, real, reduction="none", beta=0.1)
        return precise + 0.75 * huber_loss(predicted, real, reduction="none", delta=3.0)

    def state_bounds(self) -> tuple[Tensor, Tensor]:
        (low_C, high_C), (least_NC, most_NC) = super().state_bounds(), self.seen_2NC
        seen_NC, margin_C = least_NC <= most_NC, _STATE_MARGIN * self.encoder.std
        return (
            torch.where(seen_NC, low_C.maximum(least_NC - margin_C), low_C),
            torch.where(seen_NC, high_C.minimum(most_NC + margin_C), high_C),
        )

    def bounded_reward(self, reward_BP: Tensor) -> Tensor:
        least, most = self.seen_rewards_2
        margin = _REWARD_MARGIN * self.reward_scale.minimum(most - least)
        return reward_BP.clamp(least - margin, most + margin)

    @torch.no_grad()
    def follow(self, steps: Windows, change_scale: Tensor, reward_mean: Tensor, reward_scale: Tensor) -> None:
        """Finishes a calibration on `steps`, after which the network predicts what it did with the old scales given."""
        rows_BD = self.inputs(steps.start, steps.actions_BTPA[:, 0])
        self.inputs.encoder.refit(rows_BD, torch.ones_like(rows_BD, dtype=torch.bool), [self.trunk[0], self.members_in])
        self.output_scale = self.change_scale.clone()
        if self.seen_rewards_2.isfinite().all():  # a new network has nothing to keep
            changes, statuses, rewards = self.splits
            ratios = [(change_scale / self.change_scale).repeat(len(self.spec.entities)), torch.ones(statuses)]
            ratio_D = torch.cat([*ratios, (reward_scale / self.reward_scale).expand(rewards)]).clamp(max=MAX_RESCALING)
            self.output.weight *= ratio_D[:, None]
            self.output.bias.mul_(ratio_D)
            self.output.bias[changes + statuses :] += (reward_mean - self.reward_mean)[self.kind_P] / self.reward_scale

        alive_BN = steps.start.alive_BN
        states_BNC = torch.cat([steps.start.values_BNF, steps.values_BTNF[:, 0]])[..., self.encoder.continuous]
        _widen(self.seen_2NC, states_BNC, alive_BN.repeat(2, 1)[..., None])
        _widen(self.seen_rewards_2, steps.rewards_BTP[:, 0].flatten(), alive_BN[:, : self.participants].flatten())

    def _encoded(self, state: State, actions_BPA: Tensor) -> Tensor:
        inputs_BD = self.inputs.encoder(self.inputs(state, actions_BPA))
        return torch.cat([inputs_BD, self.memory(state)[:, 0]], -1) if self.memory else inputs_BD

    def _outputs(self, hidden_BD: Tensor, state: State, actions_BPA: Tensor) -> Tensor:
        outputs_BD = self.output(hidden_BD)
        if not self.row_endings:
            return outputs_BD
        ending_B = self.row_endings(state.values_BNF[:, 0], self.features.actions(actions_BPA)[:, 0], self.encoder)
        before, after = outputs_BD[:, : self.splits[0] + ALIVE], outputs_BD[:, self.splits[0] + TERMINATED + 1 :]
        return torch.cat([before, torch.stack([torch.zeros_like(ending_B), ending_B], 1), after], 1)

    def _heads(self, outputs_BD: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        change_BD, status_BD, reward_BP = outputs_BD.split(self.splits, -1)
        reward_BP = reward_BP * self.reward_scale + self.reward_mean[self.kind_P]
        return self._scaled(change_BD), status_BD.unflatten(1, (-1, 4)), reward_BP

    def _scaled(self, change_BD: Tensor) -> Tensor:
        return change_BD.view(len(change_BD), *self.regressed_NC.shape) * (self.change_scale * self.regressed_NC)

    def _log_error(self, hidden_BD: Tensor) -> Tensor:
        return self.error(hidden_BD.detach()).unflatten(1, self.regressed_NC.shape).clamp(-8, 5)

    def _opinions(self, inputs_BND: Tensor, planned_BNC: Tensor) -> Opinions:
        """Here the inputs are one row for each world, and the plan is that nothing changes."""
        hidden_MBD = hardswish(self.members_in(inputs_BND.detach())).unflatten(-1, (MEMBERS, -1)).transpose(0, 1)
        outputs_MBND = (hidden_MBD @ self.members_out).unflatten(-1, (len(self.spec.entities), -1))
        return self._as_opinions(outputs_MBND, planned_BNC)


def _widen(range_2: Tensor, values: Tensor, known: Tensor) -> None:
    """Widens a least and a greatest value to take in the `values` that are `known`."""
    range_2[0] = range_2[0].minimum(values.masked_fill(~known, math.inf).amin(0))
    range_2[1] = range_2[1].maximum(values.masked_fill(~known, -math.inf).amax(0))
