"""The simulation model: how a joint action changes the shared state."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish, smooth_l1_loss

from world_model.data.spec import WorldSpec
from world_model.data.state import State
from world_model.data.timeline import Windows
from world_model.networks import rewards
from world_model.networks.attention import Neighbourhood, PairAttention
from world_model.networks.categorical import CategoricalHeads
from world_model.networks.comparisons import Comparisons
from world_model.networks.encoding import ColumnEncoder, columns_at, constant, indices, root_mean_square, squash
from world_model.networks.features import EntityFeatures
from world_model.networks.linear_prior import LinearPrior
from world_model.networks.memory import ModelMemory
from world_model.networks.moves import MoveHead
from world_model.networks.numbers import Numbers
from world_model.networks.perceptron import zero_linear
from world_model.networks.vectors import VectorFeatures
from world_model.settings import ModelSize

_OUTCOME_WIDTH = 24
_LENGTH_SAMPLES = 2048
_OUTGROWN = 1.1  # as a change in the logarithm of a scale, or of a mean in deviations
_REACH = 1000.0  # standard deviations from the mean, for columns with no declared bound
MEMBERS, MEMBER_WIDTH = 3, 32
STAYS = 6.0  # an entity keeps its status until the data says otherwise


@dataclass(frozen=True)
class Opinions:
    """Predictions of small independent networks, for measuring disagreement. M counts them."""

    continuous_MBNC: Tensor
    changes_MBND: Tensor  # see `SimulationModel.discrete_changes`


@dataclass(frozen=True)
class Prediction:
    continuous_BNC: Tensor
    class_logits: list[Tensor]
    move_logits_BND: Tensor | None  # on a grid
    status_logits_BND: Tensor
    reward_BP: Tensor  # for a participant that goes on
    final_reward_BP: Tensor  # for one that terminates
    reward_outputs_BPD: Tensor  # from which both follow
    log_error_BNC: Tensor | None  # the model's estimate of its own absolute error, in units of `change_scale`
    opinions: Opinions | None
    spare_status_logits_BND: Tensor | None = None  # by a second head, which is trained in case it proves better


class SimulationModel(nn.Module):
    """A linear prior plus an entity-attention network that predicts what the prior misses."""

    state_weight = 16.0  # of the continuous columns in the loss
    middle_starts = 3072  # states from the middle of real episodes that a version keeps, to imagine from

    def __init__(self, spec: WorldSpec, size: ModelSize) -> None:
        super().__init__()
        self.spec, self.size = spec, size
        self.participants = len(spec.participants)
        self.features = EntityFeatures(spec, remembers=bool(size.memory))
        continuous = len(self.encoder.continuous)
        self.dynamic_NF = constant(torch.from_numpy(spec.column_mask(dynamic=True)))
        regressed_NF = self.dynamic_NF.index_fill(1, indices(spec.cell_columns), False)
        self.regressed_NC = constant(regressed_NF[:, self.encoder.continuous])
        self.regresses = bool(self.regressed_NC.any())
        self.position = constant(
            indices([self.encoder.continuous.tolist().index(column) for column in spec.position_columns])
        )
        self.owner_N = constant(indices(spec.owners))
        self.owned = constant(torch.nonzero(self.owner_N != torch.arange(len(spec.entities)))[:, 0])

        self.change_scale: Tensor = nn.Buffer(torch.ones(continuous))
        self.output_scale: Tensor = nn.Buffer(torch.ones(continuous))
        self.numbers, self.rewards = Numbers(spec), rewards.RewardScales(spec)
        self.comparisons = Comparisons(spec.compared_columns) if spec.compared_columns else None
        # Where an ending changes a column as no other step does, its last value is linear in its present one.
        self.ends_apart_C: Tensor = nn.Buffer(torch.zeros(continuous))
        self.last_value_2C: Tensor = nn.Buffer(torch.zeros(2, continuous))
        self.random_C: Tensor = nn.Buffer(torch.zeros(continuous))  # 1 for columns that are noisy by nature
        self._build_network()

    def _build_network(self) -> None:
        spec, size, continuous = self.spec, self.size, len(self.encoder.continuous)
        vectors = VectorFeatures(0 if spec.position else continuous)
        self.vectors = vectors if vectors.count else None
        self.memory = ModelMemory(spec, joint=False) if (size.memory or 0) > 1 else None
        inputs = (
            self.features.width + vectors.width + sum(part.width for part in (self.memory, self.comparisons) if part)
        )
        self.prior = LinearPrior(spec, self.features.present_width, continuous)
        self.embed = nn.Linear(inputs, size.width)
        self.neighbourhood = Neighbourhood(spec, size.neighbours)
        alone = not self.neighbourhood.neighbours
        self.attention = None if alone else PairAttention(size.width, size.pair_width, self.neighbourhood)
        messages = self.attention.width if self.attention else 0
        self.merge = nn.Linear(size.width + messages, size.width)
        self.blocks = nn.ModuleList(nn.Linear(size.width, size.width) for _ in range(size.layers))
        self.splits = [continuous, _OUTCOME_WIDTH, _OUTCOME_WIDTH]
        self.output = nn.Linear(size.width + messages + vectors.width, sum(self.splits))
        self.pool = nn.Linear(_OUTCOME_WIDTH, _OUTCOME_WIDTH, bias=False)
        self.outcome = nn.Linear(_OUTCOME_WIDTH, 5)  # the status, then the ordinary reward
        self.other_rewards = zero_linear(_OUTCOME_WIDTH, rewards.OUTPUTS - 1)
        self.classes = CategoricalHeads(spec, size.width + messages)
        self.moves = MoveHead(spec, size.width + messages) if spec.grid else None
        self.from_owner = nn.Linear(size.width, size.width) if len(self.owned) else None
        self.to_owner = nn.Linear(_OUTCOME_WIDTH, _OUTCOME_WIDTH, bias=False) if len(self.owned) else None
        layers = (
            (nn.Linear(size.width + messages, 32), nn.Hardswish(), nn.Linear(32, continuous)) if self.regresses else ()
        )
        self.error = nn.Sequential(*layers)
        self.discrete_columns = constant(
            torch.cat([self.classes.columns, indices(spec.position_columns if spec.grid else ())])
        )
        self.members_in = nn.Linear(inputs + messages, MEMBERS * MEMBER_WIDTH)
        self.members_out = nn.Parameter(
            torch.randn(MEMBERS, MEMBER_WIDTH, max(1, continuous + len(self.discrete_columns))) * 0.1
        )
        for zeroed in (self.output.weight[:continuous], self.output.bias[:continuous], *self.outcome.parameters()):
            nn.init.zeros_(zeroed)

    @property
    def encoder(self) -> ColumnEncoder:
        return self.features.columns

    @property
    def reward_scale(self) -> Tensor:
        """This is how much the ordinary rewards vary. Endings and rare huge rewards don't count."""
        return self.rewards.scale_3[rewards.ORDINARY]

    def forward(
        self, state: State, actions_BPA: Tensor, *, opinions: bool = False, nearest: Sequence[Tensor] = ()
    ) -> Prediction:
        """`nearest` may give the result of the method of that name, which is otherwise worked out here."""
        alive_BN, now_BNC = state.alive_BN, self.placed(state)
        position_BND = columns_at(now_BNC, self.position)
        present_BND = self.features.present(state, actions_BPA)
        planned_BNC = (
            now_BNC + self.prior(present_BND) * self.change_scale * self.regressed_NC if self.regresses else now_BNC
        )
        vectors = [self.vectors(now_BNC, planned_BNC) * alive_BN[..., None]] if self.vectors else []
        context = self.features.context(state, present_BND, position_BND, self.change_scale)
        recalled = [self.memory(state)] if self.memory else []
        compared = [self.comparisons(state.values_BNF) * alive_BN[..., None]] if self.comparisons else []
        inputs_BND = torch.cat([squash(present_BND), *context, *recalled, *vectors, *compared], -1)

        hidden_BND = hardswish(self.embed(inputs_BND))
        if self.from_owner:
            hidden_BND = hidden_BND.index_add(1, self.owned, self.from_owner(hidden_BND[:, self.owner_N[self.owned]]))
        message_BND = hidden_BND[..., :0]
        if self.attention:
            pairs = self.neighbourhood(position_BND, columns_at(planned_BNC, self.position), alive_BN, nearest)
            message_BND = self.attention(hidden_BND, pairs)
        hidden_BND = hardswish(self.merge(torch.cat([hidden_BND, message_BND], -1)))
        for block in self.blocks:
            hidden_BND = hidden_BND + hardswish(block(hidden_BND))
        hidden_BND = torch.cat([hidden_BND, message_BND], -1)

        residual_BNC, own_BND, shared_BND = self.output(torch.cat([hidden_BND, *vectors], -1)).split(self.splits, -1)
        status_BND, outputs_BND = self._outcomes(own_BND, shared_BND.relu() * alive_BN[..., None]).tensor_split([4], -1)
        paid = self.rewards(outputs_BND[:, : self.participants])
        return Prediction(
            continuous_BNC=planned_BNC + residual_BNC * (self.output_scale * self.regressed_NC),
            class_logits=self.classes(hidden_BND, state.values_BNF),
            move_logits_BND=self.moves(hidden_BND) if self.moves else None,
            status_logits_BND=status_BND + STAYS * nn.functional.one_hot(state.status_BN, 4),
            reward_BP=paid.going_on_BP,
            final_reward_BP=paid.ending_BP,
            reward_outputs_BPD=outputs_BND[:, : self.participants],
            log_error_BNC=self.error(hidden_BND.detach()).clamp(-8, 5) if self.regresses else None,
            opinions=self._opinions(torch.cat([inputs_BND, message_BND], -1), planned_BNC) if opinions else None,
        )

    @property
    def rows_per_state(self) -> int:
        """This is how many rows the network takes for one state."""
        return len(self.spec.entities)

    @torch.no_grad()
    def follow(self, steps: Windows, change_BNC: Tensor, lasts_BN: Tensor, change_scale_C: Tensor) -> None:
        """Fits what the network reads and writes to these single steps. `lasts_BN` marks the changes that count.

        Other scales would disturb what it has learned, so it takes them only when the data have outgrown the old ones.
        """
        state, mean_C, std_C = steps.start, self.encoder.mean, self.encoder.std
        self._fit_encoder(state)
        grown_C = torch.stack([self.encoder.std / std_C, change_scale_C / self.change_scale]).log().abs().amax(0)
        moved_C = (self.encoder.mean - mean_C).abs() / std_C
        if self.output.weight[: len(std_C)].any() and (grown_C < _OUTGROWN).all() and (moved_C < _OUTGROWN).all():
            self.encoder.mean, self.encoder.std = mean_C, std_C
            return
        self.change_scale, mask_BNC = change_scale_C, lasts_BN[..., None] & self.regressed_NC
        if mask_BNC.any():
            present_BND = self.features.present(state, steps.actions_BTPA[:, 0])
            self.prior.fit(present_BND, change_BNC / self.change_scale, lasts_BN)
            left_BNC = change_BNC - self.prior(present_BND) * self.change_scale
            self.output_scale = torch.maximum(root_mean_square(left_BNC, mask_BNC), 0.1 * self.change_scale)
        if self.vectors:
            self.vectors.fit(state.values_BNF[state.alive_BN][:, self.encoder.continuous])
        if self.attention and self.spec.position and not self.spec.grid:
            some = state[:_LENGTH_SAMPLES]
            self.neighbourhood.fit(some.values_BNF[..., self.spec.position_columns], some.alive_BN)

    def take_stock(self, latest: Windows, generator: torch.Generator) -> None:
        """Is called after a training, with the latest single steps that it learned from."""

    def weigh_heads(self, unseen: Windows) -> None:
        """Is called with single steps that the model hasn't trained on yet, to choose among any rival heads."""

    def _fit_encoder(self, state: State) -> None:
        has_BNF = state.alive_BN[..., None] & torch.from_numpy(self.spec.column_mask())
        self.encoder.fit(state.values_BNF.flatten(0, 1), has_BNF.flatten(0, 1))

    def nearest(self, state: State) -> Sequence[Tensor]:
        """Returns whom each entity attends to, or nothing if the state doesn't decide that."""
        if not (hasattr(self, "neighbourhood") and self.neighbourhood.sparse):
            return ()
        return self.neighbourhood.nearest(columns_at(self.placed(state), self.position), state.alive_BN)

    @staticmethod
    def misfit(predicted: Tensor, real: Tensor) -> Tensor:
        """The loss of each continuous column, in typical changes. It soon turns linear, so outliers don't dominate."""
        return smooth_l1_loss(predicted, real, reduction="none", beta=0.02)

    def state_bounds(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest values that an imagined state may have in its continuous columns."""
        encoder = self.encoder
        columns = [column for column in self.spec.columns if not column.classes]
        declared = torch.tensor([[column.low, column.high] for column in columns], device=encoder.mean.device)
        low_C, high_C = declared.view(-1, 2).unbind(1)
        return low_C.maximum(encoder.mean - _REACH * encoder.std), high_C.minimum(encoder.mean + _REACH * encoder.std)

    def at_ending(self, predicted_BNC: Tensor, state: State) -> Tensor:
        """Returns the continuous columns as the step would leave them if it were the last."""
        slope_C, offset_C = self.last_value_2C
        return torch.where(self.ends_apart_C > 0, slope_C * self.placed(state) + offset_C, predicted_BNC)

    def placed(self, state: State) -> Tensor:
        """[B, N, C]: the continuous columns, with each empty slot placed at its owner, where it would appear."""
        now_BNC = columns_at(state.values_BNF, self.encoder.continuous)
        if len(self.owned):
            position_BND = now_BNC[..., self.position]
            now_BNC[..., self.position] = torch.where(
                state.alive_BN[..., None], position_BND, position_BND[:, self.owner_N]
            )
        return now_BNC

    def discrete_changes(self, before_BNF: Tensor, after_BNF: Tensor) -> Tensor:
        """The sign of the change in each of `discrete_columns`."""
        return (after_BNF - before_BNF)[..., self.discrete_columns].sign()

    def _outcomes(self, own_BND: Tensor, shared_BND: Tensor) -> Tensor:
        """Rewards and ends are often a team's, so they may depend on what happens to any entity."""
        if self.to_owner:
            own_BND = own_BND.index_add(1, self.owner_N[self.owned], self.to_owner(shared_BND[:, self.owned]))
        everyone_B1D = shared_BND.sum(1, keepdim=True) / shared_BND.shape[1] ** 0.5
        hidden_BND = hardswish(own_BND + self.pool(everyone_B1D))
        return torch.cat([self.outcome(hidden_BND), self.other_rewards(hidden_BND)], -1)

    def _opinions(self, inputs_BND: Tensor, planned_BNC: Tensor) -> Opinions:
        hidden_BNMD = hardswish(self.members_in(inputs_BND.detach())).unflatten(-1, (MEMBERS, -1))
        return self._as_opinions(torch.einsum("bnmd,mdc->mbnc", hidden_BNMD, self.members_out), planned_BNC)

    def _as_opinions(self, outputs: Tensor, planned_BNC: Tensor) -> Opinions:
        continuous = planned_BNC.shape[-1]
        residual_MBNC = outputs[..., :continuous] * (self.output_scale * self.regressed_NC)
        return Opinions(
            planned_BNC.detach() + residual_MBNC, outputs[..., continuous : continuous + len(self.discrete_columns)]
        )
