"""The small things that a spec declares: view terms, the grid, the camera and invariants."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Own:
    """View term: a property of the observer."""

    property: str
    term: Literal["own"] = "own"


@dataclass(frozen=True)
class Others:
    """View term: a property of every other entity of these kinds, in slot order.

    With `relative`, the observer's own value is subtracted. An absent entity shows as zeros.
    """

    kinds: tuple[str, ...]
    property: str
    relative: bool = False
    term: Literal["others"] = "others"


@dataclass(frozen=True)
class Nearest:
    """View term: `count` rows for the nearest shown entities of these kinds, within `radius` on each axis.

    On a grid they must be in line of sight too. A row is 1, the offset, a flag for each of `kinds`, and
    the `properties` (0 where a kind lacks one). Ties go to the earlier slot, and spare rows are zeros.
    """

    kinds: tuple[str, ...]
    count: int
    radius: float
    properties: tuple[str, ...] = ()
    term: Literal["nearest"] = "nearest"


@dataclass(frozen=True)
class Surroundings:
    """View term: the square of tiles round the observer. One out of sight shows as the number of tile classes."""

    radius: int
    term: Literal["surroundings"] = "surroundings"


ViewTerm = Own | Others | Nearest | Surroundings


@dataclass(frozen=True)
class Grid:
    """Static geometry: each episode has a map of tiles, indexed [x, y], and positions are its whole cells."""

    tiles: tuple[str, ...]  # by class; all that lies off the map counts as the first
    opaque: tuple[str, ...] = ()  # these block lines of sight
    reach: int = 1  # the most cells that anything moves in a step, on each axis


@dataclass(frozen=True)
class Camera:
    """A frame is a square of patches, with x to the right and y downward. On a grid a patch is a cell."""

    radius: int  # patches on each side of the middle one
    pixels: int  # across a patch
    unit: float = 1.0  # the length in the world that a patch shows
    centre: tuple[float, float] | None = None  # where it is fixed. Unset, it follows the viewer.

    @property
    def side(self) -> int:
        return 2 * self.radius + 1

    @property
    def size(self) -> int:
        """Pixels across a frame."""
        return self.side * self.pixels


@dataclass(frozen=True)
class Range:
    """Inclusive bounds on a property with one component."""

    property: str
    low: float
    high: float


@dataclass(frozen=True)
class OffTiles:
    """Invariant: entities of these kinds are never on these tiles."""

    kinds: tuple[str, ...]
    tiles: tuple[str, ...]
    invariant: Literal["off_tiles"] = "off_tiles"


@dataclass(frozen=True)
class Apart:
    """Invariant: no two shown entities of these kinds are closer than `distance`."""

    kinds: tuple[str, ...]
    distance: float = 1.0
    invariant: Literal["apart"] = "apart"


@dataclass(frozen=True)
class InRange:
    """Invariant: a property of these kinds stays within bounds."""

    kinds: tuple[str, ...]
    range: Range
    invariant: Literal["in_range"] = "in_range"


# Invariants are measured and never enforced: a broken one is a sign that the model is wrong.
Invariant = OffTiles | Apart | InRange
