"""Failures are exported as one table, with a row for each episode, step and entity, and real and predicted columns."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from prowl.mining.confirmed.column_names import exported_names
from world_model.data.episode import Episode, pad_last_step
from world_model.data.spec import WorldSpec

_FORMULA = re.compile(r"^(?=[=+\-@\t\r])")

Facts = Mapping[int, Mapping[str, Any]]  # These are further columns, with one value for each episode, by its id.


def table_of(
    spec: WorldSpec,
    pairs: Sequence[tuple[Episode, Episode]],
    *,
    for_spreadsheets: bool = False,
    facts: Facts | None = None,
    forgiven: Sequence[Episode] = (),
) -> pa.Table:
    """A column that an entity lacks is empty. Actions and rewards are of the step taken from that row's state.

    `forgiven` is as `scoring.as_exported` gives it. It adds a column that names what was put down to chance.
    """

    def text(value: object) -> str:
        return _FORMULA.sub("'", str(value)) if for_spreadsheets else str(value)

    count, passive = len(spec.entities), len(spec.entities) - len(spec.participants)
    has, names = spec.column_mask(), [text(name) for name in exported_names(spec)]
    tables = []
    for (real, predicted), marks in zip_longest(pairs, forgiven):
        states = len(real) + 1
        acted = np.pad(real.alive[:-1, : len(spec.participants)], ((0, 1), (0, passive)))

        def of_step(array: np.ndarray, acted: np.ndarray = acted) -> pa.Array:
            return pa.array(np.pad(pad_last_step(array), ((0, 0), (0, passive))).ravel(), mask=~acted.ravel())

        columns = {
            "episode": np.full(states * count, real.id),
            "step": np.repeat(np.arange(states), count),
            "entity": [text(entity.name) for entity in spec.entities] * states,
            "kind": [text(entity.kind) for entity in spec.entities] * states,
            **{f"action[{index}]": of_step(real.actions[..., index]) for index in range(spec.action_width)},
        }
        for side, episode in (("real", real), ("predicted", predicted)):
            columns |= {f"{side}.alive": episode.alive.ravel(), f"{side}.reward": of_step(episode.rewards)}
            for index, name in enumerate(names):
                columns[f"{side}.{name}"] = pa.array(
                    episode.values[..., index].ravel(), mask=np.tile(~has[:, index], states)
                )
        if marks:
            rewards = np.pad(marks.rewards, ((0, 1), (0, passive)))
            rows = np.dstack([marks.values, rewards]).reshape(states * count, -1)
            columns["forgiven"] = ["; ".join(compress([*names, "reward"], row)) for row in rows.tolist()]
        for name, value in (facts[real.id] if facts else {}).items():
            columns[name] = pa.repeat(text(value) if isinstance(value, str) else value, states * count)
        tables.append(pa.table(columns))
    return (
        pa.concat_tables(tables, promote_options="default")
        if tables
        else pa.table({name: pa.array([], pa.int64()) for name in ("episode", "step")})
    )


def encoded(spec: WorldSpec, sides: Mapping[str, Sequence[Episode]], suffix: str, facts: Facts | None = None) -> bytes:
    """`sides` is as `scoring.as_exported` gives it, and `suffix` is "csv" or "parquet".

    In CSV, a name that a spreadsheet would run as a formula gets a leading quote.
    """
    sink, pairs = pa.BufferOutputStream(), list(zip(sides.get("real", ()), sides.get("predicted", ()), strict=True))
    write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
    write(
        table_of(spec, pairs, for_spreadsheets=suffix == "csv", facts=facts, forgiven=sides.get("forgiven", ())), sink
    )
    return sink.getvalue().to_pybytes()
