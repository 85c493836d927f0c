"""The compile loop specifies a world, writes it, tests it, and repairs the best candidate so far."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, cast

from infra.registry.tables import Document
from prowl.compiling import checks, prompts, roles
from prowl.compiling.checks import FIXED, CheckResult, Problem
from prowl.compiling.client import BadReply, Client
from prowl.compiling.endpoint import EndpointError
from prowl.compiling.specification import Rules, Specification
from prowl.config.schema import CompileConfig
from prowl.worlds.compiled.declaration import Declaration, as_code
from prowl.worlds.compiled.program import SIGNATURES
from prowl.worlds.compiled.sandbox import MODULE

if TYPE_CHECKING:
    from prowl.compiling.grounding import GroundTruth

_REPORTS = 3  # that one repair reads


@dataclass(frozen=True)
class Candidate:
    """One version of the program, with what testing it showed."""

    source: str
    trial: CheckResult
    problems: list[Problem]  # of every kind
    tests: dict[str, bool]
    passed: bool  # whether it may be a reference
    accuracy: float | None  # on recorded training steps
    functions: dict[str, str] = field(default_factory=dict)
    rewrote: tuple[str, ...] = ()

    @property
    def rank(self) -> tuple[float, ...]:
        """Orders candidates. Recordings outrank the tests and the tester, which are only the model's opinion."""
        fault_in = [*SIGNATURES, ""].index(
            next((problem.function for problem in self.trial.problems if problem.function in SIGNATURES), "")
        )
        return (
            self.passed,
            len(self.trial.passed),
            self.accuracy or 0,
            sum(self.tests.values()),
            -len(self.problems),
            fault_in,
        )

    def document(self) -> Document:
        failed = {problem.check for problem in self.problems}
        return {
            "source": self.source,
            "rewrote": list(self.rewrote),
            "passed": self.passed,
            "checks": {
                check: "failed" if check in failed else "passed" if check in self.trial.passed else "not reached"
                for check in FIXED
            },
            "tests": self.tests,
            "problems": [asdict(problem) for problem in self.problems],
            "accuracy": self.accuracy,
            "steps": self.trial.steps,
        }


@dataclass
class Compilation:
    """Every candidate of one compilation, with their tests and specification."""

    trail: list[Candidate]
    tests: str = ""
    specification: Rules | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def best(self) -> Candidate:
        """Returns the best candidate, or the earliest of equals."""
        return max(self.trail, key=lambda candidate: candidate.rank)


def evaluate_candidate(source: str, tests: str, settings: CompileConfig, ground: "GroundTruth | None") -> Candidate:
    """Runs every check that needs no language model. Tests in the source are the user's, and always count."""
    trial = checks.try_program(source, settings.check_steps)
    results = checks.unit_tests(source, tests) if trial.played else {}
    accuracy, misses = ground.score(source) if ground and trial.played else (None, [])
    failing = [
        problem
        for name, problem in results.items()
        if problem and (settings.require_tests or f"def {name}(" not in tests)
    ]
    problems = [*trial.problems, *misses, *filter(None, results.values())]
    passed = len(trial.passed) == len(FIXED) and not failing
    return Candidate(
        source, trial, problems, {name: not problem for name, problem in results.items()}, passed, accuracy
    )


def compile_world(
    client: Client,
    description: str,
    documents: str,
    settings: CompileConfig,
    ground: "GroundTruth | None",
    tell: Callable[[str], None],
) -> Compilation:
    """Runs the whole loop. Once there is a first candidate, a failing endpoint only ends the repairs."""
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

    def attempt(parent: Candidate | None, names: list[str]) -> None:
        functions = dict(parent.functions if parent else given)
        for name in names:
            tell(f"Repair {len(outcome.trail)} of {settings.repairs}: {name}" if parent else f"Writing {name}")
            reports = (
                [problem.message for problem in parent.problems if problem.function in (name, MODULE)] if parent else []
            )
            failed = (functions.get(name, ""), reports[:_REPORTS]) if parent else None
            with suppress(BadReply):
                functions[name] = roles.write(
                    client, about, name, functions.get("step", "") if name in ("reward", "done") else "", failed
                )
        source = _assembled(declared, functions)
        known = next((candidate for candidate in outcome.trail if candidate.source == source), None)
        outcome.trail.append(
            made := replace(
                known or evaluate_candidate(source, outcome.tests, settings, ground),
                functions=functions,
                rewrote=tuple(names),
            )
        )
        if not known and len(made.trial.passed) == len(FIXED):
            tell("Playing it against the specification")
            with suppress(BadReply):
                made.problems.extend(roles.play_test(client, about, made.trial.played))
        tell(f"Candidate {len(outcome.trail)}: {summary(made.document())}")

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
    except EndpointError as error:
        if not outcome.trail:
            raise
        outcome.notes.append(f"The repairs ended early. {error}")
    return outcome


def summary(candidate: Document) -> str:
    """Describes a stored candidate in one line."""
    failed = [name for name, verdict in candidate["checks"].items() if verdict == "failed"]
    objections = sum(problem["check"] == roles.TESTER for problem in candidate["problems"])
    parts = [
        f"fails {', '.join(failed)}" if failed else "passes the fixed checks",
        candidate["tests"] and f"{sum(candidate['tests'].values())} of {len(candidate['tests'])} unit tests",
        objections and f"{objections} objections from the tester",
        candidate["accuracy"] is not None and f"{candidate['accuracy']:.0%} of recorded steps right",
    ]
    return ", ".join(str(part) for part in parts if part)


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
