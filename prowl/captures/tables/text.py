"""Reads a large text file, one block of whole lines at a time."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from prowl.captures import limits
from prowl.captures.tables.base import open_bytes
from prowl.errors import BadCaptures

BLOCK = 2**21  # characters


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding)
        except UnicodeError:
            raise BadCaptures(f"{path} isn't all {encoding}. Name its `encoding` in the spec.") from None


def blocks(path: Path, text: IO[str], *, quoted: bool = False) -> Iterator[tuple[str, float]]:
    """Yields each block with the share of the file that is read. With `quoted`, no block ends inside quotes."""
    size = max(1, path.stat().st_size)
    while block := text.read(BLOCK):
        tail = line(path, text)
        quotes = block.count('"') + tail.count('"') if quoted else 0
        while quotes % 2 and len(tail) < limits.ROW_CHARACTERS and (more := line(path, text)):
            tail, quotes = tail + more, quotes + more.count('"')
        yield (block + tail).rstrip("\x1a"), os.lseek(text.fileno(), 0, os.SEEK_CUR) / size


def line(path: Path, text: IO[str]) -> str:
    if len(found := text.readline(limits.ROW_CHARACTERS + 1)) > limits.ROW_CHARACTERS:
        raise BadCaptures(f"{path} has a row of over {limits.ROW_CHARACTERS:,} characters, which is the limit.")
    return found
