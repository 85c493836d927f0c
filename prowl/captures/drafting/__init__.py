"""Drafts a table's spec from its headers and its cells."""

import itertools
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from prowl.captures import headers, names
from prowl.captures.assembling import JITTER
from prowl.captures.deriving import POSITION
from prowl.captures.drafting.profiles import Profile
from prowl.captures.drafting.steps import guess_roles
from prowl.captures.headers import ACTION, AXIS, TIME, bare
from prowl.captures.slots import take_turns
from prowl.captures.spec import Arrival, Field, TableSpec
from prowl.captures.spill import SpilledTable
from prowl.captures.splitting import segments
from prowl.captures.tables.base import Table
from prowl.progress import Progress
from world_model.data.spec import MAX_ENTITIES

_NUMBERED = re.compile(r"(.+?)[\s_.\[]*(\d+)\]?")
_END = re.compile(r"(is|ep|episode)?(end|last|final|finished|over|done|terminal)(flag|step|ofepisode)?")
_START = re.compile(r"(is|ep|episode)?(start|first|begin|reset|new)(flag|step|ofepisode)?")
_NEXT = re.compile(r"^(next|new)|(next|prime|')(?=[\d\[.]|$)")
_NOT_STATE = re.compile(r"index|unnamed:0|indexlevel0|details|(remark|note|comment)s?|description")
_LATE: tuple[Arrival, ...] = ("reward", "actions")
_LATE_WITH_THE_REWARD: tuple[Arrival, ...] = ("terminated", "truncated")
_WINDOW, _LONG, _FEW_EPISODES = 100, 300, 13
_GAPS, _PAUSE = 50, 10  # A pause is this many times the median of the first gaps between two times.


def guess(table: Table, progress: Progress) -> tuple[TableSpec, list[str]]:
    """Returns a first spec, with notes on what a person should check."""
    columns = [column for column in dict.fromkeys(table.columns) if column.strip()]
    roles, notes = headers.roles(columns), []
    if names.key(roles.get("reward", "")) in ("score", "points"):
        notes.append(f"{roles['reward']} is taken as each step's reward. If it is a running total, it is a property.")
    profiles = {column: Profile() for column in columns if column not in roles.values()}
    for batch in table.batches(list(profiles)) if profiles else ():
        progress(f"Looking at {table.path.name}, in percent", int(100 * batch.done), 100)
        for column, profile in profiles.items():
            profile.add(table, batch, column)
    for column, profile in profiles.items():
        if role := _flag_role(column, profile, roles):
            roles[role] = column
    times = [column for column, profile in profiles.items() if profile.is_time or TIME.fullmatch(bare(column))]
    if "step" not in roles:
        roles |= _guess_step(table, roles, profiles, times, notes)
    if times := [column for column in times if column not in roles.values()]:
        notes.append(f"Left out, as times, which aren't state: {names.listed(times)}.")
    profiles = {column: profiles[column] for column in profiles if column not in (*roles.values(), *times)}
    acts = [column for column in profiles if ACTION.fullmatch(column)]
    discrete = all((made := profiles[column].as_field(column, action=True)) is None or made.values for column in acts)
    fields = {column: profiles[column].as_field(column, action=column in acts and discrete) for column in profiles}
    kept = {column: field for column, field in fields.items() if field and not _NOT_STATE.fullmatch(names.key(column))}
    if left := [column for column in fields if column not in kept]:
        notes.append(f"Left out, as empty, free text or a row number: {names.listed(left)}.")
    notes += [
        f"In {column}, {names.listed(sorted(other))} is read as another spelling of a listed value."
        for column, field in kept.items()
        if field.labels and not field.has_ids and (other := profiles[column].values - set(field.labels))
    ]
    actions = _grouped({column: field for column, field in kept.items() if column in acts})
    state = {column: field for column, field in kept.items() if column not in acts}
    following = _next_states(state, profiles, notes)
    properties = _grouped(state)
    if any(field.labels and not field.has_ids for field in actions.values()):
        notes.append("With a reference, list each action's values in the order of the simulator's numbers.")
    notes += [
        f"{name} has the ids {names.listed(field.values)}. Exports keep them, and agents number them from 0."
        for name, field in actions.items()
        if field.labels and field.has_ids
    ]
    chosen: dict[str, Any] = roles
    return TableSpec(**chosen, properties=properties, actions=actions, next=following), notes


