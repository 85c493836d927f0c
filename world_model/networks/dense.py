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
from world_model.networks import rewards
from world_model.networks.categorical import CategoricalHeads
from world_model.networks.encoding import MAX_RESCALING, ColumnEncoder, columns_at, constant, indices
from world_model.networks.features import CLOCK_BUMPS, clock_features
from world_model.networks.memory import NUMBER, ModelMemory
from world_model.networks.model import MEMBER_WIDTH, MEMBERS, STAYS, Opinions, Prediction, SimulationModel
from world_model.networks.perceptron import normalised_layers, zero_linear
from world_model.networks.row_endings import RowEndings, table_shape

_STATE_MARGIN = 1.0  # how far imagination may go beyond the range that was seen, in standard deviations
_REWARD_MARGIN = 0.2  # the same for the rewards that value gradients climb, which would otherwise stop at the best one
_NEGLIGIBLE_ODDS = 1e-3  # The world server never draws an ending that is less likely than this.
_RESIDUALS = 2048
_CERTAIN = 50.0  # as a logit
_EARLIER_EVIDENCE = 0.7  # the weight that it keeps, each time that heads are weighed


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
    middle_starts = 16_384  # Value gradients take only a few steps from each start, so they need more of them.

    def _build_network(self) -> None:
        spec, width = self.spec, self.size.width
        if spec.grid:
            raise SpecError("model.architecture=dense can't model a world on a grid. Set it to entities.")
        count, continuous = len(spec.entities), len(self.encoder.continuous)
        self.inputs = DenseInputs(spec, self.features.history)
        self.memory = ModelMemory(spec, joint=True) if (self.size.memory or 0) > 1 else None
        inputs = self.inputs.encoder.width + (self.memory.width if self.memory else 0)
        inputs += count * self.comparisons.width if self.comparisons else 0
        self.trunk = nn.Sequential(*normalised_layers([inputs, *[width] * (1 + self.size.layers)]))
        self.splits = [count * continuous, count * 4, self.participants]  # changes, statuses and ordinary rewards
        self.output = zero_linear(width, sum(self.splits))
        self.other_rewards = zero_linear(width, self.participants * (rewards.OUTPUTS - 1))
        shape = table_shape(spec)
        self.row_endings = RowEndings(shape, self.features.actions.width) if shape else None
        # The rows are used while this is positive: the nats by which they predicted unseen endings better.
        self.row_advantage: Tensor = nn.Buffer(torch.zeros(()))
        self.classes, self.moves = CategoricalHeads(spec, width), None
        self.discrete_columns = constant(self.classes.columns)
        self.by_entity = nn.Linear(width, count * width) if count > 1 and len(self.classes.columns) else None
        self.error = nn.Sequential(*[nn.Linear(width, count * continuous)] if self.regresses else ())
        self.members_in = nn.Linear(inputs, MEMBERS * MEMBER_WIDTH)
        opinions = count * max(1, continuous + len(self.discrete_columns))
        self.members_out = nn.Parameter(torch.randn(MEMBERS, MEMBER_WIDTH, opinions) * 0.1)
        self.ends_D = constant((torch.arange(4) == TERMINATED).float())
        self.stays_D = constant(STAYS * (torch.arange(4) == ALIVE))
        # The least and the greatest of all that was ever seen.
        self.seen_2NC: Tensor = nn.Buffer(
            torch.tensor([math.inf, -math.inf])[:, None, None].repeat(1, count, continuous)
        )
        self.residuals_KNC: Tensor = nn.Buffer(torch.zeros(_RESIDUALS, count, continuous))

    @property
    def rows_per_state(self) -> int:
        return 1

    def forward(
        self, state: State, actions_BPA: Tensor, *, opinions: bool = False, nearest: Sequence[Tensor] = ()
    ) -> Prediction:
        inputs_BD = self._encoded(state, actions_BPA)
        hidden_BD, now_BNC = self.trunk(inputs_BD), self.placed(state)
        change_BD, status_BD, ordinary_BP = self.output(hidden_BD).split(self.splits, -1)
        status_BND, spare_BND = self._statuses(status_BD, state, actions_BPA)
        stays_BND, outputs_BPD = (
            STAYS * nn.functional.one_hot(state.status_BN, 4),
            self._rewards(ordinary_BP, hidden_BD),
        )
        paid, hidden_BND = self.rewards(outputs_BPD), hidden_BD[:, None]
        if self.by_entity:
            hidden_BND = hardswish(self.by_entity(hidden_BD)).unflatten(1, (now_BNC.shape[1], -1))
        return Prediction(
            continuous_BNC=now_BNC + self._scaled(change_BD),
            class_logits=self.classes(hidden_BND, state.values_BNF),
            move_logits_BND=None,
            status_logits_BND=status_BND + stays_BND,
            reward_BP=paid.going_on_BP,
            final_reward_BP=paid.ending_BP,
            reward_outputs_BPD=outputs_BPD,
            log_error_BNC=self._log_error(hidden_BD) if self.regresses else None,
            opinions=self._opinions(inputs_BD, now_BNC) if opinions else None,
            spare_status_logits_BND=None if spare_BND is None else spare_BND + stays_BND,
        )

    def changes(self, state: State, actions_BPA: Tensor) -> tuple[Tensor, Tensor]:
        """[B, N, C] and [B, D]: how the continuous columns change, and the outputs that `outcomes` takes.

        This is the part of `forward` that an unroll needs on each step.
        """
        hidden_BD = self.trunk(self._encoded(state, actions_BPA))
        change_BD, status_BD, ordinary_BP = self.output(hidden_BD).split(self.splits, -1)
        status_BND = self._statuses(status_BD, state, actions_BPA)[0]
        if self.spec.final_step:  # The network doesn't learn an ending that comes by the clock.
            over_B11 = (state.step_B + 1 >= self.spec.final_step)[:, None, None]
            status_BND = status_BND + _CERTAIN * over_B11 * self.ends_D
        status_BD = status_BND.flatten(1)
        return self._scaled(change_BD), torch.cat([status_BD, ordinary_BP, self.other_rewards(hidden_BD)], -1)

    def outcomes(self, outputs_BD: Tensor) -> tuple[Tensor, Tensor]:
        """[B] each: the expected reward of participants that are all alive, and the chance that one terminates.

        Both are means over the participants.
        """
        status_BD, ordinary_BP, others_BD = outputs_BD.tensor_split([self.splits[1], sum(self.splits[1:])], -1)
        status_BPD = status_BD.unflatten(1, (-1, 4))[:, : self.participants] + self.stays_D
        ending_BP = (status_BPD[..., ALIVE:].softmax(-1)[..., TERMINATED - ALIVE] - _NEGLIGIBLE_ODDS).relu()
        outputs_BPD = torch.cat([ordinary_BP[..., None], others_BD.unflatten(1, (self.participants, -1))], -1)
        paid = self.rewards(outputs_BPD, _REWARD_MARGIN)
        return torch.lerp(paid.going_on_BP, paid.ending_BP, ending_BP).mean(-1), ending_BP.mean(-1)

    @torch.no_grad()
    def take_stock(self, latest: Windows, generator: torch.Generator) -> None:
        """Keeps a sample of what the model misses on these steps, for an unroll to draw from."""
        rows = torch.randint(len(latest.start), (_RESIDUALS,), generator=generator)
        predicted_BNC = self(latest.start[rows], latest.actions_BTPA[rows, 0]).continuous_BNC
        real_BNC = self.numbers.nearest(latest.values_BTNF[rows, 0][..., self.encoder.continuous], predicted_BNC)
        goes_on_BN = (latest.status_BTN[rows, 0] != TERMINATED) & latest.observed(0)[rows]
        self.residuals_KNC = (real_BNC - predicted_BNC) * self.regressed_NC * goes_on_BN[..., None]

    @torch.no_grad()
    def weigh_heads(self, unseen: Windows) -> None:
        if not self.row_endings:
            return
        prediction = self(unseen.start, unseen.actions_BTPA[:, 0])
        ended_B = (unseen.status_BTN[:, 0, 0] == TERMINATED).long()
        used, spare = (
            nn.functional.cross_entropy(logits[:, 0, ALIVE : TERMINATED + 1], ended_B, reduction="sum")
            for logits in (prediction.status_logits_BND, prediction.spare_status_logits_BND)
        )
        self.row_advantage = _EARLIER_EVIDENCE * self.row_advantage + torch.where(
            self.row_advantage > 0, spare - used, used - spare
        )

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

    @torch.no_grad()
    def follow(self, steps: Windows, change_BNC: Tensor, lasts_BN: Tensor, change_scale_C: Tensor) -> None:
        """Takes the new scales, and adjusts the weights so that the network predicts the same changes as before."""
        self._fit_encoder(steps.start)
        rows_BD = self.inputs(steps.start, steps.actions_BTPA[:, 0])
        self.inputs.encoder.refit(rows_BD, torch.ones_like(rows_BD, dtype=torch.bool), [self.trunk[0], self.members_in])
        ratio_D = (self.change_scale / change_scale_C).clamp(max=MAX_RESCALING).repeat(len(self.spec.entities))
        self.output.weight[: len(ratio_D)] *= ratio_D[:, None]
        self.output.bias[: len(ratio_D)] *= ratio_D
        self.change_scale, self.output_scale = change_scale_C, change_scale_C.clone()

        states_BNC = torch.cat([steps.start.values_BNF, steps.values_BTNF[:, 0]])[..., self.encoder.continuous]
        seen_BN1 = torch.cat([steps.start.alive_BN, lasts_BN])[..., None]
        self.seen_2NC[0] = self.seen_2NC[0].minimum(states_BNC.masked_fill(~seen_BN1, math.inf).amin(0))
        self.seen_2NC[1] = self.seen_2NC[1].maximum(states_BNC.masked_fill(~seen_BN1, -math.inf).amax(0))

    def _encoded(self, state: State, actions_BPA: Tensor) -> Tensor:
        parts = [self.inputs.encoder(self.inputs(state, actions_BPA))]
        if self.memory:
            parts.append(self.memory(state)[:, 0])
        if self.comparisons:
            parts.append(self.comparisons(state.values_BNF).flatten(1))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def _statuses(self, status_BD: Tensor, state: State, actions_BPA: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the logits of the head that has proved better, and those of the other if there are two."""
        own_BND = status_BD.unflatten(1, (-1, 4))
        if not self.row_endings:
            return own_BND, None
        ending_B = self.row_endings(state.values_BNF[:, 0], self.features.actions(actions_BPA)[:, 0], self.encoder)
        from_rows_B12 = torch.stack([torch.zeros_like(ending_B), ending_B], 1)[:, None]
        by_rows_BND = torch.cat([own_BND[..., :ALIVE], from_rows_B12, own_BND[..., TERMINATED + 1 :]], -1)
        rows_win = self.row_advantage > 0
        return torch.where(rows_win, by_rows_BND, own_BND), torch.where(rows_win, own_BND, by_rows_BND)

    def _rewards(self, ordinary_BP: Tensor, hidden_BD: Tensor) -> Tensor:
        return torch.cat(
            [ordinary_BP[..., None], self.other_rewards(hidden_BD).unflatten(1, (self.participants, -1))], -1
        )

    def _scaled(self, change_BD: Tensor) -> Tensor:
        return change_BD.view(len(change_BD), *self.regressed_NC.shape) * (self.change_scale * self.regressed_NC)

    def _log_error(self, hidden_BD: Tensor) -> Tensor:
        return self.error(hidden_BD.detach()).unflatten(1, self.regressed_NC.shape).clamp(-8, 5)

    def _opinions(self, inputs_BND: Tensor, planned_BNC: Tensor) -> Opinions:
        """Here the inputs are one row for each world, and the plan is that nothing changes."""
        hidden_MBD = hardswish(self.members_in(inputs_BND.detach())).unflatten(-1, (MEMBERS, -1)).transpose(0, 1)
        outputs_MBND = (hidden_MBD @ self.members_out).unflatten(-1, (len(self.spec.entities), -1))
        return self._as_opinions(outputs_MBND, planned_BNC)
