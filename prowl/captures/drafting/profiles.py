"""Looks at what each column of a table holds, so that a draft can give it a type."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prowl.captures import names
from prowl.captures.cells import CLOCK, EMPTY, SPREADSHEET_ERROR, Numbers, is_text
from prowl.captures.spec import Field
from prowl.captures.tables.base import Batch, Table
from prowl.errors import BadCaptures

_MOST_VALUES, _FEW_IDS = 64, 16
# This takes in numbers that the import refuses, such as (5), 5% and [5 6], so that they don't become categories.
_NUMBER = (
    r"(?i)^\s*[-+\x{2212}(<>~]?\p{Sc}?\s?\.?\p{Nd}[\p{Nd}.,'\x{2019}\x{a0}\x{202f}\x{ff0e} ]*(e[-+]?\d+)?"
    r"([-)%°\p{Sc}]| [\pL°/]{1,4})?\s*$|^\s*([\w.]*(array|tensor|float\d*)\(|\[)[\s\[]*-?\d*\.\d"
)
_FAULT = re.compile(r"#.+|[-+]?(inf(inity)?|∞|1\.#\w+)|err(or|:\d+)?|\?+|-+|\.", re.IGNORECASE)
_DEBRIS = re.compile(r"\x1b\[[\d;]*m|</?\w+>|&\w+;|\*\*|[\t\n].*", re.DOTALL)  # colour codes, markup, stray lines


@dataclass
class Profile:
    """What has been seen in one column so far."""

    values: set[str] = field(default_factory=set)  # They are kept until there are too many.
    filled: int = 0
    numbers: int = 0  # This counts the filled cells that look like numbers.
    readable: bool = True  # It is false once any cell has failed to read as a number.
    temporal: bool = False
    whole: bool = True
    low: float = np.inf
    high: float = -np.inf

    def add(self, table: Table, batch: Batch, column: str) -> None:
        """Takes in one batch of the column."""
        cells = batch.cells[column].drop_null()
        self.temporal |= pa.types.is_temporal(cells.type)
        if len(self.values) <= _MOST_VALUES:
            try:
                distinct = pc.unique(cells)[: 2 * _MOST_VALUES].cast(pa.string()).to_pylist()
            except pa.ArrowException:
                self.readable = False
                return
            self.values |= {
                name for name in map(names.normalize, distinct) if name.lower() not in EMPTY or name.lower() == "none"
            }
        try:
            numbers = Numbers(table, None).read(batch, column)
        except BadCaptures:
            self.readable, self.filled = False, self.filled + len(cells)
            self.numbers += (
                (pc.sum(pc.match_substring_regex(cells, _NUMBER)).as_py() or 0) if is_text(cells) else len(cells)
            )
            return
        count = int((~np.isnan(numbers)).sum())
        self.filled, self.numbers = self.filled + count, self.numbers + count
        self.whole &= not (numbers % 1 > 0).any()
        self.low, self.high = np.fmin.reduce(numbers, initial=self.low), np.fmax.reduce(numbers, initial=self.high)

    @property
    def is_time(self) -> bool:
        """Says whether the column holds dates, times of day, or Unix times in any usual unit."""
        unix = any(1e9 <= self.low / unit <= self.high / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9))
        return (
            self.temporal or unix or 2 * sum(bool(CLOCK.fullmatch(value)) for value in self.values) > len(self.values)
        )

    @property
    def labels(self) -> tuple[str, ...]:
        """Returns the values, with one spelling of each word. Short codes such as k and K stay apart."""
        spellings = sorted(
            self.values, key=lambda value: (value == names.fold(value), value.isascii(), -len(value), value)
        )
        sound = (value for value in spellings if not self._is_damaged(value))  # The import names the others.
        words = {names.fold(value) if len(value) > 2 else value: value for value in sound}
        return tuple(sorted(words.values(), key=names.natural))

    def _is_damaged(self, value: str) -> bool:
        """Says whether a value is a spreadsheet's error, or another of the values with debris in it."""
        cleaned = _DEBRIS.sub("", value)
        return bool(SPREADSHEET_ERROR.fullmatch(value)) or (cleaned != value and cleaned in self.values)

    def as_field(self, column: str, *, action: bool) -> Field | None:
        """Returns the column as a property or an action, or None if it is empty or free text."""
        if not self.values or (self.readable and self.low > self.high):
            return None
        if not self.readable:
            words = [value for value in self.values if not re.match(r"[-+.]?\d[\d.,eE+-]*$", value)]
            if 2 * self.numbers > self.filled or (self.numbers and all(map(_is_fault, words))):
                return Field((column,))  # These are numbers with a bad cell, which the import will name.
            if {"true", "false"} < set(map(names.fold, self.values)):
                return Field((column,), flag=True)  # So are these flags.
            return Field((column,), self.labels) if len(self.values) <= _MOST_VALUES else None
        has_words = any(value[-1].isalpha() and value.lower() != "none" for value in self.values)
        if self.whole and action:
            ids = [names.whole_number(value) for value in self.values]
            repeats = len(ids) <= _FEW_IDS or (len(ids) <= _MOST_VALUES and self.filled >= 10 * len(ids))
            if all(ids) and (self.high - self.low < _MOST_VALUES or repeats):
                return Field((column,), tuple(sorted(set(ids), key=int)))
            if self.high - self.low < _MOST_VALUES:
                return Field((column,), tuple(map(str, range(int(self.low), int(self.high) + 1))))
        return Field((column,), flag=self.whole and has_words and (self.low, self.high) in ((0, 0), (0, 1), (1, 1)))


def _is_fault(cell: str) -> bool:
    return bool(_FAULT.fullmatch(cell) or pc.match_substring_regex(cell, _NUMBER).as_py())
