"""The policies that value gradients train: one for continuous actions, and one for a single choice."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from agents.policies.memory import Memory
from agents.policies.network import PolicyNetwork
from world_model.data.spec import Role
from world_model.networks.encoding import constant
from world_model.networks.perceptron import normalised_layers, zero_linear

_LEAST_LOG_STD, _LOG_STD_RANGE = -4.0, 5.0
_UNTRAINED_SPREAD = 1.2  # a logit, which gives an untrained policy a deviation of about 0.85
_EDGE = 0.999  # an action on its bound is read as this near to it, where tanh can still be inverted


class SquashedPolicy(PolicyNetwork):
    """A Gaussian whose deviations depend on the observation, squashed into the actions' bounds.

    Agents of one kind share it, and each is told its own seat.
    """

    def __init__(self, role: Role, width: int, memory: Memory | None = None, compared: Sequence[int] = ()) -> None:
        super().__init__(role, width, memory, compared)
        del self.log_std
        seats = len(role.slots)
        self.seats_GG = constant(torch.eye(seats)[:, : seats * (seats > 1)])
        self.input_width += self.seats_GG.shape[1]
        sizes = [self.feature_width + self.seats_GG.shape[1], width, width]
        self.actor = nn.Sequential(*normalised_layers(sizes), zero_linear(width, 2 * role.actions.width))
        # Stored agents have these weights, though value gradients learn with a `SharedCritic`.
        self.critic = nn.Sequential(*normalised_layers(sizes), zero_linear(width, 1))

    def inputs(
        self,
        observation: Tensor,
        earlier: Tensor,
        mask: Tensor,
        seats: list[int] | None = None,
        memory: Tensor | None = None,
    ) -> Tensor:
        if self.memory:
            observation = torch.cat([observation, *self._recalled(observation, memory)], -1)
        if not self.seats_GG.shape[1]:
            return observation
        seats_GG = self.seats_GG if seats is None else self.seats_GG[seats]
        return torch.cat([observation, seats_GG.expand(*observation.shape[:-1], -1)], -1)

    def features(self, inputs: Tensor) -> Tensor:
        encoded = self._with_extras(self.encoder(inputs[..., : self.viewed_width]), inputs)
        return torch.cat([encoded, inputs[..., self.seen_width :]], -1) if self.seats_GG.shape[1] else encoded

    def distribution(self, inputs: Tensor, features: Tensor | None = None) -> Tensor:
        return torch.cat(self.gaussian(self.features(inputs) if features is None else features), -1)

    def gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The means and the log deviations, before squashing."""
        mean, spread = self.actor(features).chunk(2, -1)
        return mean, _LEAST_LOG_STD + _LOG_STD_RANGE * torch.sigmoid(spread + _UNTRAINED_SPREAD)

    def as_drawn(self, columns: Tensor) -> Tensor:
        return super().as_drawn(columns).clamp(-_EDGE, _EDGE).atanh()

    def action_columns(self, drawn: Tensor) -> Tensor:
        return torch.addcmul(self.centre, self.half_width, drawn.tanh())


class ChoicePolicy(PolicyNetwork):
    """One agent's logits, from the same layers as a `SquashedPolicy` has."""

    def __init__(self, role: Role, width: int, memory: Memory | None = None, compared: Sequence[int] = ()) -> None:
        super().__init__(role, width, memory, compared)
        sizes = [self.feature_width, width, width]
        self.actor = nn.Sequential(*normalised_layers(sizes), zero_linear(width, sum(self.choices)))

    def features(self, inputs: Tensor) -> Tensor:
        return self._with_extras(self.encoder(inputs[..., : self.viewed_width]), inputs)


def policy_for(role: Role, width: int, memory: Memory | None = None, compared: Sequence[int] = ()) -> PolicyNetwork:
    return (ChoicePolicy if role.actions.choices else SquashedPolicy)(role, width, memory, compared)


def squashed_entropy(log_std: Tensor, drawn: Tensor) -> Tensor:
    """An unbiased estimate, for each action, of the entropy in nats of its squashed value on a range of -1 to 1."""
    return log_std + 0.5 * math.log(2 * math.pi * math.e) + 2 * (math.log(2) - drawn - softplus(-2 * drawn))
