"""One learned world can serve several variants of a simulator. What tells them apart is part of the shared state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from world_model.data.episode import Episode
from world_model.data.properties import Property

VARIANT = "variant"  # as an option of `reset`, and at the start of the inputs' names
LIKE = "like"


@dataclass(frozen=True)
class Variants:
    """Each variant is a row of inputs: its numeric arguments, and then a flag for each group.

    A group is the variants that agree in all arguments that aren't numbers, and is named after one of them. The inputs
    are the last columns of every entity. They are static, and no view shows them.
    """

    names: tuple[str, ...]
    arguments: tuple[str, ...]
    groups: tuple[str, ...]  # It is empty if there is only one.
    rows: tuple[tuple[float, ...], ...]

    @property
    def properties(self) -> tuple[Property, ...]:
        names = (*(f"{VARIANT}.{name}" for name in self.arguments), *(f"{VARIANT}={name}" for name in self.groups))
        return tuple(Property(name, static=True) for name in names)

    @property
    def width(self) -> int:
        return len(self.arguments) + len(self.groups)

    @property
    def table(self) -> np.ndarray:
        """These are the rows as a state holds them."""
        return np.array(self.rows, np.float32)

    def of_seed(self, seed: int) -> int:
        """Returns the variant that the reference plays from this seed, so that a seed is enough to replay it."""
        return seed % len(self.names)

    def seed_for(self, variant: int, seed: int) -> int:
        """Returns a seed near the given one, from which the reference plays this variant."""
        return seed - self.of_seed(seed) + variant % len(self.names)

    def of_state(self, values_NF: np.ndarray, alive_N: np.ndarray) -> int | None:
        """Returns a state's variant, or None if it has the inputs of none, as an imported or inherited one may."""
        same = (self.table == values_NF[alive_N.argmax(), -self.width :]).all(1)
        return int(same.argmax()) if same.any() else None

    def of_episode(self, episode: Episode) -> int | None:
        return self.of_state(episode.values[0], episode.alive[0])

    def split(self, episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
        """Returns each variant's episodes, by its name."""
        found = [self.of_episode(episode) for episode in episodes]
        return {
            name: [episode for episode, own in zip(episodes, found, strict=True) if own == index]
            for index, name in enumerate(self.names)
        }

    def row(self, choice: Any) -> tuple[float, ...]:
        """Returns the inputs for a variant's name, or for a dict of numeric arguments between the variants' own.

        In a dict, `like` may name the variant that supplies all else.
        """
        if not isinstance(choice, Mapping):
            if not isinstance(choice, str) or choice not in self.names:
                numbers = f", or a dict with {', '.join(self.arguments)}" * bool(self.arguments)
                raise ValueError(f"There is no variant {choice!r}. Choose {', '.join(self.names)}{numbers}.")
            return self.rows[self.names.index(choice)]
        if unknown := [name for name in choice if name not in (*self.arguments, LIKE)]:
            known = ", ".join(self.arguments) or "none, so choose a variant by its name"
            raise ValueError(
                f"{unknown[0]!r} isn't a numeric argument that the variants differ in. Those are: {known}."
            )
        if LIKE not in choice and (self.groups or len(choice) < len(self.arguments)):
            raise ValueError(
                f"The variants differ in more than {', '.join(choice) or 'that'}. Name the one that supplies the rest, "
                f"as in { ({LIKE: self.names[0], **choice})!r}."
            )
        row = list(self.row(choice.get(LIKE, self.names[0])))
        for index, name in enumerate(self.arguments):
            low, high = (bound(own[index] for own in self.rows) for bound in (min, max))
            value = choice.get(name, row[index])
            if not isinstance(value, Real) or not np.float32(low) <= np.float32(value) <= np.float32(high):
                raise ValueError(f"The model has learned {name} from {low:g} to {high:g}, so it can't be {value!r}.")
            row[index] = float(value)
        return tuple(row)

    def choice(self, row: np.ndarray) -> str | dict[str, Any]:
        """This is the reverse of `row`."""
        if (same := (self.table == row).all(1)).any():
            return self.names[same.argmax()]
        like = {LIKE: self.groups[row[len(self.arguments) :].argmax()]} if self.groups else {}
        return like | dict(zip(self.arguments, row.tolist(), strict=False))
