"""Reads Parquet. Lists and structs become columns such as position[0] and stats.health."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prowl.captures import limits
from prowl.captures.tables.base import Batch, Table
from prowl.errors import BadCaptures

_CELLS = 1_000_000  # in a batch


class ParquetTable(Table):
    """A Parquet file. A list has as many columns as its longest value among the first rows."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, [], "Parquet")
        with self._opened() as file:
            head = next(file.iter_batches(1000, use_threads=False), None)
            if head is None:
                raise BadCaptures(f"{path} has no rows.")
            self._roots = {name: root for root in head.schema.names for name in self._flat(root, head[root])}
        super().__init__(path, list(self._roots), "Parquet")

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        spellings = {name: self.columns[index] for name, index in zip(wanted, self.locate(wanted), strict=True)}
        roots, first = list(dict.fromkeys(self._roots[spelling] for spelling in spellings.values())), 1
        with self._opened() as file:
            for batch in file.iter_batches(max(1, _CELLS // len(self.columns)), columns=roots, use_threads=False):
                flat = {name: cells for root in roots for name, cells in self._flat(root, batch[root]).items()}
                rows = np.arange(first, first := first + len(batch))
                for name in (name for name in flat if name not in self._roots):
                    row = rows[pc.index(flat[name].is_valid(), True).as_py()]
                    raise self.error(row, f"it has {name}, and the lists of the first rows are shorter.")
                cells = {name: flat.get(spelling) or pa.nulls(len(batch)) for name, spelling in spellings.items()}
                yield Batch(rows, cells, (first - 1) / file.metadata.num_rows)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError, KeyError) as error:
            raise BadCaptures(f"{self.path} isn't a whole Parquet file: {str(error).splitlines()[0]}") from None

    def _flat(self, name: str, cells: pa.Array, depth: int = limits.DEPTH) -> dict[str, pa.Array]:
        kind = cells.type
        if isinstance(cells, pa.ExtensionArray):
            return self._flat(name, cells.storage, depth)
        if pa.types.is_struct(kind):
            parts = [(f"{name}.{field.name}", part) for field, part in zip(kind, cells.flatten(), strict=True)]
        elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
            lengths, values = pc.list_value_length(cells).fill_null(0).to_numpy(), cells.flatten()
            if lengths.max() > limits.COLUMNS:
                raise BadCaptures(f"{self.path} has lists in {name!r} past the limit of {limits.COLUMNS:,} columns.")
            starts = np.cumsum(lengths) - lengths
            parts = [
                (f"{name}[{index}]", values.take(pa.array(starts + index, mask=lengths <= index)))
                for index in range(lengths.max())
            ]
        else:
            return {name: cells.dictionary_decode() if pa.types.is_dictionary(kind) else cells}
        if depth == 1:
            raise BadCaptures(f"{self.path} nests {name!r} deeper than the limit of {limits.DEPTH} levels.")
        return {key: column for part in parts for key, column in self._flat(*part, depth - 1).items()}
