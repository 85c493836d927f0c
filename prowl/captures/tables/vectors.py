"""Reads a cell that holds a whole vector, as pandas writes a list, an array or a tensor to CSV."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prowl.captures.tables.base import Batch, Table

_CALL = r"(\w+\.)?([Aa]rray|tensor|float\d*|u?int\d*)\("
_OPENING = re.compile(rf"\[|\(.*,[\s)]|{_CALL}", re.DOTALL)  # (1,500) may be a negative number.
_WRAPPING = rf"{_CALL}|,\s*(dtype|device|grad_fn|requires_grad)=[^,)]*|[\]\[()]"
_ITEM = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan|true|false)"
_ITEMS = re.compile(rf"{_ITEM}((\s*,\s*{_ITEM})*\s*,?|(\s+{_ITEM})+)", re.IGNORECASE)
_BLANK = r"(?i)^(na|n/a|nan|null|none|<na>)?$"


def length(cell: str) -> int:
    """Returns the length of the vector in a cell, or 0 if it holds none."""
    items = re.sub(_WRAPPING, " ", cell).strip() if _OPENING.match(cell) else ""
    return len(items.replace(",", " ").split()) if _ITEMS.fullmatch(items) else 0


def sizes(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, int]:
    """Returns the length of the vectors in each column in which most of these first rows have one."""
    found = {}
    for index, column in enumerate(columns):
        cells = [row[index] for row in rows if index < len(row) and not re.match(_BLANK, row[index])]
        lengths = [*filter(None, map(length, cells))]
        if 2 * len(lengths) > len(cells) and columns.count(column) == 1 and f"{column}[0]" not in columns:
            found[column] = lengths[0]
    return found


class VectorTable(Table):
    """A table in which a column of vectors, such as obs, is the columns obs[0], obs[1] and so on."""

    def __init__(self, table: Table, lengths: Mapping[str, int]) -> None:
        self._table, self._lengths, self.points_may_group = table, lengths, table.points_may_group
        self._parts = {f"{column}[{at}]": (column, at) for column in lengths for at in range(lengths[column])}
        columns = [
            part
            for column in table.columns
            for part in ([f"{column}[{at}]" for at in range(lengths[column])] if column in lengths else [column])
        ]
        super().__init__(table.path, columns, table.form)

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        """A spec may also ask for a whole column of vectors, to take them for names."""
        spelt = {name: name if name in self._lengths else self.columns[self.locate([name])[0]] for name in wanted}
        sources = {name: self._parts.get(column, (column, None)) for name, column in spelt.items()}
        for batch in self._table.batches(list(dict.fromkeys(column for column, _ in sources.values()))):
            split = dict.fromkeys(column for column, at in sources.values() if at is not None)
            vectors = {column: self._split(batch, column) for column in split}
            cells = {
                name: batch.cells[column] if at is None else pc.list_element(vectors[column], at)
                for name, (column, at) in sources.items()
            }
            yield Batch(batch.rows, cells, batch.done)

    def _split(self, batch: Batch, column: str) -> pa.Array:
        cells = batch.cells[column]
        text = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, f"{_WRAPPING}|,", " "))
        vectors = pc.utf8_split_whitespace(pc.if_else(pc.match_substring_regex(text, _BLANK), None, text))
        lengths = pc.list_value_length(vectors).fill_null(size := self._lengths[column]).to_numpy()
        for index in np.flatnonzero(lengths != size)[:1]:
            cause = f"{column} is {cells[index].as_py()[:60]!r}, and its first rows hold {size} numbers each."
            raise self.error(batch.rows[index], cause)
        return vectors
