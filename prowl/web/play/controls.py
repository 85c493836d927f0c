"""From the keys that a person holds to an action."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prowl.worlds.adapter import Control
from world_model.spaces import Space

_KEYS = (*(f"Digit{each}" for each in "1234567890"), *(f"Key{each}" for each in "QWERTYUIOPASDFGHJKLZ"))
_AXES = ("ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", *_KEYS)


@dataclass(frozen=True)
class Button:
    label: str
    keys: tuple[str, ...]
    columns: dict[int, float]  # what it changes in the idle action


@dataclass(frozen=True)
class Pad:
    idle: np.ndarray
    buttons: tuple[Button, ...]

    def action(self, held: Sequence[int]) -> np.ndarray:
        """Of two buttons that set one column, the later wins."""
        row = self.idle.copy()
        for index in held:
            row[list(self.buttons[index].columns)] = list(self.buttons[index].columns.values())
        return row


def pad_for(space: Space, declared: Sequence[Control]) -> Pad:
    """Undeclared, each choice gets a key, and each continuous column a key for either end, while keys last."""
    idle = np.zeros(space.width, np.float32) if space.categorical else np.clip(0, space.low, space.high).astype("f4")
    if declared:
        idle = next((space.flatten(each.action) for each in declared if not each.keys), idle)
        rows = [(each, space.flatten(each.action)) for each in declared if each.keys]
        buttons = (
            Button(each.label, tuple(each.keys), {int(at): float(row[at]) for at in np.flatnonzero(row != idle)})
            for each, row in rows
        )
        return Pad(idle, tuple(buttons))
    choices: list[tuple[str, int, float]] = []
    for index, column in enumerate(space.columns):
        name = "Action" if space.width == 1 else f"Action[{index}]"
        if column.classes:
            choices += [(f"{name} {space.low[index] + each:g}", index, each) for each in range(1, column.classes)]
        else:
            ends = np.nan_to_num([column.low, column.high], neginf=idle[index] - 1, posinf=idle[index] + 1)
            choices += [(f"{name} {end:g}", index, float(end)) for end in ends]
    keyed = zip(choices, _KEYS if space.categorical else _AXES, strict=False)
    return Pad(idle, tuple(Button(label, (key,), {index: value}) for (label, index, value), key in keyed))
