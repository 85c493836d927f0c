"""Reads JSON Lines. Nested values become columns such as position[0] and stats.health."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from prowl.captures import limits, names
from prowl.captures.tables import text
from prowl.captures.tables.base import Batch, Table

Row = dict[str, str | None]
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # numbers stay as they were written


class JsonLinesTable(Table):
    """A JSON Lines file. Its `columns` are those of the first block, until another one is asked for."""

    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__(path, [], f"JSON Lines in {encoding.removesuffix('-sig')}")
        self._encoding = encoding
        self._seen: set[str] = set()
        next(self._blocks())

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        keys, search = set(map(names.key, wanted)), self._blocks()
        while not keys <= set(map(names.key, self.columns)) and next(search, None):
            pass
        spellings = {name: self.columns[index] for name, index in zip(wanted, self.locate(wanted), strict=True)}
        for first, rows, done in self._blocks():
            for spelling in (
                column for column in self.columns if names.key(column) in keys and column not in spellings.values()
            ):
                for number in (number for number, row in enumerate(rows, first) if spelling in row):
                    raise self.error(number, f"the key {spelling!r} is spelt another way elsewhere. Use one spelling.")
            cells = {
                name: pa.array([row.get(spelling) for row in rows], pa.string()) for name, spelling in spellings.items()
            }
            yield Batch(np.arange(first, first + len(rows)), cells, done)

    def _blocks(self) -> Iterator[tuple[int, list[Row], float]]:
        first = 1
        with text.open_text(self.path, self._encoding) as file:
            for block, done in text.blocks(self.path, file):
                lines = block.removesuffix("\n").split("\n")
                yield first, [self._row(line, number) for number, line in enumerate(lines, first)], done
                first += len(lines)

    def _row(self, line: str, number: int) -> Row:
        row: Row = {}
        if not (line := line.strip().lstrip("\ufeff")):
            return row
        try:
            if not isinstance(value := _DECODER.decode(line), dict):
                raise self.error(number, "it isn't a JSON object.")
            _flatten(value, "", row, limits.DEPTH)
            if "\\u" in line:
                "".join(filter(None, (*row, *row.values()))).encode()
        except json.JSONDecodeError as error:
            raise self.error(number, f"it isn't valid JSON at character {error.colno}: {error.msg}.") from None
        except UnicodeError:
            raise self.error(number, "it has an escape that is only half a character.") from None
        except RecursionError:
            raise self.error(number, f"it nests deeper than the limit of {limits.DEPTH} levels.") from None
        if not self._seen.issuperset(row):
            for name in (name for name in row if name not in self._seen):
                self._seen.add(name)
                self.columns.append(name)
            if len(self.columns) > limits.COLUMNS:
                raise self.error(number, f"it brings the columns past the limit of {limits.COLUMNS:,}.")
        return row


def _flatten(holder: dict[str, Any] | list[Any], prefix: str, row: Row, depth: int) -> None:
    if not depth:
        raise RecursionError
    if isinstance(holder, list):
        items: Any = ((f"{prefix}[{index}]", value) for index, value in enumerate(holder))
    else:
        items = ((f"{prefix}.{name}", value) for name, value in holder.items()) if prefix else holder.items()
    for name, value in items:
        if type(value) is str:
            row[name] = value
        elif isinstance(value, bool):
            row[name] = "true" if value else "false"
        elif value is None:
            row[name] = None
        else:
            _flatten(value, name, row, depth - 1)
