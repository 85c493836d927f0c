"""One kind's policy and critic, in plain torch so that a trained team runs without Ray."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from agents.policies.entity_encoder import EntityEncoder
from agents.policies.memory import Memory
from world_model.data.spec import Role
from world_model.networks.categorical import choose
from world_model.networks.comparisons import Comparisons
from world_model.networks.encoding import ColumnEncoder, action_range, columns_at, constant, squash

ILLEGAL = -1e4


def _perceptron(sizes: list[int], gain: float) -> nn.Sequential:
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in itertools.pairwise(sizes)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, gain if layer is layers[-1] else 1.4)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*(module for layer in layers[:-1] for module in (layer, nn.Hardswish())), layers[-1])


class PolicyNetwork(nn.Module):
    """Takes the rows that `inputs` builds from raw observations.

    Its outputs are the inputs of an action distribution: logits, or a Gaussian's means and log
    deviations over actions scaled to [-1, 1].
    """

    def __init__(self, role: Role, width: int, memory: Memory | None = None, compared: Sequence[int] = ()) -> None:
        super().__init__()
        self.role, self.memory = role, memory
        self.choices = list(role.actions.choices)
        self.viewed_width = role.observations.width + sum(listing.width for listing in role.listings)
        self.seen_width = self.viewed_width + (memory.input_width if memory else 0)
        self.input_width = self.seen_width + (sum(self.choices) if role.mask else 0)
        self.encoder = EntityEncoder(role, width) if role.listings else ColumnEncoder(role.observations.columns)
        self.comparisons = Comparisons(compared) if compared else None
        self.feature_width = self.encoder.width + (memory.feature_width if memory else 0)
        self.feature_width += self.comparisons.width if self.comparisons else 0
        hidden = [self.feature_width, width] if role.listings else [self.feature_width, width, width]
        self.actor = _perceptron([*hidden, sum(self.choices) or role.actions.width], gain=0.01)
        self.critic = _perceptron([*hidden, 1], gain=0.5)
        if not self.choices:
            self.log_std = nn.Parameter(torch.full((role.actions.width,), -0.5))
            centre, half = action_range(role.actions.columns)
            self.centre, self.half_width = constant(centre), constant(half)
            self.low, self.high = map(constant, torch.tensor(role.actions.flat_bounds, dtype=torch.float32))

    def inputs(
        self,
        observation: Tensor,
        earlier: Tensor,
        mask: Tensor,
        seats: list[int] | None = None,
        memory: Tensor | None = None,
    ) -> Tensor:
        """`earlier` is the observation or inputs of the step before, of which only listed entities are remembered.

        `seats` says which of the kind's agents the rows belong to, unless there is a row for each. A policy with a
        memory needs each agent's `memory`, which `self.memory` keeps up to date.
        """
        remembered = [columns_at(earlier, self.encoder.remembered)] if isinstance(self.encoder, EntityEncoder) else []
        return torch.cat([observation, *remembered, *self._recalled(observation, memory), mask], -1)

    def features(self, inputs: Tensor) -> Tensor:
        encoded = self.encoder(inputs[..., : self.viewed_width])
        return self._with_extras(encoded if self.role.listings else squash(encoded), inputs)

    def _recalled(self, observation: Tensor, memory: Tensor | None) -> list[Tensor]:
        if not self.memory:
            return []
        if memory is None:
            raise ValueError(f"The policy of {self.role.name!r} has a memory, and its inputs need one.")
        return [self.memory.inputs(memory, observation)]

    def _with_extras(self, encoded: Tensor, inputs: Tensor) -> Tensor:
        if self.comparisons:
            encoded = torch.cat([encoded, self.comparisons(inputs)], -1)
        if not self.memory:
            return encoded
        return torch.cat([encoded, self.memory(inputs[..., self.viewed_width : self.seen_width])], -1)

    def distribution(self, inputs: Tensor, features: Tensor | None = None) -> Tensor:
        outputs = self.actor(self.features(inputs) if features is None else features)
        if not self.choices:
            return torch.cat([outputs, self.log_std.clamp(-3, 1).expand_as(outputs)], -1)
        mask = inputs[..., self.seen_width :]
        logits = outputs + (1 - mask) * ILLEGAL if mask.shape[-1] else outputs
        return self.memory.steer(logits, inputs[..., self.viewed_width : self.seen_width]) if self.memory else logits

    def draw(self, distribution: Tensor, generator: torch.Generator | None) -> Tensor:
        """A sample or, without a generator, the likeliest action."""
        if self.choices:
            return torch.stack([choose(logits, generator) for logits in distribution.split(self.choices, -1)], -1)
        mean, log_std = distribution.chunk(2, -1)
        if generator is None:
            return mean
        return mean + log_std.exp() * torch.randn(mean.shape, generator=generator, device=mean.device)

    def log_probability(self, distribution: Tensor, drawn: Tensor) -> Tensor:
        if self.choices:
            pairs = zip(distribution.split(self.choices, -1), drawn.split(1, -1), strict=True)
            return torch.cat([logits.log_softmax(-1).gather(-1, choice) for logits, choice in pairs], -1).sum(-1)
        mean, log_std = distribution.chunk(2, -1)
        return (-0.5 * ((drawn - mean) / log_std.exp()).square() - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def as_drawn(self, columns: Tensor) -> Tensor:
        """The reverse of `action_columns`."""
        return columns.long() if self.choices else (columns - self.centre) / self.half_width

    def action_columns(self, drawn: Tensor) -> Tensor:
        """A drawn action as the world takes it."""
        return drawn.float() if self.choices else (self.centre + self.half_width * drawn).clamp(self.low, self.high)
