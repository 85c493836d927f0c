"""The model specifies a world, writes its functions, tests them, and repairs the best candidate so far."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from prowl.compiling import checks, prompts, roles
from prowl.compiling.candidates import Candidate, Compilation, evaluate_candidate, held_to_recordings, summary
from prowl.compiling.checks import FIXED
from prowl.compiling.client import BadReply, Client
from prowl.compiling.endpoint import EndpointError
from prowl.compiling.specification import Specification
from prowl.config.schema import CompileConfig
from prowl.worlds.compiled.declaration import Declaration, as_code
from prowl.worlds.compiled.program import SIGNATURES
from prowl.worlds.compiled.sandbox import MODULE

if TYPE_CHECKING:
    from prowl.compiling.grounding import GroundTruth

_REPORTS = 3  # that one repair reads


def compile_functions(
    client: Client,
    description: str,
    documents: str,
    settings: CompileConfig,
    ground: "GroundTruth | None",
    tell: Callable[[str], None],
) -> Compilation:
    """Once there is a first candidate, a failing endpoint only ends the repairs."""
    tell("Specifying")
    try:
        rules = roles.specify(client, description, documents, ground.in_words() if ground else None)
    except BadReply as error:
        raise EndpointError(f"The model gave no usable specification. {error}") from None
    declared = ground.declaration if ground else cast(Specification, rules).declaration(rules.max_steps)
    about, outcome = prompts.world(description, rules, declared.source()), Compilation([], specification=rules)
    first = rules.first_state() if isinstance(rules, Specification) else None
    given = {"reset": f"def reset():\n    return {as_code(first)}"} if first else {}
    wanted = [name for name in SIGNATURES if name not in given and (name != "done" or rules.ends.strip())]

    def write(functions: dict[str, str], name: str, failed: tuple[str, list[str]] | None, temperature: float) -> None:
        """An unusable reply leaves the function as it was."""
        others = functions.get("step", "") if name in ("reward", "done") else ""
        with suppress(BadReply):
            functions[name] = roles.write(client, about, name, others, failed, temperature)

    def attempt(parent: Candidate | None, names: list[str]) -> None:
        functions = dict(parent.functions if parent else given)
        for name in names:
            tell(f"Repair {len(outcome.trail)} of {settings.repairs}: {name}" if parent else f"Writing {name}")
            reports = (
                [problem.message for problem in parent.problems if problem.function in (name, MODULE)] if parent else []
            )
            failed = (functions.get(name, ""), reports[:_REPORTS]) if parent else None
            write(functions, name, failed, roles.CAREFULLY)
        source = _assembled(declared, functions)
        known = next((candidate for candidate in outcome.trail if candidate.source == source), None)
        outcome.trail.append(
            made := replace(
                known or held_to_recordings(evaluate_candidate(source, outcome.tests, settings, ground), ground),
                functions=functions,
                rewrote=tuple(names),
            )
        )
        if not known and len(made.trial.passed) == len(FIXED):
            tell("Playing it against the specification")
            with suppress(BadReply):
                made.problems.extend(roles.play_test(client, about, made.trial.played))
        tell(f"Candidate {len(outcome.trail)}: {summary(made.document())}")

    def afresh() -> str:
        tell("Writing it afresh, to decide between the program and its tests")
        functions = dict(given)
        for name in wanted:
            write(functions, name, None, roles.FREELY)
        return _assembled(declared, functions)

    def settle_tests() -> None:
        """Tests are the model's opinion too, so they needn't have the last word on a program that is sound."""
        best = outcome.best
        if best.passed or len(best.trial.passed) < len(FIXED) or all(best.tests.values()):
            return
        if reason := _overruling(best, afresh, settings.samples - 1):
            outcome.trail[next(at for at, own in enumerate(outcome.trail) if own is best)] = replace(best, passed=True)
            outcome.notes.append(f"The unit tests that it fails were overruled, because {reason}.")

    if settings.tests:
        tell("Writing unit tests")
        try:
            outcome.tests = roles.unit_tests(client, about, declared, settings.tests, "done" in wanted)
        except BadReply as error:
            outcome.notes.append(f"The model wrote no usable unit test. {error}")
    try:
        attempt(None, wanted)
        while (best := outcome.best).problems and len(outcome.trail) <= settings.repairs:
            attempt(best, _to_repair(best, wanted))
        settle_tests()
    except EndpointError as error:
        if not outcome.trail:
            raise
        outcome.notes.append(f"The repairs ended early. {error}")
    return outcome


def _overruling(candidate: Candidate, second_opinion: Callable[[], str], votes: int) -> str | None:
    """Says why a program is trusted over the generated tests that it fails, if it is."""
    if candidate.accuracy is not None:
        return "it reproduces every recorded step" if candidate.accuracy == 1 else None
    agreeing = sum(checks.agrees(second_opinion(), candidate.trial.played) for _ in range(votes))
    return f"{agreeing} of {votes} programs that were written afresh agree with it" if 2 * agreeing > votes else None


def _to_repair(candidate: Candidate, wanted: list[str]) -> list[str]:
    """Chooses functions by the surest reports: the fixed checks, then recordings, unit tests and the tester."""
    first = candidate.problems[0].check
    blamed = {
        problem.function
        for problem in candidate.problems
        if problem.check == first or {problem.check, first} <= set(FIXED)
    }
    return [name for name in SIGNATURES if name in blamed] or wanted


def _assembled(declared: Declaration, functions: dict[str, str]) -> str:
    parts = [
        f"import math\nimport random\n\n{declared.source()}",
        *(f"{functions[name]}\n" for name in SIGNATURES if name in functions),
    ]
    return "\n\n".join(parts)
