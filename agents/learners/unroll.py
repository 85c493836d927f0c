"""Short imagined play in a frozen dense model, as returns that can be differentiated by the policies' weights.

All columns are continuous, and all participants act until the end. An ending isn't drawn: its chance discounts what
follows, so the agents feel how their actions change it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.policies.squashed import squashed_entropy
from agents.recollection import Memories
from world_model.data.episode import Episode
from world_model.data.state import State
from world_model.networks.categorical import choose
from world_model.networks.dense import DenseModel
from world_model.networks.model import SimulationModel
from world_model.simulation.views import views_of

MOST_CHOICES = 18  # every one of them is imagined on every step


@dataclass(frozen=True)
class Objective:
    """What the agents maximise."""

    discount: float
    lambda_: float
    bonus: Callable[[Tensor, Tensor], Tensor] | None  # by entity, for a state and a joint action
    value: Callable[[Tensor], Tensor]  # of states beside the agents' memories, to bootstrap from


@dataclass(frozen=True)
class Unrolled:
    values_TBNF: Tensor  # the state before each step, beside the agents' memories
    return_TB: Tensor  # from each of those, with a gradient for the policies
    reward_TB: Tensor  # the team's, as the model pays it
    ending_TB: Tensor  # the chance that the step ends the episode
    entropy_TBA: Tensor  # of every action of every participant


def can_differentiate(model: SimulationModel, episodes: Sequence[Episode]) -> bool:
    """Whether value gradients can train the agents of this model's world, going by its spaces and these episodes.

    The model must be dense, with a continuous state. Actions must be continuous and bounded, or one agent's single
    choice. Several agents must be partners, and act from the first step to the last.
    """
    spec = model.spec
    actions = [column for role in spec.roles for column in role.actions.columns]
    continuous = all(not column.classes and column.high - column.low < 1e9 for column in actions)
    one_choice = len(spec.participants) == len(actions) == 1 and 1 < actions[0].classes <= MOST_CHOICES
    return (
        isinstance(model, DenseModel)
        and (continuous or one_choice)
        and len(spec.teams) == 1
        and not any(column.classes for column in spec.columns)
        and all(episode.alive[:-1].all() for episode in episodes)
    )


class Unroller:
    """Unrolls continuous actions. Gradients flow from the returns, through the model, to the drawn actions."""

    def __init__(self, model: DenseModel, noise: float, objective: Objective) -> None:
        """Each step is off by one of the model's real errors, drawn at random and multiplied by `noise`.

        Agents then can't rely on more precision than the model has, and gradients reach outcomes that it just misses.
        """
        self.model, self.noise, self.objective = model.requires_grad_(False), noise, objective
        self.views = views_of(model.spec, model.change_scale.device)
        self._low_NC, self._high_NC = model.state_bounds()
        slots = [slot for role in model.spec.roles for slot in role.slots]
        self._order = None if slots == sorted(slots) else torch.tensor(slots).argsort().to(model.change_scale.device)

    def __call__(
        self,
        policies: Sequence[Any],
        state: State,
        horizon: int,
        generator: torch.Generator,
        memories: Memories | None = None,
    ) -> Unrolled:
        memories = memories or Memories.recalled(policies, self.views, state)
        states, joint_actions, outputs, draws, log_stds = [state.values_BNF], [], [], [], []
        valued = [memories.beside(state.values_BNF)]
        for noise_BNC in self._noise(horizon, len(state), generator):
            actions, seen = [], []
            for policy, view, memory_BGM in zip(policies, self.views, memories.by_role, strict=True):
                seen.append(seen_BGO := view(state))
                inputs_BGO = policy.inputs(seen_BGO, seen_BGO, seen_BGO[..., :0], None, memory_BGM)
                mean, log_std = policy.gaussian(policy.features(inputs_BGO))
                drawn = mean.addcmul(log_std.exp(), torch.randn(mean.shape, generator=generator, device=mean.device))
                draws.append(drawn.flatten(1))
                log_stds.append(log_std.flatten(1))
                actions.append(policy.action_columns(drawn))
            joint_actions.append(actions_BPA := self._joint(actions))
            values_BNF, outputs_BD = self._step(state, actions_BPA, noise_BNC)
            memories = memories.after(policies, self.views, state, seen, actions_BPA)
            state = state.advance(actions_BPA, values_BNF, state.status_BN)
            valued.append(memories.beside(values_BNF))
            states.append(values_BNF)
            outputs.append(outputs_BD)
        values_TBNF = torch.stack(states)
        valued_TBNF = torch.stack(valued) if any(policy.memory for policy in policies) else values_TBNF
        next_TBNF = values_TBNF[1:]
        reward_TB, ending_TB, paid_TB = self._outcomes(
            torch.stack(outputs), values_TBNF[:-1], torch.stack(joint_actions)
        )
        next_value_TB = self.objective.value(next_TBNF if valued_TBNF is values_TBNF else valued_TBNF[1:])
        return_TB = lambda_returns(paid_TB, next_value_TB, self._discount(ending_TB), self.objective.lambda_)
        by_step = (torch.cat(parts, 1).unflatten(1, (horizon, -1)).transpose(0, 1) for parts in (log_stds, draws))
        return Unrolled(valued_TBNF[:-1], return_TB, reward_TB, ending_TB, squashed_entropy(*by_step))

    def entropy_target(self, nats: float) -> float:
        """The entropy to keep in each action, given the target for a continuous one."""
        return nats

    def _noise(self, horizon: int, worlds: int, generator: torch.Generator) -> Tensor:
        errors_KNC = self.model.residuals_KNC
        picks_TB = torch.randint(len(errors_KNC), (horizon, worlds), generator=generator, device=errors_KNC.device)
        return self.noise * errors_KNC[picks_TB]

    def _step(self, state: State, actions_BPA: Tensor, noise_BNC: Tensor) -> tuple[Tensor, Tensor]:
        change_BNC, outputs_BD = self.model.changes(state, actions_BPA)
        next_BNC = self.model.numbers.wrapped(state.values_BNF + change_BNC + noise_BNC)
        return next_BNC.clamp(self._low_NC, self._high_NC), outputs_BD

    def _outcomes(self, outputs: Tensor, values: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each step: its reward, its chance of an ending, and its reward with any bonus."""
        reward, ending = (part.view(outputs.shape[:-1]) for part in self.model.outcomes(outputs.flatten(0, -2)))
        paid = reward + self.objective.bonus(values, actions).mean(-1) if self.objective.bonus else reward
        return reward, ending, paid

    def _discount(self, ending: Tensor) -> Tensor:
        return self.objective.discount * (1 - ending)

    def _joint(self, by_role: list[Tensor]) -> Tensor:
        if len(by_role) == 1:
            return by_role[0]
        width = self.model.spec.action_width
        joint_BPA = torch.cat([torch.nn.functional.pad(own, (0, width - own.shape[-1])) for own in by_role], 1)
        return joint_BPA if self._order is None else joint_BPA[:, self._order]


