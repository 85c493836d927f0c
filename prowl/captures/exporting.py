"""Writes episodes as a table with a row for each episode, step and entity, and a spec that reads it back."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from prowl.captures import details, names
from prowl.captures.schema import Schema
from prowl.captures.spec import Field, TableSpec, spec_path
from prowl.captures.stored import stored_episodes, stored_schema
from prowl.errors import ProwlError
from prowl.exports import write_file, writing
from prowl.progress import Progress
from prowl.workspace import Workspace, inbox
from prowl.workspace.episode_log import EpisodeLog
from world_model.data.episode import Episode, in_batches, pad_last_step

_FORMS = {".csv": "csv", ".parquet": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_OWN = ("episode", "step", "entity", "kind", "alive", "reward", "terminated", "truncated", "details")


def form_of(path: Path) -> str:
    if path.suffix.lower() not in _FORMS:
        raise ProwlError(f"The name of {path} must end in .csv, .parquet or .jsonl, which chooses the format.")
    return _FORMS[path.suffix.lower()]


def export_captures(workspace: Workspace, path: Path, progress: Progress, everything: bool = False) -> list[Path]:
    """Writes the recorded and the imported captures. With `everything`, it adds what the cycles played."""
    form_of(path)
    if not (schema := stored_schema(workspace)):
        raise ProwlError("This workspace has no captures yet. `prowl run --until captures` records some.")
    where = {} if everything else {"purpose": "captures"}
    total = EpisodeLog(workspace).count(**where) + sum(row.episodes for row in inbox.imports(workspace))

    def watched() -> Iterator[Episode]:
        for done, episode in enumerate(stored_episodes(workspace, everything)):
            progress("Writing episodes", done, total)
            yield episode

    return write_captures(path, schema, watched())


def write_captures(path: Path, schema: Schema, episodes: Iterable[Episode]) -> list[Path]:
    """Writes episodes and their spec, and returns the paths of both files."""
    sheet, number = EpisodeTable(schema, escaped=form_of(path) == "csv"), 0
    with table_writer(path) as write:
        for batch in in_batches(episodes):
            write(sheet.table(batch, number))
            number += len(batch)
    write_file(spec_path(path), sheet.spec.to_yaml().encode())
    return [path, spec_path(path)]


class EpisodeTable:
    """Lays episodes out as rows. With `escaped`, text that a spreadsheet would run gets a leading quote."""

    def __init__(self, schema: Schema, escaped: bool) -> None:
        self._schema, self._text = schema, names.escaped if escaped else str
        self._taken = set(_OWN)
        properties, actions = (
            {name: self._renamed(field) for name, field in fields.items()}
            for fields in (schema.properties, schema.actions)
        )
        own: dict[str, Any] = {name: name for name in _OWN if name != "reward" or schema.has_rewards}
        self.spec = TableSpec(
            **own, properties=properties, actions=actions, rows="complete", escaped=escaped, world=schema.world
        )

    def table(self, episodes: Sequence[Episode], first: int) -> pa.Table:
        """Returns the rows of these episodes. A row's action and reward are those of the step taken from it."""
        world, counts = self._schema.world, [len(episode) + 1 for episode in episodes]
        entities, participants, states = len(world.entities), len(world.participants), sum(counts)

        def of_steps(arrays: Iterable[np.ndarray]) -> np.ndarray:
            joined = np.concatenate([pad_last_step(array) for array in arrays])
            return np.pad(joined, [(0, 0), (0, entities - participants), *[(0, 0)] * (joined.ndim - 2)])

        values, actions = (
            np.concatenate([episode.values for episode in episodes]),
            of_steps(episode.actions for episode in episodes),
        )
        acted, slots = (
            of_steps(episode.alive[:-1, :participants] for episode in episodes),
            np.tile(np.arange(entities), states),
        )
        for start, episode in zip(np.cumsum(counts) - counts, episodes, strict=True):
            for state, slot in episode.unobserved:
                values[start + state, slot] = np.nan
        columns = {
            "episode": np.repeat(first + np.arange(len(episodes)), np.multiply(counts, entities)),
            "step": np.repeat(np.concatenate([np.arange(count) for count in counts]), entities),
            "entity": pa.array([self._text(str(entity.name)) for entity in world.entities]).take(slots),
            "kind": pa.array([self._text(entity.kind) for entity in world.entities]).take(slots),
            "alive": np.concatenate([episode.alive for episode in episodes]).ravel(),
        }
        for name, field in self.spec.properties.items():
            spans = {
                kind.name: world.span(kind.name, name)
                for kind in world.kinds
                if name in [p.name for p in kind.properties]
            }
            for index, header in enumerate(field.columns):
                cells, origins = np.full((states, entities), np.nan, np.float32), np.zeros(entities)
                for kind in (kind for kind in spans if index < len(spans[kind])):
                    cells[:, world.slots(kind)] = values[:, world.slots(kind), spans[kind][index]] + (field.first or 0)
                    origins[list(world.slots(kind))] = world.columns[spans[kind][index]].origin
                columns[header] = self._cells(field, _from_origins(cells, origins) if origins.any() else cells)
        for name, field in self.spec.actions.items():
            for column, header in zip(self._schema.actions[name].columns, field.columns, strict=True):
                cells = np.full((states, entities), np.nan, np.float32)
                for role in (role for role in world.roles if column in self._schema.takes[role.name]):
                    at = self._schema.takes[role.name].index(column)
                    low = role.actions.low[at] if role.actions.categorical else 0
                    cells[:, role.slots] = actions[:, role.slots, at] + low
                columns[header] = self._cells(field, np.where(acted, cells, np.nan))
        for header, name in (("reward", "rewards"), ("terminated", "terminated"), ("truncated", "truncated")):
            if getattr(self.spec, header):
                columns[header] = pa.array(
                    of_steps(getattr(episode, name) for episode in episodes).ravel(), mask=~acted.ravel()
                )
        owners = pa.array(columns["episode"] - first, mask=(columns["step"] > 0) | (slots > 0))
        return pa.table(
            columns | {"details": pa.array([details.written(episode) for episode in episodes]).take(owners)}
        )

    def _cells(self, field: Field, cells: np.ndarray) -> pa.Array:
        numbers = pa.array(cells.ravel(), from_pandas=True)
        labels = [label if field.has_ids else self._text(label) for label in field.labels]
        return pa.array(labels).take(numbers.cast(pa.int32())) if labels else numbers

    def _renamed(self, field: Field) -> Field:
        headers = []
        for column in map(self._text, field.columns):
            tries = itertools.chain([column], (f"{column}#{number}" for number in itertools.count(2)))
            headers.append(next(header for header in tries if names.key(header) not in self._taken))
            self._taken.add(names.key(headers[-1]))
        return replace(field, columns=tuple(headers))


