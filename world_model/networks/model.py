"""The simulation model: how a joint action changes the shared state."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish, smooth_l1_loss

from world_model.data.spec import WorldSpec
from world_model.data.state import State
from world_model.networks.attention import Neighbourhood, PairAttention
from world_model.networks.categorical import CategoricalHeads
from world_model.networks.encoding import ColumnEncoder, columns_at, constant, indices, squash
from world_model.networks.features import EntityFeatures
from world_model.networks.linear_prior import LinearPrior
from world_model.networks.memory import ModelMemory
from world_model.networks.moves import MoveHead
from world_model.networks.vectors import VectorFeatures
from world_model.settings import ModelSize

_OUTCOME_WIDTH = 24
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
    reward_BP: Tensor
    log_error_BNC: Tensor | None  # the model's estimate of its own absolute error, in units of `change_scale`
    opinions: Opinions | None


class SimulationModel(nn.Module):
    """A linear prior plus an entity-attention network that predicts what the prior misses."""

    state_weight = 16.0  # of the continuous columns in the loss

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
        self.reward_mean: Tensor = nn.Buffer(torch.zeros(len(spec.kinds)))
        self.reward_scale: Tensor = nn.Buffer(torch.ones(()))
        self.random_C: Tensor = nn.Buffer(torch.zeros(continuous))  # 1 for columns that are noisy by nature
        self._build_network()

    def _build_network(self) -> None:
        spec, size, continuous = self.spec, self.size, len(self.encoder.continuous)
        vectors = VectorFeatures(0 if spec.position else continuous)
        self.vectors = vectors if vectors.count else None
        self.memory = ModelMemory(spec, joint=False) if (size.memory or 0) > 1 else None
        inputs = self.features.width + vectors.width + (self.memory.width if self.memory else 0)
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
        self.outcome = nn.Linear(_OUTCOME_WIDTH, 5)  # the status, then the reward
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
        inputs_BND = torch.cat([squash(present_BND), *context, *recalled, *vectors], -1)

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
        status_BND, reward_BN1 = self._outcomes(own_BND, shared_BND.relu() * alive_BN[..., None]).split([4, 1], -1)
        reward_BN = reward_BN1[..., 0] * self.reward_scale + self.features.kind_ND @ self.reward_mean
        return Prediction(
            continuous_BNC=planned_BNC + residual_BNC * (self.output_scale * self.regressed_NC),
            class_logits=self.classes(hidden_BND, state.values_BNF),
            move_logits_BND=self.moves(hidden_BND) if self.moves else None,
            status_logits_BND=status_BND + STAYS * nn.functional.one_hot(state.status_BN, 4),
            reward_BP=reward_BN[:, : self.participants],
            log_error_BNC=self.error(hidden_BND.detach()).clamp(-8, 5) if self.regresses else None,
            opinions=self._opinions(torch.cat([inputs_BND, message_BND], -1), planned_BNC) if opinions else None,
        )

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

    def bounded_reward(self, reward_BP: Tensor) -> Tensor:
        """The reward that an imagined step pays. This model sets no bound on it."""
        return reward_BP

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
        return self.outcome(hardswish(own_BND + self.pool(everyone_B1D)))

    def _opinions(self, inputs_BND: Tensor, planned_BNC: Tensor) -> Opinions:
        hidden_BNMD = hardswish(self.members_in(inputs_BND.detach())).unflatten(-1, (MEMBERS, -1))
        return self._as_opinions(torch.einsum("bnmd,mdc->mbnc", hidden_BNMD, self.members_out), planned_BNC)

    def _as_opinions(self, outputs: Tensor, planned_BNC: Tensor) -> Opinions:
        continuous = planned_BNC.shape[-1]
        residual_MBNC = outputs[..., :continuous] * (self.output_scale * self.regressed_NC)
        return Opinions(
            planned_BNC.detach() + residual_MBNC, outputs[..., continuous : continuous + len(self.discrete_columns)]
        )
