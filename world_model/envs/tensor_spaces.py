"""A `TensorSpace` does for a batch of tensors what `Space.flatten` and `Space.unflatten` do for one value."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from world_model.data.spaces import Space
from world_model.networks.encoding import constant


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Applies `change` to each array in a value, which may be nested in dicts and tuples."""
    if isinstance(value, dict):
        return {key: map_leaves(change, part) for key, part in value.items()}
    return tuple(map_leaves(change, part) for part in value) if isinstance(value, tuple) else change(value)


class TensorSpace(nn.Module):
    """A batch of a Dict or Tuple space is a dict or a tuple of batches, as in Gymnasium's vector environments."""

    def __init__(self, space: Space, *, clip: bool = True) -> None:
        """Without `clip`, continuous numbers may lie outside the declared bounds."""
        super().__init__()
        self.space, self.dtype = space, getattr(torch, space.dtype)
        self.parts: Any = nn.ModuleList(TensorSpace(part, clip=clip) for part in space.parts)
        exact = torch.float32 if self.dtype == torch.float32 and not space.origin else torch.float64
        self.low, self.high = (constant(torch.tensor(bound, dtype=exact)) for bound in (space.low, space.high))
        self.bounded = (clip or space.categorical) and any(map(math.isfinite, (*space.low, *space.high)))
        origin = space.low if space.categorical else space.origin  # A row holds each value minus this.
        self.origin = constant(torch.tensor(origin, dtype=exact)) if any(origin) else None

    def flatten(self, values: Any, count: int) -> Tensor:
        """Turns `count` values into rows, [count, width]. It checks their shape, and not their range."""
        space = self.space
        if space.parts:
            named = zip(space.keys, self.parts, strict=True)
            return torch.cat([part.flatten(values[key], count) for key, part in named], -1)
        tensor, shape = torch.as_tensor(values, device=self.low.device), (count, *space.shape)
        if tensor.shape != shape and not (space.width == 1 and tensor.shape in ((count,), (count, 1))):
            raise ValueError(f"the shape is {tuple(tensor.shape)}, and should be {shape}")
        rows = tensor.reshape(count, space.width)
        return (rows if self.origin is None else rows.to(self.origin.dtype) - self.origin).float()

    def unflatten(self, rows: Tensor) -> Any:
        """Returns the nearest values that the space contains, in its shape and dtype. `rows` is [..., width]."""
        space = self.space
        if space.parts:
            pieces = rows.split([part.width for part in space.parts], -1)
            values = [part.unflatten(piece) for part, piece in zip(self.parts, pieces, strict=True)]
            return tuple(values) if space.type == "Tuple" else dict(zip(space.keys, values, strict=True))
        numbers = rows.to(self.low.dtype) if self.origin is None else rows + self.origin
        if self.bounded:
            numbers = numbers.clamp(self.low, self.high)
        if not self.dtype.is_floating_point:
            numbers = numbers.round()
        return numbers.to(self.dtype).reshape((*rows.shape[:-1], *space.shape))
