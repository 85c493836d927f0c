"""Heads for the categorical columns of the shared state."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from world_model.data.spec import WorldSpec
from world_model.networks.encoding import constant, indices

_GAIN = 4.0  # lets near-certain outcomes be reached in few gradient steps


def choose(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    """A sample along the last axis or, without a generator, the likeliest class."""
    if generator is not None:
        uniform = torch.rand(logits.shape, generator=generator, device=logits.device).clamp_(min=1e-12)
        logits = logits - uniform.log_().neg_().log_()
    return logits.argmax(-1)


class CategoricalHeads(nn.Module):
    """A class's logit is the sum of one for the class and one for the change that reaches it.

    So "stay", "count down" and "reset to 3" are each one output, whatever the present value, and
    an untrained head predicts no change.
    Columns with equally many classes form a group and are computed together.
    """

    def __init__(self, spec: WorldSpec, width: int) -> None:
        super().__init__()
        changing_F = spec.column_mask(dynamic=True).sum(0)
        found = sorted(
            (column.classes, index) for index, column in enumerate(spec.columns) if column.classes and changing_F[index]
        )
        counts = [classes for classes, _ in found]
        self.groups = [(classes, counts.count(classes)) for classes in sorted(set(counts))]
        self.columns = constant(indices([index for _, index in found]))
        self.output = nn.Linear(width, 2 * sum(counts)) if found else None
        if self.output:
            nn.init.zeros_(self.output.weight)
            nn.init.zeros_(self.output.bias)

    def forward(self, hidden_BND: Tensor, values_BNF: Tensor) -> list[Tensor]:
        """[B, N, columns, classes] for each group."""
        if self.output is None:
            return []
        outputs = self.output(hidden_BND).split([2 * classes * count for classes, count in self.groups], -1)
        logits = []
        for output, now, (classes, count) in zip(outputs, self.split(values_BNF), self.groups, strict=True):
            by_class, by_change = output.unflatten(-1, (2, count, classes)).unbind(-3)
            change = (torch.arange(classes, device=now.device) - now[..., None]) % classes
            logits.append(_GAIN * (by_class + by_change.gather(-1, change)) + (change == 0))
        return logits

    def split(self, values_BNF: Tensor) -> Iterator[Tensor]:
        """The class indices of each group."""
        if self.groups:
            yield from values_BNF[..., self.columns].long().split([count for _, count in self.groups], -1)
