"""This module takes pictures with the simulator's own `render()`, for a world whose adapter draws none."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from prowl.errors import ReferenceFault
from prowl.worlds.failures import SimulatorFailure
from prowl.worlds.loading.environments import as_built, innermost
from prowl.worlds.reference.reference import Reference
from world_model.data.frames import PATCH, FramePacker

RENDER_MODE = "rgb_array"
_WIDEST = 16  # One side of a frame is at most this many times the other.
_LOG = logging.getLogger(__name__)


def switch_on(reference: Reference) -> bool:
    """Asks the simulator for arrays, and says whether that is new to it. If so, it should be reset again."""
    switched = False
    for env in _layers(reference.env):
        if getattr(env, "render_mode", None) != RENDER_MODE:
            with suppress(AttributeError):  # It may be a property that can't be set.
                env.render_mode, switched = RENDER_MODE, True
    return switched


class Film:
    """A film holds the frames of one episode, from the state that the simulator is in when it is made."""

    def __init__(self, reference: Reference, side: int) -> None:
        """Frames are shrunk to about `side` squared pixels. All get the shape of the first."""
        self._reference, first = reference, _picture(reference)
        self._packer = FramePacker(_resized(first, shrunk_shape(first.height, first.width, side)))

    def add_frame(self) -> None:
        self._packer.add(_resized(_picture(self._reference), self._packer.shape))

    def packed(self) -> bytes:
        return self._packer.packed()


def shrunk_shape(rows: int, columns: int, side: int) -> tuple[int, int]:
    """Keeps the proportions as well as whole patches can. A small picture is never made much larger."""
    scale = min(1.0, side / math.sqrt(rows * columns))
    rows, columns = (PATCH * max(1, round(length * scale / PATCH)) for length in (rows, columns))
    return min(rows, _WIDEST * columns), min(columns, _WIDEST * rows)


def why_no_pictures(reference: Reference) -> str | None:
    """Resets the simulator and tries its `render()`. Returns what went wrong, if anything did."""
    reference.reset(reference.first_seed)
    try:
        if switch_on(reference):
            reference.reset(reference.first_seed)
        _picture(reference)
    except SimulatorFailure as failure:
        return str(failure).rstrip(".")
    return None


def require_pictures(reference: Reference) -> None:
    if reason := why_no_pictures(reference):
        raise ReferenceFault(
            f"World {reference.name!r} gives no frames, so there is nothing for a renderer to learn. {reason}. "
            f"With render_mode={RENDER_MODE!r} its render() must return a picture, "
            "or its adapter needs `camera` and `draw`."
        )
    if len(_picture(reference).getcolors(1) or ()) == 1:
        _LOG.warning("The first frame of world %r is blank. If SDL_VIDEODRIVER is dummy, unset it.", reference.name)


def _picture(reference: Reference) -> Image.Image:
    with reference.blamed("render"):
        return Image.fromarray(_checked(as_built(reference.env).render())).convert("RGB")


def _resized(picture: Image.Image, shape: tuple[int, int]) -> np.ndarray:
    return np.asarray(picture.resize(shape[::-1], Image.Resampling.BOX))


def _layers(env: Any) -> Iterator[Any]:
    yield (inner := innermost(env))
    if hasattr(inner, "single_agent_env"):  # MaMuJoCo
        yield inner.single_agent_env.unwrapped


def _checked(picture: Any) -> np.ndarray:
    """Takes grey, RGB or RGBA pictures, of whole numbers to 255 or of floats to 1."""
    array = np.asarray(picture)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype.kind not in "uif" or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        given = f"an array of {array.shape}" if array.ndim else repr(picture)[:40]
        raise ValueError(f"it gave {given}, and not an array of (rows, columns, 3)")
    if array.dtype == np.uint8:
        return array
    top = 1 if array.dtype.kind == "f" else 255
    if not (array.min() >= 0 and array.max() <= top):
        raise ValueError(f"it gave {array.dtype} from {array.min():g} to {array.max():g}, which must be 0 to {top}")
    return (array * (255 / top)).round().astype(np.uint8)
