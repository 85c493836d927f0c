"""Cuts a table's rows into episodes where no column does: at end flags, at gaps, and into windows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prowl.captures.spec import TableSpec
from prowl.captures.spill import SpilledTable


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
        parts = [
            window
            for ended in ([records] if spec.episode else _cut_at_endings(spill, records))
            for scene in _cut_at_gaps(ended, spec.stride)
            for window in _cut_into_windows(scene, spec)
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


def _cut_at_endings(spill: SpilledTable, records: np.ndarray) -> list[np.ndarray]:
    """Cuts after each step at which every agent has an end flag."""
    spec = spill.spec
    flags = [spill.columns.index(column) for column in (spec.terminated, spec.truncated) if column]
    if not (records["cells"][:, flags] == 1).any():
        return [records]
    restarts = np.unique(np.stack([records["step"], records["entity"]]), axis=1).shape[1] < len(records)
    if not restarts:
        records = records[np.argsort(records["step"], kind="stable")]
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


def _cut_at_gaps(records: np.ndarray, stride: float) -> list[np.ndarray]:
    """Cuts where steps are missing and no entity is on both sides. Any other gap is lost data, and is refused later."""
    steps = np.unique(records["step"])
    if not len(resumes := steps[1:][np.diff(steps) > 1.5 * stride]):
        return [records]
    records = records[np.argsort(records["step"], kind="stable")]
    last = np.zeros(records["entity"].max() + 1, np.int64)
    np.maximum.at(last, records["entity"], np.arange(len(records)))
    cuts = np.searchsorted(records["step"], resumes)
    return np.split(records, cuts[np.maximum.accumulate(last[records["entity"]])[cuts - 1] < cuts])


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
