"""Builds episodes from their rows. In shapes, T counts states plus one spare, N entities, and P participants."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from prowl.captures import details, limits
from prowl.captures.binding import NOTHING, ONE, Binding, ColumnMap
from prowl.captures.schema import Schema
from prowl.captures.slots import take_turns
from prowl.captures.spec import OUTCOMES
from prowl.captures.spill import SpilledTable
from prowl.captures.splitting import Segment, segments
from prowl.errors import BadCaptures
from prowl.workspace.inbox import PURPOSE as IMPORTED
from world_model.data.episode import Episode

JITTER = 0.3  # of a stride


def episodes(spill: SpilledTable, schema: Schema, task: str) -> Iterator[Episode]:
    """Yields the table's episodes as episodes of the schema's world."""
    binding, count = Binding(spill, schema), 0
    for segment in segments(spill, spill.spec, task):
        if (episode := _EpisodeBuilder(spill, schema, binding, segment).episode()) is not None:
            count += 1
            yield episode
    if not count:
        raise BadCaptures(f"{spill.table.path} has no step. No entity has rows for two steps in a row: check `stride`.")


class _EpisodeBuilder:
    """The rows of one episode, laid out by step and slot."""

    def __init__(self, spill: SpilledTable, schema: Schema, binding: Binding, segment: Segment) -> None:
        self._segment, records = segment, segment.records
        self._spill, self._world, self._binding, self._records = spill, schema.world, binding, records
        self._spec, self._code = spill.spec, int(records["episode"][0])
        self._label, self._start = segment.label, records["step"].min()
        steps, slots = self._steps(), self._slots()
        shape = (steps.max() + 2, len(self._world.entities))
        width = max(len(spill.columns), len(self._world.columns))
        if shape[0] - 2 > limits.EPISODE_STEPS or shape[0] * shape[1] * width > limits.EPISODE_NUMBERS:
            most = min(limits.EPISODE_STEPS, limits.EPISODE_NUMBERS // (shape[1] * width) - 2)
            raise self._error(
                records["row"][steps.argmax()],
                f"passes {most:,} steps, the limit in this world. Cut it with `window` in the spec.",
            )
        self._rows_TN = np.zeros(shape, np.int64)
        self._rows_TN[steps, slots] = records["row"]
        for index in np.flatnonzero(self._rows_TN[steps, slots] != records["row"])[:1]:
            first, second = sorted((records["row"][index], self._rows_TN[steps[index], slots[index]]))
            raise self._error(
                second, f"has a duplicate of row {first}: {self._who(first)} at step {self._step(steps[index])}."
            )
        self._cells_TNC = np.full((*shape, len(spill.columns) + 2), np.nan)
        self._cells_TNC[steps, slots, :NOTHING] = records["cells"]
        self._cells_TNC[..., NOTHING], self._cells_TNC[..., ONE] = 0, 1
        self._owners_TN = np.full(shape, -1)
        self._owners_TN[steps, slots] = records["entity"]
        # This is true where the same entity has a row for the next step too.
        self._follows_TN = (self._owners_TN >= 0) & (self._owners_TN == np.roll(self._owners_TN, -1, 0))
        self._late = self._move_arrivals()

    def episode(self) -> Episode | None:
        """Returns the episode, or None for a part of a recording that is too short to hold a step."""
        has_TN, count = self._rows_TN > 0, len(self._world.participants)
        self._require_no_gap(has_TN)
        alive_TN = has_TN & (self._marks("alive", required=has_TN) != 0) if self._spec.alive else has_TN
        joined_TP = self._joined(alive_TN)[:, :count]
        actions_TPA, acting_TP, terminated_TP, truncated_TP = self._play(alive_TN[:, :count], joined_TP)
        values_TNF, empty_TN = self._values(alive_TN, acting_TP)

        # An action on the last row has no recorded next state. It is kept if it has a reward or an ending to teach.
        steps = len(has_TN) - 2
        paid_P = acting_TP[steps] & ~np.isnan(self._marks("reward")[steps, :count])
        if steps and self._spec.reward:
            truncated_TP[steps] |= paid_P & ~terminated_TP[steps]
        ends_P = terminated_TP[steps] | (truncated_TP[steps] & paid_P)
        if ends_P.any() and (ends_P == acting_TP[steps]).all() and not self._segment.continues:
            steps += 1
            alive_TN[steps, :count], alive_TN[steps, count:] = truncated_TP[steps - 1], alive_TN[steps - 1, count:]
        self._check_rewards(acting_TP, steps)
        acting_TP, terminated_TP, truncated_TP = acting_TP[:steps], terminated_TP[:steps], truncated_TP[:steps]
        if not acting_TP.any():
            if self._segment.is_whole:
                raise self._error(self._records["row"][0], "has no step: it needs an action, and a row after it.")
            self._spill.warn(
                "alone", self._records["row"][0], "it is in a part of the recording with no step, and is left out."
            )
            return None
        alive_TN = alive_TN[: steps + 1].copy()
        alive_TN[:-1, :count] = acting_TP
        latest_TP = np.arange(steps)[:, None] >= joined_TP[steps]  # These are the steps of each slot's last entity.
        ended_P = (terminated_TP & latest_TP).any(0) | (truncated_TP & latest_TP)[:-1].any(0)
        alive_TN[-1, :count] &= ~ended_P & (acting_TP[-1] | ~(acting_TP & latest_TP).any(0))
        unobserved_TN = empty_TN[1 : steps + 1] & alive_TN[1:]
        unobserved_TN[:, :count] |= empty_TN[1 : steps + 1, :count] & acting_TP
        left_TP = acting_TP & ~alive_TN[1:, :count] & ~truncated_TP & ~terminated_TP
        for step, slot in np.argwhere(left_TP)[:1] if self._spec.terminated else ():
            row = self._rows_TN[step, slot]
            cause = f"{self._who(row)} has no later step and no ending. It is taken as terminated."
            self._spill.warn("left", row, cause)
        terminated_TP |= left_TP
        truncated_TP[-1] |= alive_TN[-1, :count]
        rewards_TP = self._marks("reward", required=acting_TP)[:steps, :count]
        return Episode(
            values=values_TNF[: steps + 1],
            alive=alive_TN,
            actions=np.where(acting_TP[..., None], actions_TPA[:steps], np.float32(0)),
            rewards=np.where(acting_TP, rewards_TP, 0).astype(np.float32),
            terminated=terminated_TP,
            truncated=truncated_TP,
            unobserved=tuple((step + 1, slot) for step, slot in np.argwhere(unobserved_TN).tolist()),
            **self._details(),
        )

    def _steps(self) -> np.ndarray:
        rows, exact = self._records["row"], (self._records["step"] - self._start) / self._spec.stride
        steps = np.rint(exact)
        for index in np.flatnonzero(np.abs(exact - steps) > JITTER)[:1]:
            cause = (
                f"has step {self._step(exact[index])}, which isn't a multiple of {self._spec.stride:g} after its first."
            )
            raise self._error(rows[index], f"{cause} Set `stride` in the spec.")
        distinct = np.unique(steps)
        for index in np.flatnonzero(np.diff(distinct) > 1)[:1]:
            cause = f"has a gap in its steps: {self._step(distinct[index + 1])} follows {self._step(distinct[index])}."
            advice = " If that is one step, set `stride` in the spec." * (len(np.unique(np.diff(distinct))) == 1)
            raise self._error(rows[np.argmax(steps == distinct[index + 1])], cause + advice)
        return steps.astype(np.int64)

    def _slots(self) -> np.ndarray:
        records = self._records
        if not self._spec.slots:
            return self._binding.first_slots[records["group"]]
        slots = np.zeros(len(records), np.int64)
        for group in np.unique(records["group"]):
            own, mine = self._binding.slots[group], records["group"] == group
            reuse = self._world.rejoins or own[0] >= len(self._world.participants)
            turns = take_turns(self._spill, self._spec, records[mine], len(own), reuse)
            for row in records["row"][mine][turns == len(own)][:1]:
                kind = self._spill.groups[group].name
                raise self._error(row, f"has more of the kind {kind!r}{' at once' * reuse} than its {len(own)} slots.")
            slots[mine] = np.array(own)[turns]
        return slots

    def _joined(self, alive_TN: np.ndarray) -> np.ndarray:
        """Returns, for each step and slot, the step at which the slot's latest entity joined."""
        joins_TN = (self._owners_TN >= 0) & ~np.roll(self._follows_TN, 1, 0)
        if self._spec.world and self._spec.world.rejoins:  # An export names slots, and not who is in them.
            ends_TN = (self._marks("terminated") == 1) | (self._marks("truncated") == 1)
            joins_TN |= alive_TN & np.roll(~alive_TN | ends_TN, 1, 0)
        return _latest(joins_TN).clip(min=0)

    def _move_arrivals(self) -> set[int]:
        """Moves the cells that describe the step into a row to the row before, and returns their columns."""
        spec, late = self._spec, set()
        for name in spec.arrival:
            own = (
                [column for field in spec.actions.values() for column in field.columns]
                if name == "actions"
                else [getattr(spec, name)]
            )
            late |= {self._spill.columns.index(column) for column in own if column}
        for column in late:
            self._cells_TNC[:-1, :, column] = np.where(self._follows_TN[:-1], self._cells_TNC[1:, :, column], np.nan)
        return late

    def _require_no_gap(self, has_TN: np.ndarray) -> None:
        lacks_TN = ~has_TN[:-1] & has_TN.any(0)
        if self._spec.rows != "complete":
            before_TN = np.take_along_axis(self._owners_TN, _latest(has_TN), 0)
            after_TN = np.take_along_axis(self._owners_TN[::-1], _latest(has_TN[::-1]).clip(min=0), 0)[::-1]
            lacks_TN &= ((before_TN == after_TN) & (before_TN >= 0))[:-1]
        if self._spec.rows == "any":
            lacks_TN[:, len(self._world.participants) :] = False
        for step, slot in np.argwhere(lacks_TN)[:1]:
            rows = self._rows_TN[:, slot]
            row = next(iter(rows[step:][rows[step:] > 0]), rows[rows > 0][-1])
            passive = slot >= len(self._world.participants) and self._spec.rows != "complete"
            advice = " If it comes and goes, put `rows: any` in the spec." * bool(passive)
            raise self._error(
                row, f"has a gap in its steps: {self._who(row)} has no row for step {self._step(step)}.{advice}"
            )

    def _values(self, alive_TN: np.ndarray, acting_TP: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the states, and where they had empty cells. An entity that isn't there keeps its last values."""
        values_TNF = self._routed(self._binding.values, "value")
        empty_TNF = np.isnan(values_TNF)
        # An entity's last row may have no state at all, if the last observation wasn't logged.
        blank_TN = (empty_TNF | (self._binding.values.source < 0)).all(-1) & (self._owners_TN >= 0)
        blank_TN &= np.roll(self._follows_TN, 1, 0) & ~self._follows_TN
        blank_TN[:, : acting_TP.shape[1]] &= ~acting_TP
        self._require(empty_TNF & (alive_TN & ~blank_TN)[..., None], self._binding.values)
        last_TNF = np.maximum.accumulate(~empty_TNF * np.arange(len(values_TNF), dtype=np.int32)[:, None, None])
        values_TNF = np.take_along_axis(values_TNF, last_TNF, 0)
        return np.where(np.isnan(values_TNF), np.float32(0), values_TNF), empty_TNF.any(-1)

    def _play(self, alive_TP: np.ndarray, joined_TP: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the actions, who took one, who was terminated by it, and who was truncated."""
        route, count = self._binding.actions, alive_TP.shape[1]
        follows_TP = self._follows_TN[:, :count]
        actions_TPA = self._routed(route, "action")
        empty_TPA = np.isnan(actions_TPA)
        took_TP = alive_TP & ((~empty_TPA & (route.source != NOTHING)).any(-1) if self._spec.actions else follows_TP)
        terminated_TP, truncated_TP = (self._marks(name)[:, :count] == 1 for name in OUTCOMES[1:])
        flagged_TP = terminated_TP | truncated_TP
        for ends_TP in (terminated_TP, truncated_TP):  # on a last state, it tells of the step before
            ends_TP[:-1] |= ends_TP[1:] & ~took_TP[1:] & follows_TP[:-1]
            ends_TP &= took_TP
        ended_TP = _latest(np.roll(terminated_TP | truncated_TP, 1, 0)) > joined_TP
        ended_TP |= _latest(np.roll(alive_TP, 1, 0) & ~alive_TP) > joined_TP
        goes_on_TP = took_TP & ended_TP & ~flagged_TP & (follows_TP | bool(self._spec.alive))
        for step, slot in np.argwhere(goes_on_TP)[:1]:
            row = self._rows_TN[step, slot]
            raise self._error(row, f"goes on after it ended for {self._who(row)}. Give each episode its own name.")
        acting_TP = took_TP & ~ended_TP
        self._require(empty_TPA & (acting_TP | (alive_TP & ~ended_TP & follows_TP))[..., None], route)
        terminated_TP &= acting_TP
        return actions_TPA, acting_TP, terminated_TP, truncated_TP & acting_TP & ~terminated_TP

    def _check_rewards(self, acting_TP: np.ndarray, steps: int) -> None:
        """Refuses or warns of any reward that belongs to no kept step."""
        paid_TP = np.nan_to_num(self._marks("reward")[:, : acting_TP.shape[1]]) != 0
        for step, slot in (
            np.argwhere(paid_TP & ~acting_TP & np.roll(acting_TP, 1, 0))[:1] if self._spec.actions else ()
        ):
            cause = (
                "has a reward on a row with no action. If rewards are for the step into a row, put `arrival: [reward]`"
            )
            raise self._error(
                self._row(step, slot, self._spill.columns.index(self._spec.reward or "")), f"{cause} in the spec."
            )
        for slot in np.flatnonzero(paid_TP[steps] & acting_TP[steps] & (not self._segment.continues))[:1]:
            cause = "a last step has no next state, and goes with its reward. To keep it, add a row with that state."
            self._spill.warn("dropped", self._rows_TN[steps, slot], cause)

    def _routed(self, route: ColumnMap, noun: str) -> np.ndarray:
        taken, unknown = route.take(self._cells_TNC)
        for step, slot, at in np.argwhere(unknown)[:1]:
            column, cell = self._spill.columns[index := route.source[slot, at]], self._cells_TNC[step, slot, index]
            labels, first, classes = self._spill.fields[column].labels, route.first[slot, at], route.classes[slot, at]
            takes = (
                ""
                if any(at == recoded for _, recoded, _ in route.recodings)
                else f" It takes {first:g} to {first + classes - 1:g}."
            )
            cause = (
                f"{column} is {repr(labels[int(cell)]) if labels else f'{cell:g}'}, an unknown {noun} in this world."
            )
            raise self._spill.table.error(self._row(step, slot, index), cause + takes)
        return taken

    def _marks(self, name: str, required: np.ndarray | None = None) -> np.ndarray:
        """Returns the [T, N] cells of the column that has this role in the spec, or zeros if there is none."""
        index = self._spill.columns.index(column) if (column := getattr(self._spec, name)) else NOTHING
        marks_TN = self._cells_TNC[..., index]
        if required is not None:
            for step, slot in np.argwhere(np.isnan(marks_TN[: len(required), : required.shape[1]]) & required)[:1]:
                self._refuse_empty(step, slot, index)
        return marks_TN

    def _require(self, empty: np.ndarray, route: ColumnMap) -> None:
        for step, slot, at in np.argwhere(empty)[:1]:
            self._refuse_empty(step, slot, route.source[slot, at])

    def _refuse_empty(self, step: int, slot: int, index: int) -> None:
        row = self._row(step, slot, index)
        cause = f"{self._spill.columns[index]} is empty or NaN, and {self._who(row)} needs a value there."
        raise self._spill.table.error(row, cause)

    def _details(self) -> dict[str, Any]:
        plain = json.dumps({"source": IMPORTED, "label": self._label})
        given = self._spill.details(self._code) if self._segment.is_whole else None
        row, text = given or (self._records["row"][0], plain)
        try:
            return details.read(text, self._world)
        except ValueError as error:
            raise self._error(row, f"has `details` that can't be used: {error}.") from None

    def _row(self, step: int, slot: int, index: int) -> int:
        return int(self._rows_TN[step + (index in self._late), slot] or self._rows_TN[step, slot])

    def _who(self, row: int) -> str:
        return repr(self._spill.entities[self._records["entity"][np.argmax(self._records["row"] == row)]])

    def _step(self, index: float) -> str:
        return f"{self._start + index * self._spec.stride:.13g}"

    def _error(self, row: int, cause: str) -> BadCaptures:
        return self._spill.table.error(row, f"{f'episode {self._label!r}' if self._label else 'the episode'} {cause}")


def _latest(marks_TN: np.ndarray) -> np.ndarray:
    """Returns, for each step and slot, the latest step so far that is marked, or -1."""
    return np.maximum.accumulate(np.where(marks_TN, np.arange(len(marks_TN))[:, None], -1))
