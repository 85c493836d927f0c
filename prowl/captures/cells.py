"""Reads cells as numbers and as names. An empty cell, in any of its spellings, becomes NaN or -1."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prowl.captures import limits, names
from prowl.captures.tables.base import Batch, Table
from prowl.errors import BadCaptures

EMPTY = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "\\n")
SPREADSHEET_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]|#N/A|Err:\d+")
CLOCK = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d)\b.*|\d{4}-.*T.*|(.*\s)?\d\d?:\d\d\b.*|"
    r"(\d\d?[ .-]+[^\W\d]{3,9}[ .,-]+|[^\W\d]{3,9}\.? \d\d?, )\d{4}",
    re.IGNORECASE,
)
_TRUE = ("true", "yes", "wahr", "vrai", "verdadero", "vero", "waar", "истина")
_FALSE = ("false", "no", "falsch", "faux", "falso", "onwaar", "ложь")
_WORDS = pa.array([*EMPTY, *_TRUE, *_FALSE])
_MEANINGS = pa.array([None] * len(EMPTY) + ["1"] * len(_TRUE) + ["0"] * len(_FALSE), pa.string())
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+{1}$"
_IN_A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EPOCH = datetime(1970, 1, 1)
_LARGEST = 3.4028235677e38  # Anything larger is infinite as float32.
_MARKS = {".": "point", ",": "comma"}


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


class Numbers:
    """Reads one file's numbers. Unless `decimal` is given, the file must use one decimal mark, and show which."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        self._table, self._decimal = table, decimal
        self._first: dict[str, tuple[int, str]] = {}  # where each mark was first seen
        self._doubted = {",", "."} if table.points_may_group else {","}  # it may separate thousands

    @property
    def decimal(self) -> str:
        return self._decimal or ("," if "," in self._first else ".")

    def read(self, batch: Batch, column: str, *, time: bool = False) -> np.ndarray:
        """Returns a column as float64. With `time`, a date and time is read too, as seconds."""
        cells, kind = batch.cells[column], pa.float64()
        if is_text(cells) or (time and (pa.types.is_date(cells.type) or pa.types.is_time(cells.type))):
            read = self._parsed(batch, column, time)
        elif time and (pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type)):
            read = pc.divide(cells.cast(pa.int64()).cast(kind, safe=False), _IN_A_SECOND[cells.type.unit])
        else:
            try:
                read = cells.cast(kind, safe=False)
            except pa.ArrowException:
                raise self._table.error(batch.rows[0], f"{column} holds {cells.type}, and not numbers.") from None
        numbers = read.to_numpy(zero_copy_only=False)
        for index in np.flatnonzero(np.abs(numbers) > _LARGEST)[:1]:
            raise self._table.error(batch.rows[index], f"{column} is {cells[index]}, which is infinite or too large.")
        return numbers

    def finish(self) -> None:
        """Refuses a file that never showed whether a mark is decimal or separates thousands."""
        for row, text in (self._first[mark] for mark in self._doubted if mark in self._first):
            raise self._table.error(row, f'{text} could be two numbers. Put decimal: "," or decimal: "." in the spec.')

    def _parsed(self, batch: Batch, column: str, dates: bool) -> pa.Array:
        cells, kind = batch.cells[column].cast(pa.string()), pa.float64()
        if self._decimal != ",":
            with suppress(pa.ArrowInvalid):
                read = cells.cast(kind)
                self._note(".", batch, column, cells)
                return read
        text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "\u2212", "-")
        word = pc.index_in(text, _WORDS)
        text = pc.if_else(word.is_valid(), _MEANINGS.take(word), text)
        plain = self._ungrouped(text)
        other = pc.match_substring(plain, "." if self._decimal == "," else ",") if self._decimal else False
        try:
            read = pc.if_else(other, "?", pc.replace_substring(plain, ",", ".")).cast(kind)
        except pa.ArrowInvalid:
            # Of the two readings of dates such as 02/04/2025, the right one keeps the rows closest together in time.
            readings = (self._one_by_one(batch, column, plain, dates, day_first) for day_first in (False, True))
            return min(readings, key=lambda times: pc.subtract(pc.max(times), pc.min(times)).as_py())
        for mark in _MARKS:
            self._note(mark, batch, column, plain)
        return read

    def _ungrouped(self, text: pa.Array) -> pa.Array:
        """Removes thousands separators where they can't be anything else."""
        forms = [(" '\u2019\xa0\u202f", r"([.,]\d+)?")]
        for group, mark in (",.", ".,"):
            if self._decimal != group:
                forms.append((group, rf"([{mark}]\d+)?" if self._decimal else rf"([{mark}]\d+|[{group}]\d{{3}})"))
        for groups, ending in forms:
            if pc.any(grouped := pc.match_substring_regex(text, _GROUPED.format(groups, ending))).as_py():
                text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{groups}]", ""), text)
        return text

    def _note(self, mark: str, batch: Batch, column: str, text: pa.Array) -> None:
        if self._decimal or (mark in self._first and mark not in self._doubted):
            return
        marked = pc.match_substring(text, mark)
        if (index := pc.index(marked, True).as_py()) < 0:
            return
        self._first.setdefault(mark, (int(batch.rows[index]), f"{column} is {text[index].as_py()!r}, which"))
        if not pc.all(pc.match_substring_regex(text.filter(marked), _GROUPED.format(mark, ""))).as_py():
            self._doubted.discard(mark)
        if len(self._first) > 1:
            (earlier, (row, _)), (later, place) = sorted(self._first.items(), key=lambda item: item[1][0])
            raise self._table.error(
                place[0],
                f"{place[1]} has a {_MARKS[later]}, and row {row} has a {_MARKS[earlier]}. "
                'If one separates thousands, name the other in the spec, as in decimal: ".".',
            )

    def _one_by_one(self, batch: Batch, column: str, plain: pa.Array, dates: bool, day_first: bool) -> pa.Array:
        """Reads a column of dates, or else names the first cell that isn't a number."""
        read = []
        for index, text in enumerate(plain.to_pylist()):
            try:
                read.append(None if text is None else self._number(text, dates, day_first))
            except (ValueError, OverflowError):
                shown = batch.cells[column][index].as_py()[:60]
                wanted = "a number" + ", or a time such as 2026-01-05 10:00:01" * dates
                raise self._table.error(batch.rows[index], f"{column} is {shown!r}, which isn't {wanted}.") from None
        return pa.array(read, pa.float64())

    def _number(self, text: str, dates: bool, day_first: bool) -> float:
        if dates and CLOCK.fullmatch(text):
            try:
                moment = datetime.fromisoformat(text.upper())
            except ValueError:
                moment = dateutil.parser.parse(
                    text.upper(), default=_EPOCH, dayfirst=day_first and not text[:4].isdigit()
                )
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if "_" in text or (self._decimal and ("." if self._decimal == "," else ",") in text):
            raise ValueError(text)
        return float(text.replace(",", "."))


