"""Runs the fixed checks that every program must pass, and its unit tests."""

import ast
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from prowl.worlds.compiled.declaration import Actions, State, as_code
from prowl.worlds.compiled.program import SIGNATURES, Program, Transition, brief, parsed
from prowl.worlds.compiled.sandbox import MODULE, ProgramFault, Sandbox

FIXED = ("runs", "spaces", "bounds", "repeatable", "ends", "actions_matter", "reward_reachable")
UNIT_TEST = "unit_test"
_STARTS, _STRETCH, _REPEATS, _TRIES = 20, 20, 40, 300


@dataclass(frozen=True)
class Problem:
    """A fault that a check found."""

    check: str
    function: str  # the one to repair
    message: str


@dataclass
class CheckResult:
    """What the fixed checks showed about a program."""

    problems: list[Problem] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)  # the fixed checks that it was shown to pass
    played: list[Transition] = field(default_factory=list)
    steps: int = 0


def try_program(source: str, steps: int) -> CheckResult:
    """Runs the fixed checks. A fault in the program ends them, and leaves the later checks unmade."""
    trial = CheckResult()
    try:
        with closing(Program(source)) as program:
            starts = [program.reset(seed) for seed in range(_STARTS)]
            trial.played = list(_explore(program, starts, steps))
            trial.passed += FIXED[:3]
            for name, check in _CHECKS.items():
                found = [Problem(name, *finding) for finding in check(program, starts, trial.played)]
                trial.problems += found
                trial.passed += [name] * (not found)
            trial.steps = program.steps
    except ProgramFault as fault:
        trial.problems.append(Problem(fault.check, fault.function, fault.message))
        trial.passed = [name for name in trial.passed if name != fault.check]
    return trial


def unit_tests(source: str, tests: str) -> dict[str, Problem | None]:
    """Runs each function named test_... of either. One whose name goes on with a function's is blamed on that."""
    whole = f"{source}\n{tests}"
    nodes = [
        (name, node) for node in parsed(whole).body if (name := getattr(node, "name", "")).startswith(("test_", "Test"))
    ]
    found: dict[str, Problem | None] = {}
    with closing(Sandbox(whole)) as sandbox:
        for name, node in nodes:
            try:
                if name in found or not isinstance(node, ast.FunctionDef):
                    raise ProgramFault(name, "A test must be a plain `def`, with a name of its own.")
                found[name] = None
                sandbox.call(name)
            except ProgramFault as fault:
                blamed = next((function for function in SIGNATURES if name.startswith(f"test_{function}")), MODULE)
                found[name] = Problem(UNIT_TEST, blamed, f"{name} failed. {fault.message}")
    return found


def agrees(source: str, played: Sequence[Transition]) -> bool:
    """Says whether a program repeats all the steps that the fixed checks played in another."""
    try:
        with closing(Program(source)) as program:
            return all(program.step(own.before, own.actions, 4 * index) == own for index, own in enumerate(played))
    except ProgramFault:
        return False


def _explore(program: Program, starts: list[State], steps: int) -> Iterator[Transition]:
    """Random play that repeats its actions for a while. It mostly goes on from states that were seldom seen.

    So it finds rewards and ends that plain random play would miss. Transition i has the seed 4i.
    """
    declared, draws, taken = program.declaration, random.Random(0), 0
    frontier: dict[str, tuple[int, int, State]] = {}  # by state: visits, the earliest step, and the state
    while taken < steps:
        age, state = 0, draws.choice(starts)
        if frontier and draws.random() < 0.7:
            _, age, state = min(draws.choices(list(frontier.values()), k=16), key=lambda entry: (entry[0], -entry[1]))
        actions: Actions = {}
        keep = draws.choice((0.0, 0.6, 0.95))
        for _ in range(min(_STRETCH, steps - taken)):
            actions = {
                agent: actions[agent] if actions and draws.random() < keep else declared.random_action(agent, draws)
                for agent in declared.actions
            }
            yield (made := program.step(state, actions, 4 * taken))
            taken, age, state = taken + 1, age + 1, made.after
            if made.done or age >= declared.max_steps:
                break
            visits, earliest, _ = frontier.get(key := brief(state), (0, age, state))
            frontier[key] = visits + 1, (age := min(age, earliest)), state


Findings = Iterator[tuple[str, str]]


def _repeatable(program: Program, starts: list[State], played: list[Transition]) -> Findings:
    """Replays steps in another order, which also shows anything that is kept outside the state."""
    advice = "Use only `random` for chance, and keep nothing outside the state."
    if any(program.reset(seed) != starts[seed] for seed in reversed(range(_STARTS))):
        yield "reset", f"The same seed gave two first states. {advice}"
    program.sandbox.restart()
    for index in range(len(played) - 1, -1, -max(1, len(played) // _REPEATS)):
        first = played[index]
        if (again := program.step(first.before, first.actions, 4 * index)) != first:
            blamed = "step" if again.after != first.after else "reward" if again.rewards != first.rewards else "done"
            yield blamed, f"The same seed gave two results. {first} Then: {again} {advice}"
            return


def _ends(program: Program, starts: list[State], played: list[Transition]) -> Findings:
    if sum(program.done(start, 0) for start in starts) > len(starts) / 2:
        yield "done", f"It is true before the first step, as in the state {brief(starts[0])}."
    elif program.can_end and not any(transition.done for transition in played):
        stuck = all(transition.after == transition.before for transition in played)
        cause = f"done was never true in {len(played):,} steps, so only MAX_STEPS ends an episode."
        yield "step" if stuck else "done", cause


def _actions_matter(program: Program, starts: list[State], played: list[Transition]) -> Findings:
    draws = random.Random(1)

    def matters(agent: str, index: int) -> bool:
        first = played[index]
        other = first.actions | {agent: program.declaration.random_action(agent, draws)}
        second = program.step(first.before, other, 4 * index)
        return (second.after, second.rewards) != (first.after, first.rewards)

    for agent in program.declaration.actions:
        if not any(matters(agent, draws.randrange(len(played))) for _ in range(_TRIES)):
            yield "step", f"actions[{as_code(agent)}] never changed the next state or a reward."


def _reward_reachable(program: Program, starts: list[State], played: list[Transition]) -> Findings:
    """Checks that rewards differ. A constant reward will do only where play can end sooner or later."""
    seen = {tuple(transition.rewards.values()) for transition in played}
    if len(seen) == 1 and not (any(seen.pop()) and len({transition.done for transition in played}) == 2):
        paid = f"The rewards were {brief(played[0].rewards)} in all {len(played):,} steps"
        yield "reward", f"{paid}, so no play is better than another."


_CHECKS: dict[str, Callable[[Program, list[State], list[Transition]], Findings]] = {
    "repeatable": _repeatable,
    "ends": _ends,
    "actions_matter": _actions_matter,
    "reward_reachable": _reward_reachable,
}
