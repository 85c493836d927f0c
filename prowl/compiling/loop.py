"""A compilation asks the model for as little as will do: rules first, and then whole functions."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from prowl.compiling.candidates import READING, Candidate, Compilation, evaluate_candidate, held_to_recordings, summary
from prowl.compiling.checks import Problem
from prowl.compiling.client import BadReply, Client
from prowl.compiling.endpoint import EndpointError
from prowl.compiling.functions import compile_functions
from prowl.compiling.rules.compiling import translate
from prowl.config.schema import CompileConfig
from prowl.worlds.compiled.sandbox import MODULE

if TYPE_CHECKING:
    from prowl.compiling.grounding import GroundTruth

__all__ = ["Candidate", "Compilation", "compile_world", "evaluate_candidate", "summary"]


def compile_world(
    client: Client,
    description: str,
    documents: str,
    settings: CompileConfig,
    ground: "GroundTruth | None",
    tell: Callable[[str], None],
) -> Compilation:
    """Asks for rules, where they can state the world, and for whole functions if those don't pass."""
    by_rules, notes = None, []
    try:
        if settings.method != "functions":
            if documents:
                raise BadReply("Rules come from the description alone, and there are documents.")
            by_rules = _compile_rules(client, description, settings, ground, tell)
    except BadReply as error:
        if settings.method == "rules":
            raise EndpointError(f"This world can't be compiled with compile.method=rules. {error}") from None
        notes.append(f"It wasn't put as rules. {error}")
    if by_rules and (by_rules.best.passed or settings.method == "rules"):
        return by_rules
    try:
        outcome = compile_functions(client, description, documents, settings, ground, tell)
    except EndpointError as error:
        if not by_rules:
            raise
        return replace(by_rules, notes=[f"No functions were written in place of the rules. {error}"])
    outcome.notes += notes
    if by_rules:
        kept = outcome if outcome.best.rank > by_rules.best.rank else by_rules
        return replace(kept, trail=[*by_rules.trail, *outcome.trail], notes=outcome.notes)
    return outcome


def _compile_rules(
    client: Client, description: str, settings: CompileConfig, ground: "GroundTruth | None", tell: Callable[[str], None]
) -> Compilation:
    found = translate(client, description, settings.samples, ground, tell)
    made = held_to_recordings(evaluate_candidate(found.source, "", settings, ground), ground, strictly=True)
    doubts = [Problem(READING, MODULE, doubt) for doubt in found.doubts]
    made = replace(made, problems=[*made.problems, *doubts], passed=made.passed and not doubts, rewrote=("rules",))
    tell(f"The rules' candidate: {summary(made.document())}")
    return Compilation([made], specification=found.specification)
