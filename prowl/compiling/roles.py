"""Asks the language model to specify, write, test and review a world, and reads its answers."""

import ast
import json
import re
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from prowl.compiling import prompts
from prowl.compiling.checks import Problem
from prowl.compiling.client import BadReply, Client
from prowl.compiling.specification import Rules, Specification
from prowl.worlds.compiled.declaration import Bounds, Declaration, as_code
from prowl.worlds.compiled.program import SIGNATURES, Transition, brief, parsed
from prowl.worlds.compiled.sandbox import MAX_SOURCE, ProgramFault

M = TypeVar("M", bound=BaseModel)
TESTER = "tester"
CAREFULLY, FREELY = 0.2, 0.7  # temperatures
_SHOWN = 5  # steps that the tester reads
_HEADER = ("ENTITIES", "ACTIONS", "MAX_STEPS")


class _Case(BaseModel):
    before: dict[str, dict[str, FiniteFloat]]
    actions: dict[str, str | dict[str, FiniteFloat]]
    after: dict[str, dict[str, FiniteFloat]]
    rewards: dict[str, FiniteFloat]
    done: bool


class _Cases(BaseModel):
    tests: list[Any]


class _Objection(BaseModel):
    step: int
    function: Literal["step", "reward", "done"]
    problem: str


class _Objections(BaseModel):
    problems: list[_Objection] = Field(max_length=_SHOWN)


def specify(client: Client, description: str, documents: str, recorded: str | None) -> Rules:
    """Returns a whole `Specification`, or only the `Rules` if recordings give the entities."""
    kind: type[Rules] = Rules if recorded else Specification

    def read(text: str) -> Rules:
        if isinstance(found := _json(kind, text), Specification):
            try:
                found.declaration(found.max_steps)
            except ProgramFault as fault:
                raise BadReply(f"{fault.message} At least one entity must have actions.") from None
        return found

    return client.ask(prompts.specify(description, documents, recorded), read, kind.model_json_schema())


def write(
    client: Client,
    about: str,
    function: str,
    others: str,
    failed: tuple[str, Sequence[str]] | None = None,
    temperature: float = CAREFULLY,
) -> str:
    """Returns the source of one function. A repair is sampled more freely, or a small model only repeats itself."""
    messages = prompts.write(about, function, others, failed)
    return client.ask(messages, lambda text: _function(text, function), temperature=FREELY if failed else temperature)


def unit_tests(client: Client, about: str, declared: Declaration, count: int, can_end: bool) -> str:
    """Writes the model's test cases out as functions, and drops the impossible and contradictory ones."""

    def read(text: str) -> str:
        cases = filter(None, (_valid(given, declared) for given in _json(_Cases, text).tests[:count]))
        distinct = list({str(case): case for case in cases}.values())
        asked = [(case.before, case.actions) for case in distinct]
        distinct = [case for case in distinct if asked.count((case.before, case.actions)) == 1]
        if not (written := [_test(number, case, can_end) for number, case in enumerate(distinct, 1)]):
            raise BadReply("Each test needs its own `before`, within bounds, and every agent's action and reward.")
        return "\n\n".join(written)

    return client.ask(prompts.unit_tests(about, count), read, _cases_schema(declared, count))


def play_test(client: Client, about: str, played: Sequence[Transition]) -> list[Problem]:
    """Shows the model steps with different outcomes, and returns its objections to them."""
    outcomes = {(brief(transition.rewards), transition.done): transition for transition in reversed(played)}
    moves = {brief(transition.actions): transition for transition in reversed(played)}
    shown = list(dict.fromkeys(map(str, [*list(outcomes.values())[:3], *moves.values()])))[:_SHOWN]
    found = client.ask(
        prompts.tester(about, shown), lambda text: _json(_Objections, text), _Objections.model_json_schema()
    )
    return [
        Problem(TESTER, objection.function, f"{shown[objection.step - 1]} {objection.problem[:300]}")
        for objection in found.problems
        if 1 <= objection.step <= len(shown)
    ]


