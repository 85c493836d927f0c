"""A candidate is one version of a program, with all that testing it showed."""

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from infra.registry.tables import Document
from prowl.compiling import checks, roles
from prowl.compiling.checks import FIXED, CheckResult, Problem
from prowl.compiling.specification import Rules
from prowl.config.schema import CompileConfig
from prowl.worlds.compiled.program import SIGNATURES

if TYPE_CHECKING:
    from prowl.compiling.grounding import GroundTruth

READING = "reading"  # the check that a sentence's rules are settled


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


def held_to_recordings(candidate: Candidate, ground: "GroundTruth | None", strictly: bool = False) -> Candidate:
    """A model's program is refused if it misses any step of recordings that leave no room for error."""
    if ground and (strictly or ground.exact) and candidate.accuracy != 1:
        return replace(candidate, passed=False)
    return candidate


def summary(candidate: Document) -> str:
    """Describes a stored candidate in one line."""
    failed = [name for name, verdict in candidate["checks"].items() if verdict == "failed"]
    objections = sum(problem["check"] == roles.TESTER for problem in candidate["problems"])
    doubts = sum(problem["check"] == READING for problem in candidate["problems"])
    parts = [
        f"fails {', '.join(failed)}" if failed else "passes the fixed checks",
        candidate["tests"] and f"{sum(candidate['tests'].values())} of {len(candidate['tests'])} unit tests",
        objections and f"{objections} objections from the tester",
        doubts and f"sentences in doubt: {doubts}",
        candidate["accuracy"] is not None and f"{candidate['accuracy']:.0%} of recorded steps right",
    ]
    return ", ".join(str(part) for part in parts if part)
