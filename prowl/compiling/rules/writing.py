"""Writes rules out as a program. Prowl supplies all of its plumbing, so only a rule itself can be wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from prowl.compiling.rules.language import COMPARISONS, DONE, FINAL, Node, Rule, for_each_agent
from prowl.compiling.rules.outline import Outline
from prowl.worlds.compiled.declaration import Declaration, as_code

_BOUNDED = """def bounded(state):
    for name, own in ENTITIES.items():
        for key, (low, high) in own.items():
            if low is not None:
                state[name][key] = max(low, state[name][key])
            if high is not None:
                state[name][key] = min(high, state[name][key])
    return state
"""


def program(outline: Outline, staged: Sequence[Rule]) -> str:
    rules = [copy for rule in staged for copy in for_each_agent(rule, outline.declared)]
    changes = [rule for rule in rules if rule.target.kind == "property"]
    stages = sorted({rule.stage for rule in changes})
    first = as_code(outline.starts[0]) if len(outline.starts) == 1 else f"random.choice({as_code(outline.starts)})"
    functions = [
        "import random\n\n" * (len(outline.starts) > 1) + _with_fractions(outline.declared, changes).source(),
        f"def reset():\n    return {first}\n",
        _BOUNDED,
        *(_stage(stage, [rule for rule in changes if rule.stage == stage]) for stage in stages),
        f"def step(state, actions):\n    return {_after(stages, 'state')}\n",
        _reward([rule for rule in rules if rule.target.kind == "reward"], stages),
    ]
    if endings := [_condition(rule, "state") for rule in rules if rule.target == DONE]:
        functions.append(f"def done(state):\n    return {' or '.join(endings)}\n")
    return "\n\n".join(functions)


def _with_fractions(declared: Declaration, changes: Sequence[Rule]) -> Declaration:
    """A world's properties are whole numbers only if no rule can make a fraction."""
    if all(
        node.kind != "/" and not (node.kind == "number" and node.value % 1) for r in changes for node in r.value.walk()
    ):
        return declared
    entities = {
        name: {key: replace(limits, whole=False) for key, limits in own.items()}
        for name, own in declared.entities.items()
    }
    return replace(declared, entities=entities)


def _stage(stage: int, rules: Sequence[Rule]) -> str:
    lines = [line for rule in rules for line in _lines(rule, _code(rule.target, "after"), "state")]
    copy = "    after = {name: dict(own) for name, own in state.items()}\n"
    return f"def stage_{stage}(state, actions):\n{copy}{''.join(lines)}    return bounded(after)\n"


def _after(stages: Sequence[int], state: str) -> str:
    for stage in stages:
        state = f"stage_{stage}({state}, actions)"
    return state


def _reward(rules: Sequence[Rule], stages: Sequence[int]) -> str:
    lines: list[str] = []
    for rule in rules:
        state = "after" if rule.stage == FINAL else _after([stage for stage in stages if stage < rule.stage], "before")
        lines += _lines(rule, f"paid[{as_code(rule.target.owner)}]", state)
    opening = "def reward(before, actions, after, agent):\n    paid = {name: 0 for name in ACTIONS}\n"
    return f"{opening}{''.join(lines)}    return paid[agent]\n"


def _lines(rule: Rule, target: str, state: str) -> Iterator[str]:
    if rule.conditions:
        yield f"    if {_condition(rule, state)}:\n"
    yield f"{'    ' * (1 + bool(rule.conditions))}{target} {'+=' if rule.adds else '='} {_code(rule.value, state)}\n"


def _condition(rule: Rule, state: str) -> str:
    return " and ".join(_code(node, state) for node in rule.conditions)


def _code(node: Node, state: str) -> str:
    """Returns an expression that reads its properties from `state`."""
    parts, action = [_code(part, state) for part in node.parts], f"actions[{as_code(node.owner)}]"
    match node.kind:
        case "number":
            return str(int(node.value) if node.value.is_integer() else node.value)
        case "property":
            return f"{state}[{as_code(node.owner)}][{as_code(node.value)}]"
        case "action":
            return action
        case "chose":
            return f"{action} == {as_code(node.value)}"
        case "count":
            return f"list(actions.values()).count({as_code(node.value)})"
        case "change":
            return f"({_code(node.parts[0], 'after')} - {_code(node.parts[0], 'before')})"
        case "negative":
            return f"-{parts[0]}"
        case "not":
            return f"not ({parts[0]})"
        case "abs" | "min" | "max":
            return f"{node.kind}({', '.join(parts)})"
    joined = f" {node.kind} ".join(parts)
    return joined if node.kind in COMPARISONS else f"({joined})"
