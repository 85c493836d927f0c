"""RLlib's categorical distributions, with a KL divergence that stays finite.

Torch's is infinite once a probability rounds to zero, which a sure policy's do.
"""

from typing import Any

import torch
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchCategorical,
    TorchDiagGaussian,
    TorchDistribution,
    TorchMultiCategorical,
)
from torch import Tensor

from world_model.data.spaces import describe_actions


class Categorical(TorchCategorical):
    def kl(self, other: Any) -> Tensor:
        own, theirs = self.logits.log_softmax(-1), other.logits.log_softmax(-1)
        return (own.exp() * (own - theirs)).sum(-1)


class MultiCategorical(TorchMultiCategorical):
    def __init__(self, categoricals: list[TorchCategorical]) -> None:
        super().__init__([Categorical(logits=part.logits) for part in categoricals])


class Mixed(TorchDistribution):
    """Independent categoricals and then a Gaussian, laid out as `MixedPolicy` lays them out."""

    def __init__(self, discrete: Any, continuous: Any, columns: int) -> None:
        self._discrete, self._continuous, self._columns = discrete, continuous, columns

    @classmethod
    def from_logits(cls, logits: Tensor, choices: Any = (), **kwargs: Any) -> "Mixed":
        discrete, continuous = logits.tensor_split([sum(choices)], -1)
        categoricals = MultiCategorical([Categorical(logits=part) for part in discrete.split(list(choices), -1)])
        return cls(categoricals, TorchDiagGaussian.from_logits(continuous), len(choices))

    def logp(self, value: Any, **kwargs: Any) -> Tensor:
        chosen, numbers = value.tensor_split([self._columns], -1)
        return self._discrete.logp(chosen.long()) + self._continuous.logp(numbers)

    def entropy(self) -> Tensor:
        return self._discrete.entropy() + self._continuous.entropy()

    def kl(self, other: Any) -> Tensor:
        return self._discrete.kl(other._discrete) + self._continuous.kl(other._continuous)

    def sample(self, **kwargs: Any) -> Tensor:
        return torch.cat([self._discrete.sample().float(), self._continuous.sample()], -1)

    def _get_torch_distribution(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("A mixed distribution is made of several of torch's.")

    @staticmethod
    def required_input_dim(space: Any, **kwargs: Any) -> int:
        return sum(column.classes or 2 for column in describe_actions(space, "a policy").columns)
