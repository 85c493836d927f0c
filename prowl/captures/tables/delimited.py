"""Reads CSV and its relatives. Every cell is read as text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from prowl.captures import headers, limits
from prowl.captures.tables import text, vectors
from prowl.captures.tables.base import Batch, Table
from prowl.errors import BadCaptures

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_HEAD_LINES, _MOST_UNIT_ROWS = 60, 3
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_SYMBOL = (
    r"(?:[kcmµμun]?(?:m|s|g|n|w|v|pa|hz)|mm?hg|h|hr|min|sec|rad|deg|°[cf]?|ft|in|px|mph|kph|kts?|rpm|psi|bar|nm|k?wh|"
    r"k?j|ma|db|lbs?|%)(?:\^?-?[1-3²³])?"
)
_UNIT = re.compile(
    rf"[(\[].*[)\]]|(?:1/)?{_SYMBOL}(?:[/*·. ]{_SYMBOL})*|[-\u2013#$€]|(?:milli|kilo|centi)?(?:second|met(?:er|re))s?|"
    r"(?:degree|radian|pixel|point|newton)s|percent|unitless|u?int\d*|integer|float\d*|double|str(?:ing)?|bool(?:ean)?",
    re.IGNORECASE,
)
_NOT_UNITS = re.compile(r"[-+]?(inf|nan).*|n/?a|null|none|<na>|true|false|yes|no|#.+|.*\d{2}.*", re.IGNORECASE)


@dataclass(frozen=True)
class _Header:
    separator: str
    lines: int  # up to and with it
    rows: int  # the same, where a quoted cell may span lines
    cells: list[str]
    units: tuple[list[str], ...] = ()  # Rows of units or descriptions may lie under it.


class DelimitedTable(Table):
    def __init__(self, path: Path, encoding: str) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))
        with text.open_text(path, encoding) as file:
            head = [text.line(path, file) for _ in range(_HEAD_LINES)]
        found = [header for separator in _SEPARATORS if (header := _header(head, separator))]
        if not found:
            raise BadCaptures(
                f"{path} has no header in its first {_HEAD_LINES} lines. Add a row that names the columns."
            )
        self._header = max(found, key=_likelihood)
        below = _rows(head, self._header.separator)[self._header.rows :]
        self.first_rows = [row.cells for row in below if row.cells not in (self._header.cells, *self._header.units)]
        self._encoding, self.points_may_group = encoding, self._header.separator == ";"
        form = f"CSV in {encoding.removesuffix('-sig')}, with {_SEPARATORS[self._header.separator]}"
        units = ", above a row of units" if self._header.units else ""
        super().__init__(path, self._header.cells, f"{form} and the header in row {self._header.rows}{units}")

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        indices, first = self.locate(wanted), self._header.rows + 1
        with text.open_text(self.path, self._encoding) as file:
            for _ in range(self._header.lines):
                file.readline()
            for block, done in text.blocks(self.path, file, quoted=True):
                has_units = self._header.units and first == self._header.rows + 1
                columns = None if has_units else self._by_arrow(block, indices)
                if not columns or len(columns[0]) < block.count("\n"):  # some quoted cell spans lines
                    columns = self._by_python(block, indices, first)
                rows = np.arange(first, first := first + len(columns[0]))
                yield Batch(rows, dict(zip(wanted, columns, strict=True)), done)

    def _by_arrow(self, block: str, indices: list[int]) -> list[pa.Array] | None:
        """Parses a block quickly, or returns None if anything in it is unusual."""
        separator = self._header.separator
        if separator == " " or f'{separator} "' in block or self._repeats_header(block) or "\n#" in f"\n{block}":
            return None
        names = [str(index) for index in range(len(self.columns))]
        with suppress(pa.ArrowInvalid):
            read = pyarrow.csv.read_csv(
                pa.BufferReader(data := block.encode()),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[index] for index in sorted(set(indices))],
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            return [read[names[index]].combine_chunks() for index in indices]
        return None

    def _repeats_header(self, block: str) -> bool:
        """Says whether the header comes again, as it does in files that were joined end to end."""
        return self._header.separator.join(self.columns[:3]) in block.replace('"', "")

    def _swallows_rows(self, cell: str) -> bool:
        lines = cell.split("\n")[1:]
        return any(
            line.count(self._header.separator) >= len(self.columns) - 1
            for line in lines
            if self._header.separator != " "
        )

    def _by_python(self, block: str, indices: list[int], first: int) -> list[pa.Array]:
        width = len(self.columns)
        rows: list[list[str]] = []
        try:
            for cells in _reader(io.StringIO(block), self._header.separator):
                filled = _without_padding(cells)
                if any(self._swallows_rows(cell) for cell in cells if "\n" in cell):
                    raise self.error(first + len(rows), "a quote is left open, and takes in the rows after it.")
                if (
                    not filled
                    or filled in (self.columns, *self._header.units)
                    or (filled[0].startswith(("#", "```")) and len(cells) < min(3, width))
                ):
                    cells = [""] * width
                elif not len(filled) <= width <= len(cells):
                    count = len(filled) if len(filled) > width else len(cells)
                    raise self.error(first + len(rows), f"it has {count} cells, and the header has {width}.")
                rows.append(cells)
        except csv.Error as error:
            raise self.error(first + len(rows), f"{error}. A quote may be left open.") from None
        return [pa.array([cells[index] or None for cells in rows], pa.string()) for index in indices]


def _reader(lines: Sequence[str] | io.StringIO, separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _without_padding(cells: list[str]) -> list[str]:
    cells = [cell.strip().lstrip("\ufeff") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rows(head: Sequence[str], separator: str) -> list[_Header]:
    reader = _reader(head, separator)
    rows: list[_Header] = []
    with suppress(csv.Error):
        for cells in reader:
            rows.append(_Header(separator, reader.line_num, len(rows) + 1, _without_padding(cells)))
    return rows


def _likelihood(header: _Header) -> tuple[bool, int, int]:
    """Ranks the headers that different separators give. Decimal commas part a row of data, but not into names."""
    return header.separator != " ", sum(cell[:1].isalpha() for cell in header.cells), len(header.cells)


def _header(head: Sequence[str], separator: str) -> _Header | None:
    """Finds the last full row of names before the first row with a number. Titles and notes may come before it."""
    rows = _rows(head, separator)
    widths = sorted(width for row in rows if (width := sum(map(bool, row.cells))))
    least, header = max(2, 0.7 * widths[len(widths) // 2]) if widths else 2, None
    filled = [row for row in rows if any(row.cells)]
    for index, row in enumerate(filled):
        if header and filled[index - 1] is header and (units := _units(header.cells, filled[index:], least)):
            return replace(header, units=units)
        if sum(map(bool, row.cells)) < least:
            continue
        numbers = [index for index, cell in enumerate(row.cells) if _NUMBER.fullmatch(cell) or vectors.length(cell)]
        if header and numbers and len(row.cells) <= len(header.cells):
            return header
        # A data frame's columns are often numbered, after some that are named.
        if len(numbers) < len(row.cells) and not (numbers and numbers[0] == 0):
            header = row if not header or len(row.cells) >= len(header.cells) else header
    return header


def _units(header: list[str], below: list[_Header], least: float) -> tuple[list[str], ...]:
    """Returns the rows of units or descriptions that lie between a header and its data."""
    for count in range(1, min(_MOST_UNIT_ROWS + 1, len(below))):
        rows = tuple(row.cells for row in below[:count])
        if all(_is_units(cells, header, below[count].cells, least) for cells in rows):
            return rows
    return ()


def _is_units(cells: list[str], header: list[str], below: list[str], least: float) -> bool:
    """Says whether a row under the header gives units: it has words where the data have numbers."""
    words = [cell for cell in cells if cell and cell != "1"]
    over_numbers = [
        cell
        for cell, number in zip(cells, below, strict=False)
        if cell in words and _NUMBER.fullmatch(number) and (_UNIT.fullmatch(cell) or not _NOT_UNITS.fullmatch(cell))
    ]
    if len(cells) > len(header) or not over_numbers or any(map(_NUMBER.fullmatch, words)):
        return False
    # A row that is sparse, or that repeats a word, can't be the header itself.
    no_header = len(over_numbers) > 1 and (len(words) < least or len(set(words)) < len(words))
    # Nor is it the header if the row above has more of the usual names, nor data if it shares no cell with the data.
    outranked = headers.count_familiar(header) > headers.count_familiar(cells) and not set(words) & set(below)
    is_all_words = len(over_numbers) == sum(bool(_NUMBER.fullmatch(cell)) for cell in below) > 1
    return no_header or (outranked and is_all_words) or 2 * sum(map(_is_unit, words)) > len(words)


def _is_unit(cell: str) -> bool:
    """Says whether a cell is a unit, or begins with one, as "metres east" does."""
    return any(_UNIT.fullmatch(text) for text in (cell, cell.partition(" ")[0]))
