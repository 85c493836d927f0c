"""Guessing a table's spec from its headers and its cells."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prowl.captures import names
from prowl.captures.cells import EMPTY, Numbers
from prowl.captures.deriving import POSITION
from prowl.captures.spec import OUTCOMES, Field, TableSpec
from prowl.captures.spill import SpilledTable
from prowl.captures.tables.base import Batch, Table
from prowl.errors import BadCaptures
from prowl.progress import Progress
from world_model.spec import MAX_ENTITIES

_ROLES = {  # the likeliest first
    "episode": "episode eps ep match game rollout trajectory trial run session scene scenario trip round",
    "step": "step timestep tick frame turn t time timestamp",
    "entity": "entity agent player unit vehicle robot car bot pedestrian person track object name id",
    "kind": "kind type role class agenttype entitytype objecttype",
    "team": "team side",
    "alive": "alive",
    "reward": "reward rewards rew r payoff score points",
    "terminated": "terminated terminateds termination terminal done dones",
    "truncated": "truncated truncateds truncation timeout",
}
_ENDINGS = ("", "id", "index", "idx", "number", "no", "nr", "num", "name", "s")
_ACTION = re.compile(r"(actions?|act|move|command|cmd|control)([\W_\d].*)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(.+?)[\s_.\[]*(\d+)\]?")
_AXIS = re.compile(r"(pos|position)?\.?([xyz])")
_MOST_VALUES = 64


@dataclass
class _Profile:
    values: set[str] = field(default_factory=set)  # until there are too many
    numeric: bool = True
    whole: bool = True
    low: float = np.inf
    high: float = -np.inf

    @property
    def words(self) -> bool:
        return any(value[-1].isalpha() and value.lower() != "none" for value in self.values)

    def add(self, table: Table, batch: Batch, column: str) -> None:
        if len(self.values) <= _MOST_VALUES:
            try:
                distinct = pc.unique(batch.cells[column]).drop_null()[: 2 * _MOST_VALUES].cast(pa.string()).to_pylist()
            except pa.ArrowException:
                self.numeric = False
                return
            self.values |= {
                name for name in map(names.normalize, distinct) if name.lower() not in EMPTY or name.lower() == "none"
            }
        if self.numeric:
            try:
                numbers = Numbers(table, None).read(batch, column)
            except BadCaptures:  # one bad cell among numbers is for the import to name
                self.numeric = 2 * sum(bool(re.match(r"[-+]?[\d.,]+$", value)) for value in self.values) > len(
                    self.values
                )
                return
            self.whole &= not (numbers % 1 > 0).any()
            self.low, self.high = np.fmin.reduce(numbers, initial=self.low), np.fmax.reduce(numbers, initial=self.high)

    def as_field(self, column: str, *, action: bool) -> Field | None:
        if (
            (self.numeric and self.low > self.high)
            or not self.values
            or (not self.numeric and len(self.values) > _MOST_VALUES)
        ):
            return None
        if not self.numeric:
            return Field((column,), tuple(sorted(self.values, key=names.natural)))
        if self.whole and action and 0 <= self.high - self.low < _MOST_VALUES:
            return Field((column,), tuple(map(str, range(int(self.low), int(self.high) + 1))))
        return Field((column,), flag=self.whole and self.words and (self.low, self.high) in ((0, 0), (0, 1), (1, 1)))


def guess(table: Table, progress: Progress) -> tuple[TableSpec, list[str]]:
    """With notes on what a person should check."""
    columns = [column for column in dict.fromkeys(table.columns) if column.strip()]
    roles, notes = _roles(columns)
    profiles = {column: _Profile() for column in columns if column not in roles.values()}
    for batch in table.batches(list(profiles)) if profiles else ():
        progress(f"Looking at {table.path.name}, in percent", int(100 * batch.done), 100)
        for column, profile in profiles.items():
            profile.add(table, batch, column)
    acts = [column for column in profiles if _ACTION.fullmatch(column)]
    discrete = all((made := profiles[column].as_field(column, action=True)) is None or made.values for column in acts)
    fields = {
        column: profile.as_field(column, action=column in acts and discrete) for column, profile in profiles.items()
    }
    counters = [column for column in fields if names.key(column) in ("index", "unnamed:0", "indexlevel0", "details")]
    if left := [column for column in fields if not fields[column] or column in counters]:
        notes.append(f"Left out, as empty, free text or a row number: {names.listed(left)}.")
    actions, properties = (
        _grouped(
            {name: field for name, field in fields.items() if field and name not in left and (name in acts) == wanted}
        )
        for wanted in (True, False)
    )
    if any(action.labels for action in actions.values()):
        notes.append("With a reference, list each action's values in the order of the simulator's numbers.")
    chosen: dict[str, Any] = roles
    return TableSpec(**chosen, properties=properties, actions=actions), notes


def names_may_change(table: Table, spec: TableSpec) -> bool:
    """Whether there are too many for each to have a slot."""
    seen: set[str] = set()
    for batch in table.batches([spec.entity]) if spec.entity else ():
        seen.update(pc.unique(batch.cells[spec.entity or ""]).to_pylist())
        if len(seen) > MAX_ENTITIES:
            return True
    return False


def refine(spill: SpilledTable) -> TableSpec:
    """What only whole episodes show: the stride, the slots, and on which row an outcome is."""
    spec, strides, slots = spill.spec, Counter[float](), Counter[str]()
    parts = {name: [getattr(spec, name)] for name in OUTCOMES[:1] if getattr(spec, name)}
    parts |= (
        {"actions": [column for field in spec.actions.values() for column in field.columns]} if spec.actions else {}
    )
    first, last = set(), set()
    for records in spill.by_episode("Looking at episodes"):
        steps = np.unique(records["step"])
        strides.update(float(f"{difference:.4g}") for difference in np.diff(steps[:50]))
        for name, columns in parts.items():
            has = ~np.isnan(records["cells"][:, [spill.columns.index(column) for column in columns]]).all(1)
            first |= {name} if has[records["step"] == steps[0]].any() else set()
            last |= {name} if has[records["step"] == steps[-1]].any() else set()
        groups = np.unique(np.stack([records["group"], records["entity"]]), axis=1)[0]
        slots |= Counter(
            spill.groups[group].name if spec.slots else spill.groups[group].kind or "agent" for group in groups
        )
    arrival = [name for name in parts if name in last - first]
    arrival += [name for name in OUTCOMES[1:] if getattr(spec, name) and "reward" in arrival]
    changing = spec.slots or len(spill.entities) > 2 * slots.total() + 8
    stride = strides.most_common(1)[0][0] if strides else 1
    return replace(
        spec,
        stride=int(stride) if stride % 1 == 0 else stride,
        arrival=tuple(arrival),
        slots=dict(sorted(slots.items())) if changing else {},
        team=None if changing else spec.team,
    )


def _roles(columns: list[str]) -> tuple[dict[str, str], list[str]]:
    by_key = {names.key(re.sub(r"\(.*\)|#", "", column)): column for column in reversed(columns)}
    roles, notes = {}, []
    for role, words in _ROLES.items():
        endings = _ENDINGS if role in ("episode", "step", "entity") else ("", "id")
        if found := next((key for word in words.split() for end in endings if (key := word + end) in by_key), None):
            roles[role] = by_key.pop(found)
    if names.key(roles.get("reward", "")) in ("score", "points"):
        notes.append(f"{roles['reward']} is taken as each step's reward. If it is a running total, it is a property.")
    if "step" not in roles:
        free = iter(column for column in columns[:3] if column not in roles.values())
        guessed = dict(zip((role for role in ("episode", "step", "entity") if role not in roles), free, strict=False))
        notes.append(f"The headers don't say which column is the {', '.join(guessed) or 'step'}. Check the guess.")
        roles |= guessed
    return roles, notes


def _grouped(fields: dict[str, Field]) -> dict[str, Field]:
    """x and y are the position, and obs_0, obs_1 and so on are one property."""
    groups: dict[str, list[tuple[int, str]]] = {}
    for column, drafted in fields.items():
        name, place = column, 0
        if (axis := _AXIS.fullmatch(names.key(column))) and drafted == Field((column,)):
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
