"""A loaded world begins each episode at one of the reference's own first states, in the variant that was picked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from world_model.data.state import State
from world_model.data.variants import VARIANT, Variants
from world_model.envs.given_states import ACTION_MASK, OBSERVATION, STATE, TILES

_OPTIONS = (OBSERVATION, ACTION_MASK, STATE, TILES, VARIANT)
_API_TESTS_OPTION = "options"  # PettingZoo's `parallel_api_test` passes this one to every environment.


class FirstStates:
    """This draws a first state for each of some worlds. A world keeps the variant that it was given until the next.

    A world that was given none gets one at random for each episode. Between variants, it starts as the nearest does.
    """

    def __init__(self, resets: State, variants: Variants | None, worlds: int) -> None:
        self._bank, self._variants, self._worlds, self._device = resets, variants, worlds, resets.step_B.device
        if variants:  # The bank is sorted into a stretch for each distinct row of inputs.
            inputs = self._inputs(resets)
            self._recorded, stretch_K, counts = np.unique(inputs, axis=0, return_inverse=True, return_counts=True)
            self._bank = resets[torch.from_numpy(stretch_K.argsort(kind="stable"))]
            self._spans_G2 = torch.from_numpy(np.stack([counts.cumsum() - counts, counts], 1)).to(self._device)
            self._listed = self._located(variants.table)
            self._picked = [part[:1].repeat_interleave(worlds, 0) for part in self._listed]
            self._is_picked_B1 = torch.zeros(worlds, 1, dtype=torch.bool, device=self._device)

    def heed(self, options: Mapping[str, Any] | None, mask_B: Tensor | None = None) -> None:
        """Gives the flagged worlds the option `variant`: what `Variants.row` takes, None, or a list of those."""
        options = options or {}
        variant: Any = options.get(VARIANT)
        if self._variants and (stray := {name: options[name] for name in self._variants.arguments if name in options}):
            raise ValueError(f"Numeric arguments go inside one option, as in options={ ({VARIANT: stray})!r}.")
        if unknown := [name for name in options if name not in (*_OPTIONS, _API_TESTS_OPTION)]:
            raise ValueError(f"reset has no option {unknown[0]!r}. Its options are {', '.join(_OPTIONS)}.")
        if not self._variants:
            if variant is not None:
                raise ValueError("This world has no variants. Train it with world.variants.")
            return
        if VARIANT not in options:
            return
        listed = isinstance(variant, Sequence | np.ndarray) and not isinstance(variant, str)
        choices = list(variant) if listed else [variant]
        if listed and len(choices) != self._worlds:
            raise ValueError(f"A list of variants needs one for each of {self._worlds} worlds, not {len(choices)}.")
        rows = [self._variants.rows[0] if choice is None else self._variants.row(choice) for choice in choices]
        given_B1 = torch.tensor([[choice is not None] for choice in choices], device=self._device)
        heeds_B1 = torch.ones_like(self._is_picked_B1) if mask_B is None else mask_B[:, None]
        pairs = zip(self._located(np.array(rows, np.float32)), self._picked, strict=True)
        self._picked = [torch.where(heeds_B1, new, old) for new, old in pairs]
        self._is_picked_B1 = torch.where(heeds_B1, given_B1, self._is_picked_B1)

    def draw(self, generator: torch.Generator) -> State:
        def numbers(below: int) -> Tensor:
            return torch.randint(below, (self._worlds,), generator=generator, device=self._device)

        if not self._variants:
            return self._bank[numbers(len(self._bank))]
        variant_B, pairs = numbers(len(self._variants.names)), zip(self._picked, self._listed, strict=True)
        inputs_BD, span_B2 = (torch.where(self._is_picked_B1, own, listed[variant_B]) for own, listed in pairs)
        state, width = self._bank[span_B2[:, 0] + numbers(2**30) % span_B2[:, 1]], self._variants.width
        state.values_BNF[..., -width:] = inputs_BD[:, None]
        state.past_values_BHNF[..., -width:] = inputs_BD[:, None, None]
        return state

    def variants_in(self, state: State) -> list[Any]:
        """Returns the variant of each world, in a form that `heed` takes."""
        if not self._variants:
            return [None] * len(state)
        return [self._variants.choice(row) for row in self._inputs(state)]

    def _inputs(self, state: State) -> np.ndarray:
        assert self._variants
        values_BNF, alive_BN = state.values_BNF.numpy(force=True), state.alive_BN.numpy(force=True)
        return values_BNF[np.arange(len(state)), alive_BN.argmax(1), -self._variants.width :]

    def _located(self, rows_BD: np.ndarray) -> list[Tensor]:
        """Returns the rows, and for each the start and the length of the bank's stretch whose inputs are nearest."""
        assert self._variants
        scale_D = np.ptp(self._variants.table, axis=0)
        scale_D[len(self._variants.arguments) :] = 1 / self._variants.width  # Its own group comes before all else.
        gaps_BG = np.stack([np.abs((rows_BD - row) / scale_D).sum(1) for row in self._recorded], 1)
        return [torch.from_numpy(rows_BD).to(self._device), self._spans_G2[torch.from_numpy(gaps_BG.argmin(1))]]