def _flag_role(column: str, profile: Profile, roles: dict[str, str]) -> str | None:
    """Returns the role of a column of flags whose header suggests that it marks an episode's start or end."""
    if not (profile.readable and profile.whole and (profile.low, profile.high) == (0, 1)):
        return None
    if _START.fullmatch(bare(column)) and not roles.keys() & {"episode", "start", "terminated", "truncated"}:
        return "start"
    if not _END.fullmatch(bare(column)):
        return None
    if "terminated" in roles:  # RLDS has both is_terminal and is_last.
        return None if "truncated" in roles else "truncated"
    return None if "episode" in roles else "terminated"


def _next_states(state: dict[str, Field], profiles: dict[str, Profile], notes: list[str]) -> dict[str, str]:
    """Takes columns such as next_x out of `state`, where they would give the model its answer, and pairs them up."""
    by_key = {names.key(column): column for column in state}
    pairs = {
        by_key[own]: column
        for key, column in by_key.items()
        if (own := _NEXT.sub("", key, count=1)) != key and own in by_key
    }
    for column in pairs.values():
        del state[column]
    if pairs and pairs.keys() != state.keys():
        notes.append(f"Left out, as the next state of only some columns: {names.listed(pairs.values())}.")
        return {}
    for column, following in pairs.items():
        if state[column].labels:  # Some values may be seen only at an episode's end.
            both = Profile(profiles[column].values | profiles[following].values)
            state[column] = replace(state[column], values=both.labels)
    notes += ["Each row is a whole step, and `next` names the columns of its next state."] * bool(pairs)
    return pairs


def _guess_step(
    table: Table, roles: dict[str, str], profiles: dict[str, Profile], times: list[str], notes: list[str]
) -> dict[str, str]:
    """Returns more roles for a table in which no header names the step."""
    has_next = {_NEXT.sub("", key, count=1) for key in map(names.key, table.columns) if _NEXT.search(key)}

    def may_be_a_key(column: str) -> bool:
        return not (AXIS.fullmatch(bare(column)) or bare(column).endswith("]") or names.key(column) in has_next)

    free = [column for column in table.columns[:3] if column in profiles and not ACTION.fullmatch(column)]
    leading = {column: profiles[column] for column in itertools.takewhile(may_be_a_key, free)}
    if guessed := guess_roles(table, roles, leading, times):
        notes.append(f"The headers don't say which column is the {', '.join(guessed)}. Check the guess.")
    else:
        notes.append("No column counts the steps, so each row is one step, in the order of the file.")
    return guessed


def names_may_change(table: Table, spec: TableSpec) -> bool:
    """Says whether there are too many entities for each to have a slot of its own."""
    seen: set[str] = set()
    for batch in table.batches([spec.entity]) if spec.entity else ():
        seen.update(pc.unique(batch.cells[spec.entity or ""]).to_pylist())
        if len(seen) > MAX_ENTITIES:
            return True
    return False


def refine(spill: SpilledTable, notes: list[str] | None = None) -> TableSpec:
    """Adds what only whole episodes show: the stride, the row of each outcome, a window and the slots.

    It also leaves out the columns that are mostly empty, and adds its remarks to `notes`.
    """
    notes, strides = [] if notes is None else notes, Counter[float]()
    for records in spill.by_episode("Looking at steps"):
        strides.update(float(f"{difference:.4g}") for difference in np.diff(np.unique(records["step"])[:_GAPS]))
    stride = strides.most_common(1)[0][0] if strides else 1
    spec = replace(spill.spec, stride=int(stride) if stride % 1 == 0 else stride, window=None)
    spec = _with_uneven_times(spill, spec, notes)
    lengths, arrival, sparse = _survey(spill, spec)
    if sparse:
        notes.append(f"Left out, as mostly empty: {names.listed(sparse)}.")
    kept = {
        name: replace(field, columns=columns)
        for name, field in spec.properties.items()
        if (columns := tuple(column for column in field.columns if column not in sparse))
    }
    following = {column: spec.next[column] for column in spec.next if column not in sparse or not kept}
    spec = replace(spec, arrival=() if following else arrival, properties=kept or spec.properties, next=following)
    if not spec.episode and len(lengths) < _FEW_EPISODES:
        spec = replace(spec, window=_WINDOW if max(lengths) > _LONG else None)
        notes.append(
            f"`window` cuts this long recording into episodes of {_WINDOW} steps, so that some can be held out."
            if spec.window
            else "To cut a long recording into episodes of N steps, add `window: N`."
        )
    slots = _slots_needed(spill, spec)
    changing = spec.slots or len(spill.entities) > 2 * slots.total() + 8
    return replace(spec, slots=dict(sorted(slots.items())) if changing else {}, team=None if changing else spec.team)


