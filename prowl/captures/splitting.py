"""Cuts a table's rows into episodes where no column names them: at flags, at jumps, at gaps, and into windows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prowl.captures.spec import TableSpec
from prowl.captures.spill import SpilledTable

_ROUNDING = 1e-3  # Two copies of a state may differ by this share of a column's range.


@dataclass(frozen=True)
class Segment:
    """The rows of one episode."""

    records: np.ndarray
    label: str
    is_whole: bool  # It is false for a part that was cut from a longer recording.
    continues: bool  # Its last state is the first of the next window.


def segments(spill: SpilledTable, spec: TableSpec, task: str) -> Iterator[Segment]:
    """Yields every episode of the table. The spec may differ from the table's own in its stride and its window."""
    for records in spill.by_episode(task):
        if not spec.step:
            records["step"] = _row_numbers(spill, records) * spec.stride
        elif spec.pause:  # Each time is one step, and a longer pause leaves a gap.
            times, rank = np.unique(records["step"], return_inverse=True)
            records["step"] = np.cumsum(1 + (np.diff(times, prepend=times[0]) > spec.pause))[rank] * spec.stride
        parts = [
            window
            for begun in ([records] if spec.episode else _cut_at_starts(spill, records))
            for ended in ([begun] if spec.episode or spec.start else _cut_at_endings(spill, begun))
            for scene in _cut_at_gaps(spill, ended, spec.stride)
            for unbroken in _cut_at_jumps(spill, scene)
            for window in _cut_into_windows(_with_last_states(spill, unbroken, spec.stride), spec)
        ]
        label = spill.episodes[records["episode"][0]]
        for number, (rows, continues) in enumerate(parts, 1):
            yield Segment(rows, label if len(parts) == 1 else f"{label[:190]}#{number}", len(parts) == 1, continues)


def _row_numbers(spill: SpilledTable, records: np.ndarray) -> np.ndarray:
    """Numbers each entity's rows in the order of the file, which lines entities up only if they have equally many."""
    entities, counts = np.unique(records["entity"], return_counts=True)
    if counts.min() < counts.max():
        few, many = (spill.entities[entities[index]] for index in (counts.argmin(), counts.argmax()))
        raise spill.table.error(
            records["row"][0],
            f"from here on {few!r} has fewer rows than {many!r}, so row order doesn't show which go together. "
            "Add a column of steps, and name it as `step` in the spec.",
        )
    return np.argsort(np.argsort(records["entity"], kind="stable")) % counts[0]


def _cut_at_starts(spill: SpilledTable, records: np.ndarray) -> list[np.ndarray]:
    """Cuts before each step at which every row has a start flag, or where a lone entity's steps begin again."""
    spec = spill.spec
    if not spec.start:
        again = (np.diff(records["step"]) < 0) & (records["step"][1:] == records["step"][0]) & (not spec.entity)
        return np.split(records, np.flatnonzero(again) + 1)
    records = _in_order(records)
    steps = np.flatnonzero(np.diff(records["step"], prepend=np.nan) != 0)
    flagged = np.logical_and.reduceat(records["cells"][:, spill.columns.index(spec.start)] == 1, steps)
    return np.split(records, steps[1:][flagged[1:]])


def _steps_restart(records: np.ndarray) -> bool:
    """Says whether an entity has a step twice, in which case only the order of the file shows the episodes."""
    return np.unique(np.stack([records["step"], records["entity"]]), axis=1).shape[1] < len(records)


def _in_order(records: np.ndarray) -> np.ndarray:
    return records if _steps_restart(records) else records[np.argsort(records["step"], kind="stable")]


def _cut_at_endings(spill: SpilledTable, records: np.ndarray) -> list[np.ndarray]:
    """Cuts after each step at which every agent has an end flag."""
    spec = spill.spec
    flags = [spill.columns.index(column) for column in (spec.terminated, spec.truncated) if column]
    if not (records["cells"][:, flags] == 1).any():
        if flags and not spec.step:
            spill.warn("unflagged", records["row"][0], "no row has an end flag, so they are all one episode.")
        return [records]
    restarts, records = _steps_restart(records), _in_order(records)
    flagged, acted = (records["cells"][:, flags] == 1).any(1), spill.has_action(records)
    starts = np.flatnonzero(np.diff(records["step"], prepend=np.nan) != 0)
    unfinished = (acted if spec.actions else True) & ~flagged
    ends, acts = (np.logical_or.reduceat(marks, starts) for marks in (flagged, acted))
    ends &= ~np.logical_or.reduceat(unfinished, starts)
    if acts[0]:  # A row with no action that follows an ending holds that episode's last state.
        closed = np.flatnonzero(ends[:-1] & acts[:-1] & ~acts[1:])
        ends[closed], ends[closed + 1] = False, True
    if restarts and not spec.entity:
        ends[:-1] |= np.diff(records["step"][starts]) < 0
    if spec.step and not restarts and len(ends) > 1 and not ends[-1]:  # So does the file's last row, if it is alone.
        ends[-2] = False
    return np.split(records, starts[1:][ends[:-1]])


