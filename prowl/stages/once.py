"""Makes a stage safe to run twice, and runs it again when it loses a worker."""

import functools
import time
from collections.abc import Callable

from infra.errors import Interrupted
from infra.registry.tables import Cycle, Document, StageResult
from prowl.errors import EXPECTED, ProwlError
from prowl.execution import probe
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles
from prowl.workspace.staging import Draft

Stage = Callable[[Runtime, int], Document]
_WITHOUT_BUDGET = ("test_report", "renderer")  # and so without a probe


def stage(body: Callable[[Runtime, Cycle, Draft], Document]) -> Stage:
    """The result is committed with all that the stage registers. A second call just returns it."""
    name = body.__name__

    def attempt(runtime: Runtime, number: int) -> Document:
        workspace = runtime.workspace
        if (stored := cycles.result_of(workspace, number, name)) is not None:
            return stored
        if number != cycles.BASE and cycles.result_of(workspace, cycles.BASE, "base_agents") is None:
            raise ProwlError("The base stages haven't run yet. Run the whole cycle job.")
        started, draft = time.monotonic(), Draft(workspace)
        try:
            cycle = cycles.claim(workspace, number)
            if not runtime.probed and name not in _WITHOUT_BUDGET and not runtime.config.offline:
                probe.require_unchanged(runtime, number)
                runtime.probed = True
            result = body(runtime, cycle, draft)
        except EXPECTED as error:
            error.add_note(
                f"Stage {name} of {f'cycle {number}' if number else 'the base'} stopped, and registered nothing."
            )
            raise
        result["seconds"] = round(time.monotonic() - started, 2)
        draft.on_commit(lambda tx: tx.add(StageResult(cycle=number, stage=name, result=result)))
        draft.commit()
        runtime.training_states.release()
        return result

    @functools.wraps(body)
    def run(runtime: Runtime, number: int) -> Document:
        for _ in range(runtime.config.recovery.retries):
            try:
                return attempt(runtime, number)
            except Interrupted as error:
                runtime.tell(f"{error} Resuming stage {name}.")
        return attempt(runtime, number)

    return run