def _json(kind: type[M], text: str) -> M:
    try:
        return kind.model_validate(json.JSONDecoder(strict=False).raw_decode(text, max(0, text.find("{")))[0])
    except ValidationError as error:
        first = error.errors()[0]
        raise BadReply(f"In its JSON, {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    except (ValueError, RecursionError):
        raise BadReply("It must be one JSON object.") from None


def _function(text: str, name: str) -> str:
    """Extracts a function with its imports, helpers and constants, but not other functions or declarations."""
    trouble = f"It must define {SIGNATURES[name]}."
    for block in re.findall(r"(?s)```[^\n]*\n(.*?)(?:```|$)", text) or [text]:
        if f"def {name}" not in block or len(block) > MAX_SOURCE // 5:
            continue
        try:
            body = parsed(code := textwrap.dedent(block)).body
        except ProgramFault as fault:
            trouble = fault.message
            continue
        if own := [node for node in body if isinstance(node, ast.FunctionDef) and node.name == name]:
            kept = [
                *filter(_supports, body[: body.index(own[0])]),
                *(node for node in body[body.index(own[0]) :] if isinstance(node, ast.FunctionDef) and _supports(node)),
                own[0],
            ]
            return "\n\n".join(ast.get_source_segment(code, node) or "" for node in kept)
    raise BadReply(trouble)


def _supports(node: ast.stmt) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name not in SIGNATURES and not node.name.startswith("test_")
    if isinstance(node, ast.Assign):
        return not any(ast.unparse(target) in _HEADER for target in node.targets)
    return isinstance(node, ast.Import | ast.ImportFrom) and ast.unparse(node) not in ("import math", "import random")


def _valid(given: Any, declared: Declaration) -> Transition | None:
    try:
        case = _Case.model_validate(given)
        before, after = (declared.checked(state, "") for state in (case.before, case.after))
    except (ValidationError, ProgramFault):
        return None
    whole = case.actions.keys() == case.rewards.keys() == declared.actions.keys() and all(
        isinstance(taken := case.actions[agent], dict) and taken.keys() == own.keys()
        if isinstance(own, dict)
        else case.actions[agent] in own
        for agent, own in declared.actions.items()
    )
    return Transition(before, case.actions, after, case.rewards, case.done) if whole else None


def _test(number: int, case: Transition, can_end: bool) -> str:
    """Writes one test for each function, so that a failure says which function is wrong."""
    before, actions, after = map(as_code, (case.before, case.actions, case.after))
    moved = as_code(f"step({before}, {actions}) must give {after}, and gave ")
    given = f"before = {before}, actions = {actions} and after = {after}"
    paid = as_code(f"With {given}, the rewards must be {brief(case.rewards)}, and were ")
    ended = as_code(f"done({after}) must be {case.done}")
    tests = [
        f"def test_step_{number}():\n"
        f"    found, wanted = step({before}, {actions}), {after}\n"
        "    same = all(abs(found[name][key] - wanted[name][key]) < 1e-3 for name in wanted for key in wanted[name])\n"
        f"    assert same, {moved} + str(found)\n",
        f"def test_reward_{number}():\n"
        f"    wanted = {as_code(case.rewards)}\n"
        f"    found = {{agent: reward({before}, {actions}, {after}, agent) for agent in wanted}}\n"
        f"    assert all(abs(found[agent] - wanted[agent]) < 1e-3 for agent in wanted), {paid} + str(found)\n",
        f"def test_done_{number}():\n    assert bool(done({after})) == {case.done}, {ended}\n",
    ]
    return "\n\n".join(tests[: 2 + can_end])


def _cases_schema(declared: Declaration, count: int) -> dict[str, Any]:
    def record(parts: dict[str, Any]) -> dict[str, Any]:
        return {"type": "object", "properties": parts, "required": list(parts), "additionalProperties": False}

    def numbers(own: dict[str, Bounds]) -> dict[str, Any]:
        whole = {
            name: {"type": "integer", "minimum": bounds.low, "maximum": bounds.high}
            for name, bounds in own.items()
            if bounds.whole
        }
        return record({name: whole.get(name, {"type": "number"}) for name in own})

    state = record({name: numbers(own) for name, own in declared.entities.items()})
    actions = {
        name: numbers(own) if isinstance(own, dict) else {"enum": list(own)} for name, own in declared.actions.items()
    }
    rewards = record({name: {"type": "number"} for name in actions})
    case = record(
        {"before": state, "actions": record(actions), "after": state, "rewards": rewards, "done": {"type": "boolean"}}
    )
    return record({"tests": {"type": "array", "items": case, "minItems": 1, "maxItems": count}})