def _cut_at_gaps(spill: SpilledTable, records: np.ndarray, stride: float) -> list[np.ndarray]:
    """Cuts where steps are missing. In a named episode, a gap with an entity on both sides is left to be refused."""
    steps = np.unique(records["step"])
    if not len(resumes := steps[1:][np.diff(steps) > 1.5 * stride]):
        return [records]
    records = records[np.argsort(records["step"], kind="stable")]
    last = np.zeros(records["entity"].max() + 1, np.int64)
    np.maximum.at(last, records["entity"], np.arange(len(records)))
    cuts = np.searchsorted(records["step"], resumes)
    is_spanned = np.maximum.accumulate(last[records["entity"]])[cuts - 1] >= cuts
    if spill.spec.episode:
        return np.split(records, cuts[~is_spanned])
    for row in records["row"][cuts[is_spanned]][:1]:
        spill.warn("paused", row, "steps are missing before it, so a new episode begins there.")
    return np.split(records, cuts)


def _state_columns(spill: SpilledTable) -> list[list[int]]:
    """Returns the indices of the state's columns, and those of the next state's."""
    return [[*map(spill.columns.index, side)] for side in (spill.spec.next, spill.spec.next.values())]


def _cut_at_jumps(spill: SpilledTable, records: np.ndarray) -> list[np.ndarray]:
    """Cuts where an entity's state isn't the next state that its row before gave, as after an unmarked reset."""
    if not spill.spec.next:
        return [records]
    own, following = _state_columns(spill)
    by_entity = records[np.lexsort((records["step"], records["entity"]))]
    promised, found = by_entity["cells"][:-1, following], by_entity["cells"][1:, own]
    spans = np.array([high - low for low, high in map(spill.range_of, spill.spec.next)])
    differs = (np.abs(promised - found) > _ROUNDING * spans).any(1) & (np.diff(by_entity["entity"]) == 0)
    for row in by_entity["row"][1:][differs][:1]:
        spill.warn("jumped", row, "its state isn't the next state of the row before, so a new episode begins there.")
    records = records[np.argsort(records["step"], kind="stable")]
    return np.split(records, np.searchsorted(records["step"], np.unique(by_entity["step"][1:][differs])))


def _with_last_states(spill: SpilledTable, records: np.ndarray, stride: float) -> np.ndarray:
    """Adds a record for each entity's last state, which a table of transitions has only as a next state."""
    if not spill.spec.next:
        return records
    own, following = _state_columns(spill)
    latest_first = records[np.argsort(-records["step"], kind="stable")]
    last = latest_first[np.unique(latest_first["entity"], return_index=True)[1]]
    last = last[~np.isnan(last["cells"][:, following]).all(1)]
    added = last.copy()
    added["step"], added["cells"] = last["step"] + stride, np.nan
    added["cells"][:, own] = last["cells"][:, following]
    if spill.spec.alive:
        alive = spill.columns.index(spill.spec.alive)
        added["cells"][:, alive] = last["cells"][:, alive]
    return np.concatenate([records, added])


def _cut_into_windows(records: np.ndarray, spec: TableSpec) -> list[tuple[np.ndarray, bool]]:
    """Returns each window, and whether another follows. Neighbours share a state, so that no step is lost."""
    if not spec.window:
        return [(records, False)]
    records = records[np.argsort(records["step"], kind="stable")]
    steps = np.rint((records["step"] - records["step"][0]) / spec.stride)
    if steps[-1] <= spec.window or (np.diff(steps) > 1).any():  # A gap is left in view, to be refused.
        return [(records, False)]
    return [
        (records[slice(*np.searchsorted(steps, [first, first + spec.window + 1]))], first + spec.window < steps[-1])
        for first in range(0, int(steps[-1]), spec.window)
    ]
