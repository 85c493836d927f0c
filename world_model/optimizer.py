"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradients.

On small networks that must be precise it needs several times fewer steps than Adam, and costs
little more for each. Anything that isn't a matrix gets plain Adam. So does everything under ZeRO 1
to 3, which hands the optimizer flat shards.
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

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [each for each in group["params"] if each.grad is not None]
            if not weights:
                continue
            states = [self.state[each] or self._start(each) for each in weights]
            gradients = [
                _rotated(each.grad, self._observe(each.grad, state))
                for each, state in zip(weights, states, strict=True)
            ]
            means, squares = ([state[key] for state in states] for key in ("mean", "square"))
            torch._foreach_lerp_(means, gradients, 1 - _MOMENTUM)
            torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - _SQUARES)
            directions = torch._foreach_div(means, torch._foreach_add(torch._foreach_sqrt(squares), 1e-9))
            count = states[0]["count"]
            rate = group["lr"] * (1 - _SQUARES**count) ** 0.5 / (1 - _MOMENTUM**count)
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            updates = [_restored(each, state) for each, state in zip(directions, states, strict=True)]
            torch._foreach_add_(weights, updates, alpha=-rate)

    def _start(self, weight: Tensor) -> dict[str, Any]:
        sides = [axis for axis, length in enumerate(weight.shape) if weight.ndim == 2 and 1 < length <= _MAX_SIDE]
        self.state[weight].update(
            count=0,
            mean=torch.zeros_like(weight),
            square=torch.zeros_like(weight),
            covariance={axis: weight.new_zeros(weight.shape[axis], weight.shape[axis]) for axis in sides},
            basis={},
        )
        return self.state[weight]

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
