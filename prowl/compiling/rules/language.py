"""The language of rules. A rule has conditions and one effect, and is data that is never executed as it was written.

A step has stages. The rules of a stage all read the state as it was when the stage began, and every property is held
to its bounds when the stage ends. Stage 0 reads the state before the step, and `FINAL` reads the state after it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from prowl.worlds.compiled.declaration import Declaration

FINAL = 3
SELF, OTHER = "", "the other"  # owners that stand for each agent in turn, and for its one opponent or partner
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class Node(NamedTuple):
    """An expression. Besides Python's operators and functions, `kind` is one of these.

    - `number`, `property`, `reward` and `done`
    - `chose`, which is whether the owner took the action in `value`, and `action`, which is the one that it took
    - `count`, which is how many agents took the action in `value`
    - `change`, which is how much a property changed in the step
    """

    kind: str
    parts: tuple["Node", ...] = ()
    value: Any = None
    owner: str | None = None

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def renamed(self, owners: dict[str, str]) -> "Node":
        parts = tuple(part.renamed(owners) for part in self.parts)
        if self.kind in ("==", "!=") and parts[0].kind == parts[1].kind:
            parts = tuple(sorted(parts, key=repr))
        return Node(self.kind, parts, self.value, None if self.owner is None else owners.get(self.owner, self.owner))


class Rule(NamedTuple):
    conditions: tuple[Node, ...]
    target: Node  # a property, a reward or done
    adds: bool  # or else it sets
    value: Node
    stage: int = 0

    def walk(self) -> Iterator[Node]:
        for node in (*self.conditions, self.target, self.value):
            yield from node.walk()

    def renamed(self, owners: dict[str, str]) -> "Rule":
        conditions = sorted((node.renamed(owners) for node in self.conditions), key=_actions_first)
        return Rule(tuple(conditions), self.target.renamed(owners), self.adds, self.value.renamed(owners), self.stage)

    def numbers(self) -> set[float]:
        return {abs(node.value) for node in self.walk() if node.kind == "number"}


def number(value: float) -> Node:
    return Node("number", value=float(value) + 0.0)


def negative(node: Node) -> Node:
    if node.kind == "number":
        return number(-node.value)
    return node.parts[0] if node.kind == "negative" else Node("negative", (node,))


def negation(*conditions: Node) -> Node:
    """Returns the condition that not all of these hold."""
    node = conditions[0] if len(conditions) == 1 else Node("and", conditions)
    if node.kind in OPPOSITE:
        return node._replace(kind=OPPOSITE[node.kind])
    return node.parts[0] if node.kind == "not" else Node("not", (node,))


def is_about_actions(node: Node) -> bool:
    return any(part.kind in ("chose", "action", "count") for part in node.walk())


def owners_for(agent: str, declared: Declaration) -> dict[str, str]:
    others = [name for name in declared.actions if name != agent]
    return {SELF: agent} | ({OTHER: others[0]} if len(others) == 1 else {})


def exists(node: Node, declared: Declaration) -> bool:
    """Says whether the owner of a node is a declared entity that has this property or action."""
    if node.kind == "property":
        return node.value in declared.entities.get(node.owner or "", ())
    if node.kind == "chose":
        return node.value in declared.actions.get(node.owner or "", ())
    return node.owner is None or node.owner in declared.actions


def for_each_agent(rule: Rule, declared: Declaration) -> list[Rule]:
    """Writes a rule out for each agent that it fits. Copies that say the same thing count once."""
    copies = (rule.renamed(owners_for(agent, declared)) for agent in declared.actions)
    return [copy for copy in dict.fromkeys(copies) if all(exists(node, declared) for node in copy.walk())]


def _actions_first(node: Node) -> tuple[bool, str]:
    return not is_about_actions(node), repr(node)


DONE, TRUE = Node("done"), number(1)
