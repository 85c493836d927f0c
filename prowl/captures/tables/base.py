"""Every format gives named columns, and batches of cells that know their rows."""

import difflib
import gzip
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa

from prowl.captures import limits, names
from prowl.errors import BadCaptures


@dataclass(frozen=True)
class Batch:
    """Some consecutive rows of a table."""

    rows: np.ndarray  # as an editor or a spreadsheet numbers them
    cells: dict[str, pa.Array]  # by the name that was asked for
    done: float  # the share of the file that has been read


class Table(ABC):
    """A file of rows with named columns."""

    points_may_group = False  # as in 1.234 for a thousand and more, where semicolons leave commas for decimals

    def __init__(self, path: Path, columns: Sequence[str], form: str) -> None:
        if len(columns) > limits.COLUMNS:
            raise BadCaptures(f"{path} has {len(columns):,} columns, and the limit is {limits.COLUMNS:,}.")
        self.path, self.columns, self.form = path, list(columns), form

    @abstractmethod
    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]: ...

    def error(self, row: int, cause: str) -> BadCaptures:
        return BadCaptures(f"{self.path}, row {row}: {cause}")

    def locate(self, wanted: Sequence[str]) -> list[int]:
        """Returns each column's index. An exact spelling wins over other spellings of the same name."""
        spellings: dict[str, list[int]] = {}
        for index, column in enumerate(self.columns):
            spellings.setdefault(names.key(column), []).append(index)
        found = []
        for name in wanted:
            same = spellings.get(names.key(name), [])
            same = [index for index in same if self.columns[index] == name] or same
            if len(same) > 1:
                raise BadCaptures(f"{self.path} has {len(same)} columns named {name!r}. Rename all but one.")
            if not same:
                close = difflib.get_close_matches(name, self.columns, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"It has {names.listed(self.columns)}."
                raise BadCaptures(f"{self.path} has no column {name!r}. {hint}")
            found += same
        return found


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for reading. A gzipped file is unpacked as it is read."""
    try:
        if os.path.exists(path) and not path.is_file():
            raise BadCaptures(f"{path} isn't a file.")
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadCaptures(f"{path} is damaged or cut off: {error}.") from None
    except OSError as error:
        raise BadCaptures(f"{path} can't be read: {error.strerror}.") from None
