"""An episode's recorded frames are stored as one compressed string of bytes, without loss."""

import struct
import zlib

import numpy as np

PATCH = 8  # A frame's sides are multiples of this many pixels.
_HEADER = struct.Struct(">HH")


class FramePacker:
    """Each frame is stored as its difference from the one before, so that what stands still takes no room."""

    def __init__(self, first: np.ndarray) -> None:
        self._last, self._compressor = np.zeros_like(first), zlib.compressobj()
        self._parts = [_HEADER.pack(*first.shape[:2])]
        self.add(first)

    @property
    def shape(self) -> tuple[int, int]:
        return frame_shape(self._parts[0])

    def add(self, frame: np.ndarray) -> None:
        self._parts.append(self._compressor.compress((frame - self._last).tobytes()))
        self._last = frame

    def packed(self) -> bytes:
        return b"".join([*self._parts, self._compressor.copy().flush()])


def unpack_frames(data: bytes, most: int | None = None) -> np.ndarray:
    """Returns [states, rows, columns, 3] bytes, for the first `most` states or for all."""
    rows, columns = frame_shape(data)
    pixels = zlib.decompressobj().decompress(data[_HEADER.size :], (most or 0) * rows * columns * 3)
    frames = np.frombuffer(bytearray(pixels), np.uint8).reshape(-1, rows, columns, 3)
    for index in range(1, len(frames)):  # This is many times quicker than `cumsum`.
        frames[index] += frames[index - 1]
    return frames


def frame_shape(data: bytes) -> tuple[int, int]:
    """Returns the rows and columns of packed frames."""
    rows, columns = _HEADER.unpack_from(data)
    return rows, columns
