"""The simulation model: how a joint action changes the shared state."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish

from world_model.attention import Neighbourhood, PairAttention
from world_model.categorical import CategoricalHeads
from world_model.encoding import ActionEncoder, ColumnEncoder, constant, indices, masked_moments, squash
from world_model.linear_prior import LinearPrior
from world_model.settings import ModelSize
from world_model.spec import WorldSpec
from world_model.state import ABSENT, ALIVE, State
from world_model.timeline import Windows
from world_model.vectors import VectorFeatures

_CLOCK_BUMPS = 32
_OUTCOME_WIDTH = 24
_MEMBERS, _MEMBER_WIDTH = 3, 32


@dataclass(frozen=True)
class Prediction:
    continuous_BNC: Tensor
    class_logits: list[Tensor]
    status_logits_BND: Tensor
    reward_BP: Tensor
    log_error_BNC: Tensor  # the model's estimate of its own absolute error, in units of `change_scale`
    members_DBNC: Tensor | None  # other opinions on `continuous_BNC`, when asked for


class SimulationModel(nn.Module):
    """A linear prior plus an entity-attention network that predicts what the prior misses."""

    def __init__(self, spec: WorldSpec, size: ModelSize) -> None:
        super().__init__()
        self.spec, self.size = spec, size
        self.participants = len(spec.participants)
        self.encoder = ColumnEncoder(spec.columns)
        self.actions = ActionEncoder(spec)
        continuous = len(self.encoder.continuous)
        kind_N = indices([spec.kinds.index(spec.kind(each.kind)) for each in spec.entities])
        self.kind_ND = constant(nn.functional.one_hot(kind_N, len(spec.kinds)).float())
        self.has_ND = constant(torch.from_numpy(spec.column_mask())[:, self.encoder.sources].float())
        self.dynamic_NF = constant(torch.from_numpy(spec.column_mask(dynamic=True)))
        self.position = constant(
            indices([self.encoder.continuous.tolist().index(each) for each in spec.position_columns])
        )

        self.change_scale: Tensor = nn.Buffer(torch.ones(continuous))
        self.output_scale: Tensor = nn.Buffer(torch.ones(continuous))
        self.reward_mean: Tensor = nn.Buffer(torch.zeros(len(spec.kinds)))
        self.reward_scale: Tensor = nn.Buffer(torch.ones(()))
        self.random_C: Tensor = nn.Buffer(torch.zeros(continuous))  # 1 for columns that are noisy by nature

        present = self.encoder.width + self.actions.width
        inputs = present * (1 + spec.history) + len(spec.kinds) + 1 + bool(spec.history) + _CLOCK_BUMPS * spec.clocked
        vectors = VectorFeatures(0 if spec.position else continuous)
        self.vectors = vectors if vectors.count else None
        inputs += vectors.width
        self.prior = LinearPrior(spec, present, continuous)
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
        self.error = nn.Sequential(
            nn.Linear(size.width + messages, 32), nn.Hardswish(), nn.Linear(32, max(continuous, 1))
        )
        self.members_in = nn.Linear(inputs + messages, _MEMBERS * _MEMBER_WIDTH)
        self.members_out = nn.Parameter(torch.randn(_MEMBERS, _MEMBER_WIDTH, max(continuous, 1)) * 0.1)
        for zeroed in (self.output.weight[:continuous], self.output.bias[:continuous], *self.outcome.parameters()):
            nn.init.zeros_(zeroed)

    @property
    def dynamic_NC(self) -> Tensor:
        return self.dynamic_NF[:, self.encoder.continuous]

    def forward(self, state: State, actions_BPA: Tensor, *, members: bool = False) -> Prediction:
        alive_BN = state.alive_BN
        now_BNC = state.values_BNF[..., self.encoder.continuous]
        present_BND = self._present(state, actions_BPA)
        planned_BNC = now_BNC + self.prior(present_BND) * self.change_scale * self.dynamic_NC
        vectors = [self.vectors(now_BNC, planned_BNC) * alive_BN[..., None]] if self.vectors else []
        inputs_BND = torch.cat([squash(present_BND), *self._context(state, present_BND), *vectors], -1)

        hidden_BND = hardswish(self.embed(inputs_BND))
        message_BND = hidden_BND[..., :0]
        if self.attention:
            pairs = self.neighbourhood(now_BNC[..., self.position], planned_BNC[..., self.position], alive_BN)
            message_BND = self.attention(hidden_BND, pairs)
        hidden_BND = hardswish(self.merge(torch.cat([hidden_BND, message_BND], -1)))
        for block in self.blocks:
            hidden_BND = hidden_BND + hardswish(block(hidden_BND))
        hidden_BND = torch.cat([hidden_BND, message_BND], -1)

        residual_BNC, own_BND, shared_BND = self.output(torch.cat([hidden_BND, *vectors], -1)).split(self.splits, -1)
        # Rewards and ends are often a team's, so they may depend on what happens to any entity.
        everyone_B1D = (shared_BND.relu() * alive_BN[..., None]).sum(1, keepdim=True) / alive_BN.shape[1] ** 0.5
        status_BND, reward_BN1 = self.outcome(hardswish(own_BND + self.pool(everyone_B1D))).split([4, 1], -1)
        scale_NC = self.output_scale * self.dynamic_NC
        members_DBNC = None
        if members:
            opinions = hardswish(self.members_in(torch.cat([inputs_BND, message_BND], -1).detach()))
            opinions = torch.einsum("bnmd,mdc->mbnc", opinions.unflatten(-1, (_MEMBERS, -1)), self.members_out)
            members_DBNC = planned_BNC.detach() + opinions[..., : now_BNC.shape[-1]] * scale_NC
        reward_BN = reward_BN1[..., 0] * self.reward_scale + self.kind_ND @ self.reward_mean
        return Prediction(
            continuous_BNC=planned_BNC + residual_BNC * scale_NC,
            class_logits=self.classes(hidden_BND, state.values_BNF),
            status_logits_BND=status_BND + self._status_prior(state.status_BN),
            reward_BP=reward_BN[:, : self.participants],
            log_error_BNC=self.error(hidden_BND.detach())[..., : now_BNC.shape[-1]].clamp(-8, 5),
            members_DBNC=members_DBNC,
        )

    def _present(self, state: State, actions_BPA: Tensor) -> Tensor:
        features_BND = torch.cat([self.encoder(state.values_BNF) * self.has_ND, self.actions(actions_BPA)], -1)
        return features_BND * state.alive_BN[..., None]

    def _context(self, state: State, present_BND: Tensor) -> list[Tensor]:
        """What an entity knows beside its present: its kind, its recent past and the clock."""
        batch, count, _ = present_BND.shape
        alive_BN1 = state.alive_BN[..., None].float()
        context = [self.kind_ND.expand(batch, -1, -1), alive_BN1]
        if self.spec.history:
            earlier_BHND = self.encoder(state.past_values_BHNF) * self.has_ND
            changes_BHND = present_BND[:, None, :, : self.encoder.width] - earlier_BHND
            gain_D = torch.ones(self.encoder.width, device=alive_BN1.device)
            gain_D[: len(self.change_scale)] = self.encoder.std / self.change_scale
            happened_BH = torch.arange(self.spec.history, device=alive_BN1.device) < state.step_B[:, None]
            past_BHND = torch.cat([squash(changes_BHND * gain_D), self.actions(state.past_actions_BHPA)], -1)
            context.append((past_BHND * happened_BH[..., None, None]).transpose(1, 2).flatten(2) * alive_BN1)
            context.append(happened_BH[:, :1, None].float().expand(-1, count, -1))
        if self.spec.clocked:
            time_B1 = (state.step_B[:, None] * min(1, _CLOCK_BUMPS / self.spec.max_steps)).clamp(max=_CLOCK_BUMPS - 1)
            bumps_BD = (1 - (time_B1 - torch.arange(_CLOCK_BUMPS, device=time_B1.device)).abs()).relu()
            context.append(4 * bumps_BD[:, None].expand(-1, count, -1))
        return context

    @staticmethod
    def _status_prior(status_BN: Tensor) -> Tensor:
        """Entities stay as they are until the data says otherwise."""
        return 6.0 * nn.functional.one_hot(status_BN, 4)

    @torch.no_grad()
    def predict_no_change(self) -> None:
        """Turns an untrained model into the trivial baseline."""
        self.prior.weight.zero_()
        self.prior.bias.zero_()

    @torch.no_grad()
    def calibrate(self, steps: Windows) -> None:
        """Fits the scales and the linear prior to real one-step windows, once, before any training."""
        state, actions_BPA = steps.start, steps.actions_BTPA[:, 0]
        alive_BN = state.alive_BN
        has_NF = torch.from_numpy(self.spec.column_mask())
        self.encoder.fit(state.values_BNF.flatten(0, 1), (alive_BN[..., None] & has_NF).flatten(0, 1))

        lasts_BN = alive_BN & (steps.status_BTN[:, 0] != ABSENT)
        mask_BC = (lasts_BN[..., None] & self.dynamic_NC).flatten(0, 1)
        change_BNC = (steps.values_BTNF[:, 0] - state.values_BNF)[..., self.encoder.continuous] * self.dynamic_NC
        typical_C = _root_mean_square(change_BNC.flatten(0, 1), mask_BC)
        self.change_scale = torch.where(typical_C > 1e-4 * self.encoder.std, typical_C, self.encoder.std)
        present_BND = self._present(state, actions_BPA)
        self.prior.fit(present_BND, change_BNC / self.change_scale, lasts_BN)
        left_BNC = change_BNC - self.prior(present_BND) * self.change_scale
        self.output_scale = torch.maximum(_root_mean_square(left_BNC.flatten(0, 1), mask_BC), 0.1 * self.change_scale)
        if self.vectors:
            self.vectors.fit(state.values_BNF[alive_BN][:, self.encoder.continuous])
        if self.attention and len(self.position):
            self.neighbourhood.fit(state.values_BNF[:2048, :, self.spec.position_columns], alive_BN[:2048])

        acting_BP, rewards_BP = state.status_BN[:, : self.participants] == ALIVE, steps.rewards_BTP[:, 0]
        kind_PD = self.kind_ND[: self.participants]
        self.reward_mean = ((rewards_BP * acting_BP).sum(0) @ kind_PD) / (acting_BP.sum(0).float() @ kind_PD).clamp(
            min=1
        )
        self.reward_scale = masked_moments(rewards_BP.reshape(-1, 1), acting_BP.reshape(-1, 1))[1][0]


def _root_mean_square(values_BC: Tensor, mask_BC: Tensor) -> Tensor:
    return ((values_BC.square() * mask_BC).sum(0) / mask_BC.sum(0).clamp(min=1)).sqrt()
