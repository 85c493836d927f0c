"""Takes a request from the CLI or Dagster through to a registered version of a compiled world."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from infra.errors import Busy
from infra.registry.tables import Document
from prowl.compiling import inputs, loop
from prowl.compiling.client import Client
from prowl.config.reading import Settings
from prowl.config.world import WorldConfig
from prowl.errors import ProwlError
from prowl.progress import ProgressLines
from prowl.workspace import catalogue, preparing
from prowl.worlds.compiled.program import parsed
from prowl.worlds.compiled.sandbox import ProgramFault


@dataclass(frozen=True)
class Request:
    """What a user asked to compile or to check."""

    name: str
    description: str = ""  # or the name of a file that has it
    documents: Sequence[Path] = ()
    check: Path | None = None  # a program, in place of a description
    tests: Path | None = None  # for that program
    captures: Path | None = None  # unset: the workspace's own, if it has no reference
    grounded: bool = True


def run_request(
    path: Path, request: Request, layers: Sequence[Settings], tell: Callable[[str], None], run: str | None = None
) -> Document:
    """Compiles or checks a world and registers it. If it passes, a workspace with no world yet adopts it."""
    name = catalogue.model_name(request.name)
    if bool(request.description) == bool(request.check):
        raise ProwlError("Give either a description, or a program with --check FILE.")
    if (request.documents and request.check) or (request.tests and not request.check):
        raise ProwlError("--doc goes with a description, and --tests with --check.")
    choices = preparing.choose(path, None, *layers)
    config = choices.resolve()
    client = None if request.check else Client(config.llm, config.seed, tell)
    description = inputs.description_of(request.description) if client else ""
    documents, notes = inputs.passages(description, request.documents)
    source, tests = (inputs.program_file(file) if file else "" for file in (request.check, request.tests))
    try:
        parsed(tests)
    except ProgramFault as fault:
        raise ProwlError(f"{request.tests}: {fault.message}") from None
    ground, captures = None, request.captures or (path if config.offline and request.grounded else None)
    try:
        ground = inputs.ground_in(captures, config.mining.tolerance, ProgressLines(tell)) if captures else None
    except ProwlError as error:
        if request.captures:
            raise
        notes.append(f"It wasn't grounded. {error}")

    with ExitStack() as stack:
        workspace = preparing.for_storing(path, choices, stack, tell)
        if client:
            outcome = loop.compile_world(client, description, documents, config.compile, ground, tell)
        else:
            outcome = loop.Compilation(
                [loop.evaluate_candidate(source, tests, replace(config.compile, require_tests=True), ground)], tests
            )
        best = outcome.best
        record = {
            "description": description,
            "documents": [document.name for document in request.documents],
            "specification": outcome.specification.model_dump() if outcome.specification else None,
            "tests": outcome.tests,
            "trail": [candidate.document() for candidate in outcome.trail],
            "best": next(index for index, candidate in enumerate(outcome.trail) if candidate is best),
            "grounding": ground.report(best.source) if ground and best.trial.played else None,
            "notes": [*notes, *outcome.notes],
            "written_by": (client.answered_as or "an unnamed model") if client else None,
            "tokens": client.tokens if client else 0,
        }
        lineage = {"written_by": record["written_by"], "file": request.check and request.check.name, "dagster_run": run}
        version = catalogue.register(workspace, name, record, lineage)
        if best.passed and config.world == WorldConfig() and catalogue.is_open(workspace):
            with suppress(Busy):  # a run has just begun
                preparing.for_storing(path, choices.updated(None, {"world": {"name": name}}), stack, tell)
        return catalogue.show(workspace, version)