class Names:
    """Numbers the distinct names of a column, in the order met."""

    def __init__(self, table: Table, column: str, most: int, advice: str = "", escaped: bool = False) -> None:
        self._table, self._column, self._most, self._advice, self._escaped = table, column, most, advice, escaped
        self.codes: dict[str, int] = {}

    def read(self, batch: Batch) -> np.ndarray:
        return by_name(self._table, batch, self._column, self._code, -1, self._escaped).astype(np.int32)

    def _code(self, name: str) -> int:
        if SPREADSHEET_ERROR.fullmatch(name) and not self._escaped:
            raise ValueError("which is a spreadsheet's error, and not a name.")
        if name not in self.codes and len(self.codes) == self._most:
            raise ValueError(f"which brings its names past the limit of {self._most:,}.{self._advice}")
        return self.codes.setdefault(name, len(self.codes))


def by_name(
    table: Table, batch: Batch, column: str, number: Callable[[str], float], empty: float, escaped: bool
) -> np.ndarray:
    """Turns names into numbers by calling `number` once for each. Its ValueError says what is wrong with a name."""
    try:
        encoded = batch.cells[column].cast(pa.string()).fill_null("").dictionary_encode()
    except pa.ArrowException:
        raise BadCaptures(f"{table.path}: {column} holds {batch.cells[column].type}, and not names.") from None
    indices, numbers = encoded.indices.to_numpy(), []
    for code, text in enumerate(encoded.dictionary.to_pylist()):
        name = names.normalize(text.removeprefix("'") if escaped else text)
        try:
            if len(name) > limits.NAME_CHARACTERS:
                raise ValueError(f"which is longer than the limit of {limits.NAME_CHARACTERS} characters.")
            numbers.append(number(name) if name else empty)
        except ValueError as error:
            raise table.error(batch.rows[np.argmax(indices == code)], f"{column} is {name[:60]!r}, {error}") from None
    return np.array(numbers, np.float64)[indices]
