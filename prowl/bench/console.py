"""This benchmark measures how fast the console answers when a workspace has a long history.

One real smoke cycle on the arena is run, and its rows are copied until there are enough cycles and failures.
"""

import json
import socket
import statistics
import time
import urllib.parse
from contextlib import ExitStack
from typing import Any

import numpy as np
import sqlalchemy as sql

from infra import services
from infra.ports import LOOPBACK
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, FailureCase, FailureSet, Row, Spending, StageResult, Version
from prowl.errors import ProwlError
from prowl.web.console.app import create_app, serving
from prowl.workspace import Workspace

_TRIES = 7
_FIRST_COPY = 10**6  # above every real episode's id


def measure(workspace: Workspace, cycles: int, failures: int) -> dict[str, float]:
    with workspace.registry.transaction() as tx:
        real = _grow(tx, cycles, failures)
    kind = urllib.parse.quote(real.kind)
    pages = {
        "overview": "overview",
        "failures": "failures",
        "failures_filtered": f"failures?kind={kind}&status=open&sort=cycle",
        "failures_last_page": f"failures?sort=kind&page={max(1, failures // 25)}",
        "models": "models",
        "replay": f"failures/{real.episode}",
    }
    figures: dict[str, float] = {}
    with (
        ExitStack() as stack,
        socket.create_server((LOOPBACK, 0)) as listener,
        serving(create_app(workspace.path, stack), listener),
    ):
        base = f"http://{LOOPBACK}:{listener.getsockname()[1]}/api/"
        for name, page in pages.items():
            times = [_milliseconds(base + page) for _ in range(_TRIES)]
            figures |= {f"{name}_first_ms": times[0], f"{name}_median_ms": statistics.median(times)}
        counted = {
            "failures": json.loads(services.fetch(base + "failures"))["total"],
            "cycles": len(json.loads(services.fetch(base + "overview"))["cycles"]),
        }
    return counted | figures


def _milliseconds(url: str) -> float:
    started = time.perf_counter()
    services.fetch(url)
    return 1000 * (time.perf_counter() - started)


def _grow(tx: Transaction, cycles: int, failures: int) -> FailureCase:
    """Returns one of the real failures."""
    real, random = tx.all(FailureCase), np.random.default_rng(0)
    if not real:
        raise ProwlError("The smoke cycle mined no failure, so there is nothing to copy.")

    def copy(table: type[Row], rows: list[dict[str, Any]]) -> None:
        if rows:
            tx.session.execute(sql.insert(table), rows)

    for table, key in (
        (Cycle, "id"),
        (StageResult, "cycle"),
        (Spending, "cycle"),
        (FailureSet, "id"),
        (Version, "cycle"),
    ):
        rows = [_columns(row) for row in tx.all(table, **{key: 1})]
        later = [
            row | {name: number + (name == "version") for name in ("id", "cycle", "version") if name in row}
            for number in range(2, cycles + 1)
            for row in rows
        ]
        copy(table, later)
    made = [
        _columns(real[index % len(real)])
        | {"episode": _FIRST_COPY + index, "cycle": 1 + index % cycles, "regret": float(random.random())}
        for index in range(failures - len(real))
    ]
    copy(FailureCase, made)
    return real[0]


def _columns(row: Row) -> dict[str, Any]:
    return {column.name: getattr(row, column.name) for column in row.__table__.columns}