def _with_uneven_times(spill: SpilledTable, spec: TableSpec, notes: list[str]) -> TableSpec:
    """Lets each time be one step, if the times aren't a whole number of strides apart."""
    if not spec.step or headers.COUNT.match(bare(spec.step)):
        return spec
    gaps, signs = [], set[float]()
    for records in spill.by_episode("Looking at times"):
        gaps += np.diff(np.unique(records["step"])[:_GAPS]).tolist()
        signs.update(np.unique(np.sign(np.diff(records["step"]))))
    if not gaps or signs >= {-1, 1}:  # Times that go both up and down may belong to several recordings.
        return spec
    times = (segment.records["step"] for segment in segments(spill, spec, "Looking at times"))
    steps = itertools.chain([np.median(gaps) / spec.stride], ((time - time.min()) / spec.stride for time in times))
    if all((np.abs(exact - np.rint(exact)) <= JITTER).all() for exact in steps):
        return spec
    if (spec.episode or spec.start or spec.terminated or spec.truncated) and signs == {1} and len(spill.entities) == 1:
        notes.append(f"The times in {spec.step} are uneven, so each row is one step, in the order of the file.")
        return replace(spec, step="", stride=1)
    notes.append(f"The times in {spec.step} are uneven, so each is one step, unless it follows a longer `pause`.")
    return replace(spec, stride=1, pause=float(f"{_PAUSE * np.median(gaps):.2g}"))


def _survey(spill: SpilledTable, spec: TableSpec) -> tuple[list[int], tuple[Arrival, ...], list[str]]:
    """Returns the episodes' lengths, what describes the step into its row, and the properties that are mostly empty."""
    lengths, first, last = [], set(), set()
    filled, expected = np.zeros((2, len(spill.columns)))
    for segment in segments(spill, spec, "Looking at episodes"):
        records, steps = segment.records, np.unique(segment.records["step"])
        lengths.append(len(steps))
        has = ~np.isnan(records["cells"])
        parts = {"reward": has[:, spill.columns.index(spec.reward)]} if spec.reward else {}
        for name, given in (parts | {"actions": spill.has_action(records)}).items():
            first |= {name} if given[records["step"] == steps[0]].any() else set()
            last |= {name} if given[records["step"] == steps[-1]].any() else set()
        # A column that only some entities use isn't empty for those that don't.
        present = records["cells"][:, spill.columns.index(spec.alive)] != 0 if spec.alive else slice(None)
        groups, counts = np.unique(records["group"][present], return_counts=True)
        filled += has[present].sum(0)
        expected += sum(count * ~np.isnan(spill.groups[code].low) for code, count in zip(groups, counts, strict=True))
    arrival = [name for name in _LATE if name in last - first]
    arrival += [name for name in _LATE_WITH_THE_REWARD if getattr(spec, name) and "reward" in arrival]
    is_sparse = dict(zip(spill.columns, 2 * filled < expected, strict=True))
    sparse = [column for field in spec.properties.values() for column in field.columns if is_sparse[column]]
    return lengths, tuple(arrival), sparse


def _slots_needed(spill: SpilledTable, spec: TableSpec) -> Counter[str]:
    """Counts the most entities of each kind that are ever there at once."""
    codes: dict[str, list[int]] = {}
    for code, group in spill.groups.items():
        codes.setdefault(group.name if spec.slots else group.kind or "agent", []).append(code)
    slots = Counter[str]()
    for segment in segments(spill, spec, "Counting entities") if spec.entity else ():
        for kind, own in codes.items():
            if len(records := segment.records[np.isin(segment.records["group"], own)]):
                slots[kind] = max(slots[kind], int(take_turns(spill, spec, records, 0).max()) + 1)
    return slots


def _grouped(fields: dict[str, Field]) -> dict[str, Field]:
    """Joins x and y as the position, and obs_0, obs_1 and so on as one property."""
    groups: dict[str, list[tuple[int, str]]] = {}
    for column, drafted in fields.items():
        name, place = column, 0
        if (axis := AXIS.fullmatch(bare(column))) and drafted == Field((column,)):
            name, place = POSITION, "xyz".index(axis[2])
        elif (numbered := _NUMBERED.fullmatch(column)) and numbered[1] not in fields:
            name, place = POSITION if names.key(numbered[1]) in ("pos", POSITION) else numbered[1], int(numbered[2])
        groups.setdefault(name, []).append((place, column))
    found: dict[str, Field] = {}
    for name, members in groups.items():
        columns = tuple(column for _, column in sorted(members))
        alike = len({replace(fields[column], columns=()) for column in columns}) == 1
        together = alike and (len(columns) > 1 or name == POSITION)
        found |= (
            {name: replace(fields[columns[0]], columns=columns)}
            if together
            else {column: fields[column] for column in columns}
        )
    return found
