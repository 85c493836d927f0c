"""Turns the keys that a person holds into an action."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prowl.worlds.adapter import Control
from world_model.data.spaces import Space

_KEYS = (*(f"Digit{digit}" for digit in "1234567890"), *(f"Key{letter}" for letter in "QWERTYUIOPASDFGHJKLZ"))
_AXES = ("ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", *_KEYS)


@dataclass(frozen=True)
class Button:
    label: str
    keys: tuple[str, ...]
    columns: dict[int, float]  # These replace columns of the idle action.


@dataclass(frozen=True)
class Pad:
    """A seat's gamepad has buttons, and an action for when none is held."""

    idle: np.ndarray
    buttons: tuple[Button, ...]

    def action(self, held: Sequence[int]) -> np.ndarray:
        """Returns the action for these buttons. Of two that set one column, the later wins."""
        row = self.idle.copy()
        for index in held:
            row[list(self.buttons[index].columns)] = list(self.buttons[index].columns.values())
        return row


def pad_for(space: Space, declared: Sequence[Control]) -> Pad:
    """Without declared controls, each choice gets a key, and so does each end of a continuous column."""
    idle = np.clip(0, *space.flat_bounds).astype("f4")
    if declared:
        idle = next((space.flatten(control.action) for control in declared if not control.keys), idle)
        rows = [(control, space.flatten(control.action)) for control in declared if control.keys]
        buttons = (
            Button(control.label, tuple(control.keys), {int(at): float(row[at]) for at in np.flatnonzero(row != idle)})
            for control, row in rows
        )
        return Pad(idle, tuple(buttons))
    choices: list[tuple[str, int, float]] = []
    for index, column in enumerate(space.without_huge_bounds().columns):
        name = "Action" if space.width == 1 else f"Action[{index}]"
        if column.classes:
            first = space.low[index] if space.low else 0
            choices += [(f"{name} {first + choice:g}", index, choice) for choice in range(1, column.classes)]
        else:
            ends = np.nan_to_num([column.low, column.high], neginf=idle[index] - 1, posinf=idle[index] + 1)
            choices += [(f"{name} {end:g}", index, float(end)) for end in ends]
    keyed = zip(choices, _KEYS if len(space.choices) == space.width else _AXES, strict=False)
    return Pad(idle, tuple(Button(label, (key,), {index: value}) for (label, index, value), key in keyed))
