"""The policy for an action space that has both discrete and continuous parts."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from agents.policies.memory import Memory
from agents.policies.network import ILLEGAL, PolicyNetwork
from world_model.data.spec import Role
from world_model.networks.categorical import choose
from world_model.networks.encoding import action_range, constant, indices


class MixedPolicy(PolicyNetwork):
    """Its outputs are the logits of the discrete columns, and then a Gaussian over the continuous ones.

    A drawn action has the discrete columns first. `action_columns` puts them in the order of the space.
    """

    def __init__(self, role: Role, width: int, memory: Memory | None = None, compared: Sequence[int] = ()) -> None:
        super().__init__(role, width, memory, compared)
        columns = role.actions.columns
        continuous = [column for column in columns if not column.classes]
        self.means = nn.Linear(width, len(continuous))
        nn.init.orthogonal_(self.means.weight, 0.01)
        nn.init.zeros_(self.means.bias)
        self.log_std = nn.Parameter(torch.full((len(continuous),), -0.5))
        self.centre, self.half_width = map(constant, action_range(columns))
        self.low, self.high = map(constant, torch.tensor([(column.low, column.high) for column in continuous]).T)
        self.drawn_order = constant(indices(sorted(range(len(columns)), key=lambda index: not columns[index].classes)))
        self.space_order = constant(self.drawn_order.argsort())

    def distribution(self, inputs: Tensor, features: Tensor | None = None) -> Tensor:
        hidden = self.actor[:-1](self.features(inputs) if features is None else features)
        logits, means, mask = self.actor[-1](hidden), self.means(hidden), inputs[..., self.seen_width :]
        if mask.shape[-1]:
            logits = logits + (1 - mask) * ILLEGAL
        return torch.cat([logits, means, self.log_std.clamp(-3, 1).expand_as(means)], -1)

    def draw(self, distribution: Tensor, generator: torch.Generator | None) -> Tensor:
        *logits, mean, log_std = self._parts(distribution)
        chosen = torch.stack([choose(part, generator) for part in logits], -1)
        if generator is not None:
            mean = mean + log_std.exp() * torch.randn(mean.shape, generator=generator, device=mean.device)
        return torch.cat([chosen.float(), mean], -1)

    def log_probability(self, distribution: Tensor, drawn: Tensor) -> Tensor:
        *logits, mean, log_std = self._parts(distribution)
        discrete = super().log_probability(torch.cat(logits, -1), drawn[..., : len(logits)].long())
        distance = (drawn[..., len(logits) :] - mean) / log_std.exp()
        return discrete + (-0.5 * distance.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def as_drawn(self, columns: Tensor) -> Tensor:
        chosen, numbers = columns[..., self.drawn_order].tensor_split([len(self.choices)], -1)
        return torch.cat([chosen, (numbers - self.centre) / self.half_width], -1)

    def action_columns(self, drawn: Tensor) -> Tensor:
        chosen, scaled = drawn.tensor_split([len(self.choices)], -1)
        numbers = (self.centre + self.half_width * scaled).clamp(self.low, self.high)
        return torch.cat([chosen, numbers], -1)[..., self.space_order]

    def _parts(self, distribution: Tensor) -> tuple[Tensor, ...]:
        return distribution.split([*self.choices, len(self.log_std), len(self.log_std)], -1)