class ChoiceUnroller(Unroller):
    """Unrolls one agent's discrete choice. Every choice is imagined on every step, and one of them is followed.

    The return is an exact expectation over the choices, so a small risk of a crash isn't lost in the noise of sampling.
    K counts the choices.
    """

    def __call__(
        self,
        policies: Sequence[Any],
        state: State,
        horizon: int,
        generator: torch.Generator,
        memories: Memories | None = None,
    ) -> Unrolled:
        (policy,), (view,) = policies, self.views
        memories = memories or Memories.recalled(policies, self.views, state)
        worlds_B = torch.arange(len(state), device=state.step_B.device)
        choices_K = torch.arange(policy.choices[0], device=worlds_B.device)
        branches, every_action = worlds_B.repeat_interleave(len(choices_K)), choices_K.repeat(len(state)).float()
        steps = []
        with torch.no_grad():
            for noise_BNC in self._noise(horizon, len(state), generator):
                seen_BGO = view(state)
                seen_BO = policy.inputs(seen_BGO, seen_BGO, seen_BGO[..., :0], None, memories.by_role[0])[:, 0]
                taken_B = choose(policy.distribution(seen_BO), generator)
                forks, actions_BPA = state[branches], every_action[:, None, None]
                next_BNF, outputs_BD = self._step(forks, actions_BPA, noise_BNC[branches])
                later = memories[branches].after(policies, self.views, forks, [seen_BGO[branches]], actions_BPA)
                next_BKNF, outputs_BKD, valued_BKNF = (
                    part.unflatten(0, (len(state), -1)) for part in (next_BNF, outputs_BD, later.beside(next_BNF))
                )
                valued_BNF = memories.beside(state.values_BNF)
                steps.append((valued_BNF, seen_BO, taken_B, state.values_BNF, outputs_BKD, valued_BKNF))
                memories = later[worlds_B * len(choices_K) + taken_B]
                state = state.advance(taken_B[:, None, None].float(), next_BKNF[worlds_B, taken_B], state.status_BN)
            values_TBNF, seen_TBO, taken_TB, before_TBNF, outputs_TBKD, valued_TBKNF = map(
                torch.stack, zip(*steps, strict=True)
            )
            before_TBKNF = before_TBNF[:, :, None].expand(-1, -1, len(choices_K), -1, -1)
            actions_TBKPA = choices_K.float()[:, None, None].expand(*before_TBKNF.shape[:3], 1, 1)
            reward_TBK, ending_TBK, paid_TBK = self._outcomes(outputs_TBKD, before_TBKNF, actions_TBKPA)
            next_value_TBK = self.objective.value(valued_TBKNF)
            worth_TBK = paid_TBK + self._discount(ending_TBK) * next_value_TBK
            reward_TB, ending_TB, next_value_TB = (
                part.gather(-1, taken_TB[..., None])[..., 0] for part in (reward_TBK, ending_TBK, next_value_TBK)
            )
        log_odds_TBK = policy.distribution(seen_TBO).log_softmax(-1)
        odds_TBK, discount_TB = log_odds_TBK.exp(), self._discount(ending_TB)
        # The followed choice's next value is in the expectation already, so its return only adds a correction.
        expected_TB = (odds_TBK * worth_TBK).sum(-1) - discount_TB * next_value_TB
        return_TB = lambda_returns(expected_TB, next_value_TB, discount_TB, self.objective.lambda_)
        return Unrolled(values_TBNF, return_TB, reward_TB, ending_TB, -(odds_TBK * log_odds_TBK).sum(-1, keepdim=True))

    def entropy_target(self, nats: float) -> float:
        """A choice keeps the share of its greatest entropy that a continuous action covers of its range."""
        return float(np.log(self.model.spec.roles[0].actions.choices[0]) * np.exp(nats) / 2)


def lambda_returns(reward_TB: Tensor, next_value_TB: Tensor, discount_TB: Tensor, lambda_: float) -> Tensor:
    """The lambda return from each step. The last step bootstraps wholly from its next value."""
    now_TB, later_TB = reward_TB + discount_TB * (1 - lambda_) * next_value_TB, discount_TB * lambda_
    returns = [next_value_TB[-1]]
    for now_B, later_B in zip(reversed(now_TB.unbind()), reversed(later_TB.unbind()), strict=True):
        returns.append(torch.addcmul(now_B, later_B, returns[-1]))
    return torch.stack(returns[:0:-1])
