"""The `@stage` decorator makes a stage safe to run twice, and runs it again when it loses a worker."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

from infra.errors import Interrupted
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document, StageResult
from prowl.errors import EXPECTED, ProwlError
from prowl.execution import probe
from prowl.stages import order
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles
from prowl.workspace.results import BaseAgentsResult, Result
from prowl.workspace.staging import StagedWrites

R = TypeVar("R", bound=Result)
_WITHOUT_BUDGET = (order.RENDERER.name, order.TEST_REPORT.name)  # These spend none, so they need no probe.
_LOG = logging.getLogger(__name__)


def stage(body: Callable[[Runtime, Cycle, StagedWrites], R | Callable[[], R]]) -> Callable[[Runtime, int], R]:
    """Commits a stage's result together with all that it registers. A second call returns the stored result.

    If the result depends on what happens in that commit, the body returns a function that gives it afterwards.
    """
    name = body.__name__
    result_type = order.BY_NAME[name].result

    def attempt(runtime: Runtime, number: int) -> Any:
        workspace = runtime.workspace
        if (stored := cycles.result_of(workspace, number, name)) is not None:
            return result_type.from_document(stored)
        if number != cycles.BASE and BaseAgentsResult.find(workspace, cycles.BASE) is None:
            raise ProwlError("The base stages haven't run yet. Run the whole cycle job.")
        started, draft = time.monotonic(), StagedWrites(workspace)
        try:
            cycle = cycles.claim(workspace, number)
            spends = name not in _WITHOUT_BUDGET and not runtime.config.offline and not cycles.is_paused(cycle)
            if spends and not runtime.probed:
                probe.require_unchanged(runtime, number)
                runtime.probed = True
            result = body(runtime, cycle, draft)
        except EXPECTED as error:
            error.add_note(
                f"Stage {name} of {f'cycle {number}' if number else 'the base'} stopped, and registered nothing."
            )
            raise
        seconds, document = round(time.monotonic() - started, 2), Document()

        def record(tx: Transaction) -> None:
            document.update((result() if callable(result) else result).to_document(), seconds=seconds)
            tx.add(StageResult(cycle=number, stage=name, result=document))

        draft.on_commit(record)
        draft.commit()
        runtime.training_states.release()
        for listener in runtime.listeners:
            listener(number, result_type.from_document(document))
        return result_type.from_document(document)

    @functools.wraps(body)
    def run(runtime: Runtime, number: int) -> R:
        for _ in range(runtime.config.recovery.retries):
            try:
                return attempt(runtime, number)
            except Interrupted as error:
                _LOG.info("%s Resuming stage %s.", error, name)
        return attempt(runtime, number)

    return run
