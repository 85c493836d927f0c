"""Spills a table's rows to disk as numbers and reads them back by episode, which bounds an import's memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from prowl.captures import limits, names
from prowl.captures.cells import EMPTY, Names, Numbers, by_name
from prowl.captures.spec import OUTCOMES, Field, TableSpec
from prowl.captures.tables.base import Batch, Table
from prowl.errors import BadCaptures
from prowl.progress import Progress
from world_model.data.spec import MAX_ENTITIES

SOLE = "agent_0"  # the entity of a table that names none
_PART_BYTES = 32 * 2**20
_SLOTS_ADVICE = " If names change from episode to episode, put `slots` in the spec."


@dataclass
class Group:
    """An entity or, where the spec has `slots`, a kind."""

    name: str
    kind: str | None
    team: str | None
    row: int  # where it was first seen
    low: np.ndarray  # of each column, or NaN where it never has a value
    high: np.ndarray


class SpilledTable:
    """A table whose cells have been checked, turned into numbers and sorted by episode on disk."""

    def __init__(self, table: Table, spec: TableSpec, folder: Path, progress: Progress) -> None:
        self.table, self.spec, self._folder, self._progress = table, spec, folder, progress
        fields = [*spec.properties.values(), *spec.actions.values()]
        self.fields = {column: field for field in fields for column in field.columns}
        self.fields |= {following: self.fields[column] for column, following in spec.next.items()}
        marks = (getattr(spec, name) for name in ("alive", "start", *OUTCOMES))
        self.columns = list(dict.fromkeys([*self.fields, *filter(None, marks)]))
        self.record = np.dtype(
            [("row", "i8"), ("step", "f8")]
            + [(name, "i4") for name in ("episode", "entity", "group")]
            + [("cells", "f8", (len(self.columns),))]
        )
        most = {"episode": limits.EPISODES, "entity": limits.NAMES if spec.slots else MAX_ENTITIES}
        self._names = {
            role: Names(table, column, most.get(role, limits.KINDS), _SLOTS_ADVICE * (role == "entity"), spec.escaped)
            for role in ("episode", "entity", "kind", "team")
            if (column := getattr(spec, role))
        }
        self.numbers = Numbers(table, spec.decimal)
        self.groups: dict[int, Group] = {}
        self.warnings: dict[str, str] = {}  # the first of each kind
        self._counts = np.zeros(limits.EPISODES, np.int64)  # of each episode's rows
        self._details: dict[int, tuple[int, int, int]] = {}  # by episode: the row, and the place in their file
        self._read()
        self.rows = int(self._counts.sum())
        self.episodes, self.entities = self._known("episode") or [""], self._known("entity") or [SOLE]
        if not self.rows:
            raise BadCaptures(f"{table.path} has no rows below its header.")
        self._parts = self._partition()

    def by_episode(self, task: str) -> Iterator[np.ndarray]:
        """Yields each episode's records, in the natural order of the episodes' names."""
        done = 0
        for part in self._parts:
            records = np.fromfile(part, self.record)
            for rows in _runs(self._ranks[records["episode"]]):
                self._progress(task, done := done + 1, len(self.episodes))
                yield records[rows]

    def details(self, episode: int) -> tuple[int, str] | None:
        """Returns the row and the text of an episode's `details` cell, if it has one."""
        if episode not in self._details:
            return None
        row, start, size = self._details[episode]
        with (self._folder / "details").open("rb") as file:
            file.seek(start)
            return row, file.read(size).decode()

    def warn(self, kind: str, row: int, cause: str) -> None:
        """Keeps the first warning of each kind."""
        self.warnings.setdefault(kind, f"Row {row}, and any like it: {cause}")

    def has_action(self, records: np.ndarray) -> np.ndarray:
        """Returns a mask of the records in which any action column has a value."""
        columns = [self.columns.index(column) for field in self.spec.actions.values() for column in field.columns]
        return ~np.isnan(records["cells"][:, columns]).all(1)

    def range_of(self, column: str) -> tuple[float, float]:
        """Returns the least and the greatest value of a column, or NaN if it has none."""
        index, groups = self.columns.index(column), self.groups.values()
        low, high = [group.low[index] for group in groups], [group.high[index] for group in groups]
        return float(np.fmin.reduce(low)), float(np.fmax.reduce(high))

    def _known(self, role: str) -> list[str]:
        return list(self._names[role].codes) if role in self._names else []

    def _read(self) -> None:
        spec = self.spec
        wanted = [spec.step, *(getattr(spec, role) for role in self._names), *self.columns, spec.details]
        with (self._folder / "rows").open("wb") as file:
            for batch in self.table.batches(list(dict.fromkeys(filter(None, wanted)))):
                file.write(self._records(batch).data)
                self._progress(f"Reading {self.table.path.name}, in percent", int(100 * batch.done), 100)
        self.numbers.finish()

    def _records(self, batch: Batch) -> np.ndarray:
        spec, records = self.spec, np.zeros(len(batch.rows), self.record)
        records["row"], records["step"] = batch.rows, self.numbers.read(batch, spec.step, time=True) if spec.step else 0
        for index, column in enumerate(self.columns):
            records["cells"][:, index] = self._cells(batch, column)
        codes = {role: reader.read(batch) for role, reader in self._names.items()}
        lacks = {spec.step: np.isnan(records["step"])} if spec.step else {}
        lacks |= {getattr(spec, role): codes[role] < 0 for role in codes if role != "team"}
        used = ~(np.all([*lacks.values()], 0) & np.isnan(records["cells"]).all(1))
        for column, lacking in lacks.items():
            for row in batch.rows[lacking & used][:1]:
                raise self.table.error(row, f"{column} is empty.")
        records["episode"], records["entity"] = codes.get("episode", 0), codes.get("entity", 0)
        records["group"] = codes.get("kind", 0) if spec.slots else records["entity"]
        if spec.details:
            self._keep_details(batch, records["episode"])
        records = records[used]
        if len(records):
            self._survey(records, {role: codes[role][used] for role in ("kind", "team") if role in codes})
        return records

    def _cells(self, batch: Batch, column: str) -> np.ndarray:
        field = self.fields.get(column)
        if field and field.labels:
            number = partial(self._index, field, column)
            return by_name(self.table, batch, column, number, np.nan, self.spec.escaped)
        numbers = self.numbers.read(batch, column)
        if field and field.first is not None:
            allowed, cause = np.arange(len(field.values)) + field.first, self._unknown(field, column)
        elif field.flag if field else column != self.spec.reward:
            allowed, cause = np.arange(2), "and must be true or false."
        elif field and not self.spec.world:  # a simulator may have left its own bounds
            rounded = numbers.astype(np.float32)
            for index in np.flatnonzero((rounded < field.low) | (rounded > field.high))[:1]:
                cause = f"outside the spec's bounds, {field.low:g} to {field.high:g}."
                raise self.table.error(batch.rows[index], f"{column} is {numbers[index]:g}, {cause}")
            return numbers
        else:
            return numbers
        for index in np.flatnonzero(~np.isin(numbers, allowed) & ~np.isnan(numbers))[:1]:
            raise self.table.error(batch.rows[index], f"{column} is {numbers[index]:g}, {cause}")
        return numbers

    def _index(self, field: Field, column: str, name: str) -> float:
        if field.has_ids:
            name = names.whole_number(name) or name
        if name in field.labels:
            return field.labels.index(name)
        same = [index for index, label in enumerate(field.labels) if names.fold(label) == names.fold(name)]
        if len(same) != 1 and name.lower() not in EMPTY:
            raise ValueError(self._unknown(field, column))
        return same[0] if same else np.nan

    def _unknown(self, field: Field, column: str) -> str:
        noun = "action" if any(column in action.columns for action in self.spec.actions.values()) else "value"
        return f"an unknown {noun}. The spec lists {names.listed(field.values)}."

    def _keep_details(self, batch: Batch, episodes: np.ndarray) -> None:
        cells = batch.cells[self.spec.details or ""].cast("string")
        with (self._folder / "details").open("ab") as file:
            for index in pc.indices_nonzero(pc.utf8_length(cells).fill_null(0)).to_pylist():
                text = cells[index].as_py().encode()
                self._details[int(episodes[index])] = (int(batch.rows[index]), file.tell(), len(text))
                file.write(text)

    def _survey(self, records: np.ndarray, codes: dict[str, np.ndarray]) -> None:
        np.add.at(self._counts, records["episode"], 1)
        is_cut = self.spec.window or not self.spec.episode
        most = (limits.RECORDING_NUMBERS if is_cut else limits.EPISODE_NUMBERS) // (len(self.columns) + 7)
        for row in records["row"][self._counts[records["episode"]] > most][:1]:
            raise self.table.error(row, f"its episode passes {most:,} rows, the limit with these columns. Split it.")
        known = {role: [*self._known(role), None] for role in ("kind", "team")}
        titles = (self._known("kind") or ["agent"]) if self.spec.slots else self._known("entity") or [SOLE]
        for rows in _runs(records["group"]):
            code, cells = int(records["group"][rows[0]]), records["cells"][rows]
            low, high = np.fmin.reduce(cells), np.fmax.reduce(cells)
            kind, team = (known[role][codes[role][rows[0]]] if role in codes else None for role in known)
            group = self.groups.setdefault(
                code, Group(str(titles[code]), kind, team, records["row"][rows[0]], low, high)
            )
            group.low, group.high = np.fmin(group.low, low), np.fmax(group.high, high)
            for role, role_codes in codes.items():
                for index in rows[role_codes[rows] != self._names[role].codes.get(getattr(group, role), -1)][:1]:
                    now, then = known[role][role_codes[index]], getattr(group, role)
                    cause = f"the {role} of {group.name!r} is {now!r}, and in row {group.row} it is {then!r}."
                    raise self.table.error(records["row"][index], cause)

    def _partition(self) -> list[Path]:
        """Splits the rows into files that each fit in memory and hold whole episodes."""
        order = sorted(range(len(self.episodes)), key=lambda code: names.natural(self.episodes[code]))
        self._ranks, sizes = np.argsort(order), self._counts[order] * self.record.itemsize
        part_of = ((np.cumsum(sizes) - sizes) // _PART_BYTES)[self._ranks]
        with (self._folder / "rows").open("rb") as source:
            for done in range(0, self.rows, count := _PART_BYTES // self.record.itemsize):
                self._progress("Sorting rows", done, self.rows)
                records = np.fromfile(source, self.record, count)
                parts = part_of[records["episode"]]
                for rows in _runs(parts):
                    with (self._folder / f"part-{parts[rows[0]]}").open("ab") as file:
                        file.write(records[rows].data)
        (self._folder / "rows").unlink()
        return [self._folder / f"part-{part}" for part in np.unique(part_of)]


def _runs(keys: np.ndarray) -> list[np.ndarray]:
    """Returns the indices of each distinct key, by rising key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
