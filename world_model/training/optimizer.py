"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradients.

On small networks that must be precise it needs several times fewer steps than Adam, and costs
little more for each. Anything that isn't a matrix gets plain Adam, and so does a matrix that ZeRO
has cut between ranks.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_REFRESH_EVERY = 20
_MAX_SIDE = 512  # a longer side isn't rotated: its eigenvectors would cost too much
_MOMENTUM, _SQUARES = 0.9, 0.98


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Any], lr: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": 0.0})
        self.layouts: dict[Tensor, list[torch.Size]] = {}  # the shapes that lie end to end in a flat shard

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parts = [part for weight in group["params"] if weight.grad is not None for part in self._parts(weight)]
            if not parts:
                continue
            weights, states = [weight for weight, _, _ in parts], [state for _, _, state in parts]
            gradients = [_rotated(gradient, self._observe(gradient, state)) for _, gradient, state in parts]
            means, squares = ([state[key] for state in states] for key in ("mean", "square"))
            torch._foreach_lerp_(means, gradients, 1 - _MOMENTUM)
            torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - _SQUARES)
            directions = torch._foreach_div(means, torch._foreach_add(torch._foreach_sqrt(squares), 1e-9))
            count = states[0]["count"]
            rate = group["lr"] * (1 - _SQUARES**count) ** 0.5 / (1 - _MOMENTUM**count)
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            updates = [_restored(direction, state) for direction, state in zip(directions, states, strict=True)]
            torch._foreach_add_(weights, updates, alpha=-rate)

    def _parts(self, weight: Tensor) -> list[tuple[Tensor, Tensor, dict[str, Any]]]:
        """Each with its gradient and its state."""
        assert weight.grad is not None
        state = self.state[weight]
        if not (shapes := self.layouts.get(weight)):
            return [(weight, weight.grad, state or self._start(weight, state))]
        weights, gradients = (
            [part.view(shape) for part, shape in zip(flat.split([*map(torch.Size.numel, shapes)]), shapes, strict=True)]
            for flat in (weight, weight.grad)
        )
        if "parts" not in state:
            state["parts"] = [self._start(part, {}) for part in weights]
        return list(zip(weights, gradients, state["parts"], strict=True))

    @staticmethod
    def _start(weight: Tensor, state: dict[str, Any]) -> dict[str, Any]:
        sides = [axis for axis, length in enumerate(weight.shape) if weight.ndim == 2 and 1 < length <= _MAX_SIDE]
        state.update(
            count=0,
            mean=torch.zeros_like(weight),
            square=torch.zeros_like(weight),
            covariance={axis: weight.new_zeros(weight.shape[axis], weight.shape[axis]) for axis in sides},
            basis={},
        )
        return state

    @staticmethod
    def _observe(gradient: Tensor, state: dict[str, Any]) -> dict[str, Any]:
        """Tracks the covariance of each side, and now and then turns the basis toward its eigenvectors."""
        for axis, covariance in state["covariance"].items():
            rows = gradient if axis == 0 else gradient.T
            covariance.addmm_(rows, rows.T, beta=_SQUARES, alpha=1 - _SQUARES)
        if state["covariance"] and state["count"] % _REFRESH_EVERY == 0:
            mean = _restored(state["mean"], state)
            for axis, covariance in state["covariance"].items():
                basis = state["basis"].get(axis, torch.eye(len(covariance), device=covariance.device))
                turned = covariance @ basis / (covariance.trace() + 1e-30) + 1e-7 * basis
                order = (basis * turned).sum(0).argsort(descending=True, stable=True)
                state["square"] = state["square"].index_select(axis, order)
                state["basis"][axis] = torch.linalg.qr(turned[:, order]).Q if state["count"] else basis
            state["mean"] = _rotated(mean, state)
        state["count"] += 1
        return state


def _rotated(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    for axis, basis in state["basis"].items():
        matrix = basis.T @ matrix if axis == 0 else matrix @ basis
    return matrix


def _restored(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    for axis, basis in state["basis"].items():
        matrix = basis @ matrix if axis == 0 else matrix @ basis.T
    return matrix
