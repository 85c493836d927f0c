"""Each complete cycle has one flat row of figures. `run.metrics()`, `prowl compare` and the loggers all show these."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from infra.registry.tables import StageResult
from prowl.operations.status import status
from prowl.workspace import Workspace, cycles

if TYPE_CHECKING:
    import pyarrow

Row = dict[str, Any]
_FIGURES = ("model_error", "base_error", "miss_rate", "failures", "exploits", "rating", "episode_limit")
_RETURNS = ("real_return", "imagined_return", "baseline_return")


def by_cycle(workspace: Workspace) -> list[Row]:
    """Returns the base and then each complete cycle. `real_steps` and `seconds` count from the start.

    A figure that a cycle lacks is None. In a world of several teams, each return is named as in `real_return/TEAM`.
    """
    standing = status(workspace)
    with workspace.registry.transaction() as tx:
        own = {row.cycle: row.result["own_metrics"] for row in tx.all(StageResult) if "own_metrics" in row.result}
    rows, real_steps, seconds = [], 0, 0.0
    for cycle in filter(None, (standing["base"], *standing["cycles"])):
        if cycle["state"] != cycles.COMPLETE:
            break
        real_steps += cycle["real_steps"]
        seconds += sum(took for stage, took in cycle["seconds"].items() if stage != "test_report")
        row = {"cycle": cycle["id"], "real_steps": real_steps, "seconds": round(seconds, 2)}
        for name in _RETURNS:
            row |= by_team(name, cycle[name])
        row |= {name: cycle[name] for name in _FIGURES}
        row |= {f"{name}_version": number or None for name, number in cycle["versions"].items()}
        row |= {f"{name}_promotion": outcome for name, outcome in cycle["promotion"].items()}
        row |= {f"infos/{name}": mean for name, mean in cycle["infos"].items()}
        row |= variant_figures(cycle.get("by_variant", {}))
        rows.append(row | {f"metrics/{name}": mean for name, mean in own.get(cycle["id"], {}).items()})
    return rows


def by_team(name: str, returns: dict[str, float] | None) -> Row:
    """Returns a column for each team, or the plain `name` if there is only one."""
    teams = returns or {}
    return {name if len(teams) == 1 else f"{name}/{team}": mean for team, mean in teams.items()}


def variant_figures(by_variant: dict[str, Row]) -> Row:
    """Returns a column for each figure of each variant, as in `variants/moon/error`."""
    row: Row = {}
    for variant, figures in by_variant.items():
        for name, value in figures.items():
            key = f"variants/{variant}/{name}"
            row |= by_team(key, value) if name in _RETURNS else {key: value}
    return row


def as_table(rows: Sequence[Row]) -> "pyarrow.Table":
    """Builds a table with every column that any row has."""
    import pyarrow

    names = dict.fromkeys(itertools.chain(["cycle", "real_steps"], *rows))
    return pyarrow.table({name: [row.get(name) for row in rows] for name in names})
