"""Imagined play that gradients can flow through, from the actions to the rewards and the states that follow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from agents.squashed import SquashedPolicy, squashed_entropy
from world_model.dense import DenseModel
from world_model.episode import Episode
from world_model.model import SimulationModel
from world_model.state import State
from world_model.views import views_of


@dataclass(frozen=True)
class Unrolled:
    values_TBNF: Tensor  # T+1 states, from the start on
    reward_TB: Tensor  # the team's
    ending_TB: Tensor  # the chance that the step ends the episode
    entropy_TBA: Tensor  # of every action of every participant


def can_differentiate(model: SimulationModel, episodes: Sequence[Episode]) -> bool:
    """Whether value gradients can train the agents of this model's world, going by its spaces and these episodes.

    The model must be dense, with a continuous state and bounded, continuous actions. Several agents must share one
    reward, and act from the first step to the last.
    """
    spec = model.spec
    actions = [column for role in spec.roles for column in role.actions.columns]
    return (
        isinstance(model, DenseModel)
        and len(spec.teams) == 1
        and not any(column.classes for column in (*spec.columns, *actions))
        and all(column.high - column.low < 1e9 for column in actions)
        and all(episode.alive[:-1].all() and not np.ptp(episode.rewards, axis=1).any() for episode in episodes)
    )


class Unroller:
    """Steps a frozen dense model in which all columns are continuous, and all participants act until the end.

    An ending isn't drawn. Its chance is returned, so that the agents feel how their actions change it.
    """

    def __init__(self, model: DenseModel, noise: float) -> None:
        """Each step is off by one of the model's real errors, drawn at random and multiplied by `noise`.

        Agents then can't rely on more precision than the model has, and gradients reach outcomes that it just misses.
        """
        self.model, self.noise = model.requires_grad_(False), noise
        self.views = views_of(model.spec, model.change_scale.device)
        self._low_NC, self._high_NC = model.state_bounds()
        slots = [slot for role in model.spec.roles for slot in role.slots]
        self._order = None if slots == sorted(slots) else torch.tensor(slots).argsort().to(model.change_scale.device)

    def __call__(
        self, policies: Sequence[SquashedPolicy], state: State, horizon: int, generator: torch.Generator
    ) -> Unrolled:
        model, states, hidden, draws, log_stds = self.model, [state.values_BNF], [], [], []
        picks_TB = torch.randint(
            len(model.residuals_KNC), (horizon, len(state)), generator=generator, device=generator.device
        )
        for noise_BNC in self.noise * model.residuals_KNC[picks_TB]:
            actions = []
            for policy, view in zip(policies, self.views, strict=True):
                seen_BGO = view(state)
                mean, log_std = policy.gaussian(policy.features(policy.inputs(seen_BGO, seen_BGO, seen_BGO[..., :0])))
                drawn = torch.addcmul(mean, log_std.exp(), _normal(mean, generator))
                draws.append(drawn.flatten(1))
                log_stds.append(log_std.flatten(1))
                actions.append(policy.action_columns(drawn))
            actions_BPA = self._joint(actions)
            change_BNC, hidden_BD = model.changes(state, actions_BPA)
            values_BNF = state.values_BNF + change_BNC + noise_BNC
            state = state.advance(actions_BPA, values_BNF.clamp(self._low_NC, self._high_NC), state.status_BN)
            states.append(state.values_BNF)
            hidden.append(hidden_BD)
        reward_TB, ending_TB = (outcome.view(horizon, -1) for outcome in model.outcomes(torch.cat(hidden)))
        by_step = (torch.cat(parts, 1).unflatten(1, (horizon, -1)).transpose(0, 1) for parts in (log_stds, draws))
        return Unrolled(torch.stack(states), reward_TB, ending_TB, squashed_entropy(*by_step))

    def _joint(self, by_role: list[Tensor]) -> Tensor:
        if len(by_role) == 1:
            return by_role[0]
        width = self.model.spec.action_width
        joint_BPA = torch.cat([torch.nn.functional.pad(own, (0, width - own.shape[-1])) for own in by_role], 1)
        return joint_BPA if self._order is None else joint_BPA[:, self._order]


def lambda_returns(reward_TB: Tensor, next_value_TB: Tensor, discount_TB: Tensor, lambda_: float) -> Tensor:
    """The lambda return from each step. The last step bootstraps wholly from its next value."""
    now_TB, later_TB = reward_TB + discount_TB * (1 - lambda_) * next_value_TB, discount_TB * lambda_
    returns = [next_value_TB[-1]]
    for now_B, later_B in zip(reversed(now_TB.unbind()), reversed(later_TB.unbind()), strict=True):
        returns.append(torch.addcmul(now_B, later_B, returns[-1]))
    return torch.stack(returns[:0:-1])


def _normal(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, device=like.device)