def _from_origins(cells: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Adds the origins back, in float64, with the fewest decimals that are read back as the same float32."""
    found = exact = cells + origins
    for decimals in range(12, -1, -1):
        rounded = exact.round(decimals)
        found = np.where((rounded - origins).astype(np.float32) == cells, rounded, found)
    return found


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that appends tables with the same columns. The file appears when all are written."""
    form = form_of(path)
    with writing(path) as file, ExitStack() as stack:
        writers: list[Any] = []

        def write(table: pa.Table) -> None:
            if form == "jsonl":
                return _write_lines(file, table)
            if not writers:
                make = pyarrow.csv.CSVWriter if form == "csv" else partial(pq.ParquetWriter, compression="zstd")
                writers.append(stack.enter_context(make(file, table.schema)))
            writers[0].write_table(table)

        yield write


def _write_lines(file: BinaryIO, table: pa.Table) -> None:
    """Writes JSON Lines. Arrow gives each float32 the fewest digits that read back the same."""
    parts = []
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        cells = chunks.combine_chunks()
        if pa.types.is_string(cells.type):
            encoded = cells.dictionary_encode()
            quoted = [json.dumps(text, ensure_ascii=False) for text in encoded.dictionary.to_pylist()]
            cells = pa.array(quoted, pa.string()).take(encoded.indices)
        parts.append(
            pc.binary_join_element_wise(
                json.dumps(name, ensure_ascii=False), cells.cast(pa.string()).fill_null("null"), ": "
            )
        )
    lines = pc.binary_join_element_wise(*parts, ", ").to_pylist()
    file.write("".join(f"{{{line}}}\n" for line in lines).encode())
