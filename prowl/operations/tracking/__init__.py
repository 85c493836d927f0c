"""The `logging.*` settings send each cycle's figures, the settings and each promotion to an experiment tracker.

The registry stays the record. A logger is sent whatever it hasn't had yet, so one that was switched on late, or that
failed, catches up on the next run.
"""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from infra.files import write_atomically
from infra.registry.tables import LogEntry
from prowl.config.layers import without_password
from prowl.config.schema import NO_REFERENCE
from prowl.extras import require_extra
from prowl.operations import metrics
from prowl.operations.tracking.loggers import LOGGERS, Logger
from prowl.workspace import Workspace
from prowl.workspace.results import BaseAgentsResult, PromotionResult, Result
from prowl.workspace.sharing import shareable

if TYPE_CHECKING:
    from prowl.stages.runtime import Runtime

_LOG = logging.getLogger(__name__)
_ON, _OFF = ("true", "yes", "on"), ("false", "no", "off")


def attach(runtime: "Runtime", has_failed: Callable[[], bool] = lambda: False) -> None:
    """Starts the loggers that the settings ask for. They are sent each cycle as it ends, and close with the run.

    The run has failed if an error closes the runtime, or if `has_failed` then says so: Dagster keeps a step's error.
    """
    for kind in LOGGERS:
        target = getattr(runtime.config.logging, kind)
        if target and target.lower() not in _OFF:
            feed = _Feed(runtime.workspace, kind, None if target.lower() in _ON else target)
            runtime.workspace.stack.enter_context(feed.opened(has_failed))
            runtime.listeners.append(feed.after_stage)


class _Feed:
    """This sends one logger what is new. After a failure it warns, and leaves that logger alone for this run."""

    def __init__(self, workspace: Workspace, kind: str, target: str | None) -> None:
        self._workspace, self._kind, self._target = workspace, kind, target
        self._file = workspace.path / "logs" / f"{kind}.sent.json"
        self._logger: Logger | None = None
        self._failed = False

    @contextmanager
    def opened(self, has_failed: Callable[[], bool]) -> Iterator[None]:
        with self._guarded():
            require_extra(self._kind, "It", self._kind)
            self._logger = LOGGERS[self._kind](self._workspace, self._target)
            if self._logger.is_new:
                self._file.unlink(missing_ok=True)
            record = self._workspace.record
            self._logger.settings(shareable(self._workspace, {"preset": record.preset, **record.choices.shown()}))
            self._send()
        succeeded = False
        try:
            yield
            succeeded = True
        finally:
            with self._guarded():
                if self._logger:
                    self._logger.close(succeeded and not has_failed())

    def after_stage(self, cycle: int, result: Result) -> None:
        if isinstance(result, BaseAgentsResult | PromotionResult) and not self._failed:
            with self._guarded():
                self._send()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                reason = without_password(" ".join((str(error) or repr(error)).split()))[:300]
                _LOG.warning("Warning: logging.%s failed, so the run goes on without it. %s", self._kind, reason)
            self._failed = True

    def _send(self) -> None:
        logger, workspace = self._logger, self._workspace
        if not (logger and logger.address):
            return
        sent: dict[str, int] = {}  # The last cycle, and for each model the last entry of the promotion log.
        with suppress(FileNotFoundError):
            saved = json.loads(self._file.read_bytes())
            sent = saved["sent"] if saved["address"] == logger.address else {}
        # With no reference there are no real steps, so the cycle's number stands in for them.
        axis, rows = "cycle" if workspace.world_name == NO_REFERENCE else "real_steps", metrics.by_cycle(workspace)
        with workspace.registry.transaction() as tx:
            entries = tx.all(LogEntry)
        for row in rows:
            if row["cycle"] > sent.get("cycle", -1):
                figures = {name: value for name, value in row.items() if isinstance(value, int | float)}
                logger.figures(row[axis], shareable(workspace, figures))
                sent["cycle"] = row["cycle"]
        for entry in sorted(entries, key=lambda entry: entry.sequence) if rows else ():
            if entry.sequence > sent.get(entry.name, 0):
                # A promotion belongs to the cycle that made the version. What a person did belongs to the latest.
                made = (row for row in rows if _promoted_in(row, entry))
                text = f"{entry.action} to {entry.name}@v{entry.version} by {entry.actor}: {entry.reason}"
                step, name = next(made, rows[-1])[axis], entry.name.replace(":", "/")
                logger.figures(step, {f"champion/{name}": entry.version})
                logger.text(step, f"promotion/{name}/{entry.sequence}", shareable(workspace, text))
                sent[entry.name] = entry.sequence
        logger.flush()
        write_atomically(self._file, json.dumps({"address": logger.address, "sent": sent}).encode())


def _promoted_in(row: metrics.Row, entry: LogEntry) -> bool:
    same = entry.action == "promote" and row.get(f"{entry.name}_version") == entry.version
    return same and row.get(f"{entry.name}_promotion") in ("promoted", "flagged")
