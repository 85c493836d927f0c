"""RLlib's categorical distributions, with a KL divergence that stays finite.

Torch's is infinite once a probability rounds to zero, which a sure policy's do.
"""

from typing import Any

from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchMultiCategorical
from torch import Tensor


class Categorical(TorchCategorical):
    def kl(self, other: Any) -> Tensor:
        own, theirs = self.logits.log_softmax(-1), other.logits.log_softmax(-1)
        return (own.exp() * (own - theirs)).sum(-1)


class MultiCategorical(TorchMultiCategorical):
    def __init__(self, categoricals: list[TorchCategorical]) -> None:
        super().__init__([Categorical(logits=each.logits) for each in categoricals])
