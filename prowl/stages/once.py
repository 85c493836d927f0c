"""Makes a stage safe to run twice."""

import functools
import time
from collections.abc import Callable

from infra.registry.tables import Cycle, Document, StageResult
from prowl import cycles
from prowl.drafts import Draft
from prowl.errors import EXPECTED, ProwlError
from prowl.runtime import Runtime

Stage = Callable[[Runtime, int], Document]


def stage(body: Callable[[Runtime, Cycle, Draft], Document]) -> Stage:
    """The result is committed with all that the stage registers. A second call just returns it."""

    @functools.wraps(body)
    def run(runtime: Runtime, number: int) -> Document:
        workspace, name = runtime.workspace, body.__name__
        if (stored := cycles.result_of(workspace, number, name)) is not None:
            return stored
        if number != cycles.BASE and cycles.result_of(workspace, cycles.BASE, "base_agents") is None:
            raise ProwlError("The base stages haven't run yet. Run the whole cycle job.")
        started, draft = time.monotonic(), Draft(workspace)
        try:
            result = body(runtime, cycles.claim(workspace, number), draft)
        except EXPECTED as error:
            error.add_note(
                f"Stage {name} of {f'cycle {number}' if number else 'the base'} stopped, and registered nothing."
            )
            raise
        result["seconds"] = round(time.monotonic() - started, 2)
        draft.on_commit(lambda tx: tx.add(StageResult(cycle=number, stage=name, result=result)))
        draft.commit()
        return result

    return run
