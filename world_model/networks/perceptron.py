"""The perceptron that the dense model, its policies and their critic are made of."""

import itertools
from collections.abc import Sequence

from torch import nn


def normalised_layers(sizes: Sequence[int]) -> list[nn.Module]:
    """Hidden layers with LayerNorm, which keeps a network trainable while its data shifts from cycle to cycle."""
    return [
        layer
        for inputs, outputs in itertools.pairwise(sizes)
        for layer in (nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Hardswish())
    ]


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """An output layer that starts by predicting zero."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
