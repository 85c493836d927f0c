"""Reads the model's lines of Python as rules. Anything outside the language is refused."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import reduce

from prowl.compiling.client import BadReply
from prowl.compiling.rules.language import (
    DONE,
    OTHER,
    SELF,
    TRUE,
    Node,
    Rule,
    is_about_actions,
    negation,
    negative,
    number,
)
from prowl.worlds.compiled.declaration import Declaration, is_number
from prowl.worlds.compiled.program import parsed
from prowl.worlds.compiled.sandbox import ProgramFault

Conditions = tuple[Node, ...]
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Div: "/", ast.Mod: "%"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_LONGEST, _MOST_NODES = 2000, 400


def unfenced(reply: str) -> str:
    block = re.search(r"(?s)```[^\n]*\n(.*?)```", reply)
    return textwrap.dedent(block[1] if block else reply).strip()


class Parser:
    """Reads the answer for one sentence. `earlier` is the last rule before it, which an `else` may refer to."""

    def __init__(self, declared: Declaration, earlier: Rule | None = None) -> None:
        self._declared, self._earlier = declared, earlier

    def rules(self, code: str) -> list[Rule]:
        try:
            module = parsed(re.sub(r"(?m)^else:", "if otherwise:", code[:_LONGEST]) if _is_flat(code) else code)
        except ProgramFault as fault:
            raise BadReply(fault.message) from None
        if len(code) > _LONGEST or len(list(ast.walk(module))) > _MOST_NODES:
            raise BadReply("It is too long for one sentence.")
        found: list[Rule] = []
        for rule in self._block(module.body, (), found):
            found.append(rule)  # An `else` looks at the rules so far.
        return found

    def _block(self, body: Sequence[ast.stmt], conditions: Conditions, found: list[Rule]) -> Iterator[Rule]:
        for statement in body:
            if not isinstance(statement, ast.If):
                yield from self._effect(statement, conditions, found)
            elif ast.unparse(statement.test) == "otherwise":
                effects = [rule for inner in statement.body for rule in self._effect(inner, (), found)]
                scope = self._otherwise(found, all(rule.target.kind == "reward" for rule in effects))
                yield from (rule._replace(conditions=scope, adds=rule.adds and bool(scope)) for rule in effects)
            else:
                own = self._conditions(statement.test)
                yield from self._block(statement.body, (*conditions, *own), found)
                yield from self._block(statement.orelse, (*conditions, negation(*own)), found)

    def _otherwise(self, found: list[Rule], only_pays: bool) -> Conditions:
        """Returns the conditions of an `else`. A reward without any is the default, which other rules override."""
        last = found[-1] if found else self._earlier
        before = last.conditions if last else ()
        acts = tuple(filter(is_about_actions, before))
        changes = any(rule.target.kind == "property" and rule.conditions == before for rule in found)
        if (changes or not only_pays) and 0 < len(acts) < len(before):  # The action was taken, and didn't succeed.
            return *acts, negation(*(node for node in before if node not in acts))
        if only_pays:
            return ()
        if not before:
            raise BadReply("Its `else` follows no condition.")
        return tuple(negation(*own) for own in dict.fromkeys([rule.conditions for rule in found] or [before]) if own)

    def _effect(self, statement: ast.stmt, conditions: Conditions, found: list[Rule]) -> Iterator[Rule]:
        match statement:
            case ast.Pass() | ast.Assign([ast.Name("done")], ast.Constant(False)):
                return
            case ast.Assign([ast.Name("done")], ast.Constant(True)):
                last = found[-1] if found else self._earlier  # as in "That ends the episode."
                yield Rule(conditions or (last.conditions if last else ()), DONE, False, TRUE)
                return
            case ast.Assign([written], given):
                target, value = self._target(written), self._value(given)
            case ast.AugAssign(written, operator, given):
                target = self._target(written)
                value = self._operation(operator, target, self._value(given))
            case _:
                raise BadReply(f"`{ast.unparse(statement)[:80]}` isn't a rule.")
        adds = value.kind in ("+", "-") and value.parts[0] == target
        if adds:
            value = value.parts[1] if value.kind == "+" else negative(value.parts[1])
        if any(node.kind == "reward" for node in value.walk()):
            raise BadReply("A rule can't read a reward.")
        if value != (number(0) if adds else target):
            yield Rule(conditions, target, adds, value)

    def _target(self, written: ast.expr) -> Node:
        if (node := self._name(written)).kind == "action":
            raise BadReply("A rule can't set an action.")
        return node

    def _conditions(self, test: ast.expr) -> Conditions:
        match test:
            case ast.BoolOp(ast.And(), values):
                return tuple(node for value in values for node in self._conditions(value))
            case ast.BoolOp(ast.Or(), values):
                options = [self._conditions(value) for value in values]
                return (Node("or", tuple(own[0] if len(own) == 1 else Node("and", own) for own in options)),)
            case ast.UnaryOp(ast.Not(), operand):
                return (negation(*self._conditions(operand)),)
            case ast.Compare(left, operators, rights) if all(type(each) in _COMPARISONS for each in operators):
                signs = (_COMPARISONS[type(operator)] for operator in operators)
                return tuple(map(self._comparison, [left, *rights], signs, rights))
        raise BadReply(f"`{ast.unparse(test)[:80]}` isn't a comparison.")

    def _comparison(self, left: ast.expr, sign: str, right: ast.expr) -> Node:
        if ast.unparse(left).rpartition(".")[2] != "action":
            sides = self._value(left), self._value(right)
            if sides[0] == sides[1] and sides[0].owner == SELF and len(self._declared.actions) == 2:
                sides = sides[0], sides[1]._replace(owner=OTHER)  # `x == x` can only mean the two agents'.
            if sides[0] == sides[1] or any(node.kind == "reward" for side in sides for node in side.walk()):
                raise BadReply("A condition can't read a reward, or compare a value with itself.")
            if sides[0].kind == "number":
                return Node(sign.translate(str.maketrans("<>", "><")), sides[::-1])
            return Node(sign, sides)
        actor = self._name(left)
        if isinstance(right, ast.Constant):
            same = Node("chose", value=self._action(right), owner=actor.owner)
        elif (second := self._name(right)).kind == "action" and second != actor:
            same = Node("==", (actor, second))
        else:
            raise BadReply("An action is compared with the name of one, or with another agent's.")
        if sign not in ("==", "!="):
            raise BadReply("Actions have no order.")
        return same if sign == "==" else negation(same)

    def _value(self, given: ast.expr) -> Node:
        match given:
            case ast.Constant(int() | float() as value) if is_number(value):
                return number(value)
            case ast.UnaryOp(ast.USub(), operand):
                return negative(self._value(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._value(operand)
            case ast.BinOp(left, operator, right):
                return self._operation(operator, self._value(left), self._value(right))
            case ast.Call(ast.Name("abs"), [inner], []):
                return Node("abs", (self._value(inner),))
            case ast.Call(ast.Name("min" | "max" as function), [_, _, *_] as inner, []):
                return reduce(lambda *pair: Node(function, pair), map(self._value, inner))
            case ast.Call(ast.Name("count"), [ast.Constant() as action], []):
                return Node("count", value=self._action(action))
            case ast.Call(ast.Name("change"), [inner], []) if self._name(inner).kind == "property":
                return Node("change", (self._name(inner),))
        if (node := self._name(given)).kind == "action":
            raise BadReply("An action isn't a number.")
        return node

    def _operation(self, operator: ast.operator, left: Node, right: Node) -> Node:
        if not (sign := _OPERATORS.get(type(operator))):
            raise BadReply("The operators are +, -, *, /, // and %.")
        if sign in ("/", "//", "%") and (right.kind != "number" or not right.value):
            raise BadReply("A rule can only divide by a number other than 0.")
        return Node(sign, (left, right))

    def _action(self, given: ast.Constant) -> str:
        if not any(given.value in own for own in self._declared.actions.values()):
            raise BadReply(f"{ast.unparse(given)[:80]} isn't an action.")
        return str(given.value)

    def _name(self, given: ast.expr) -> Node:
        written = ast.unparse(given)
        owner, _, name = written.rpartition(".")
        owner = OTHER if owner == "other" and owner not in self._declared.entities else owner
        owners = [entity for entity, own in self._declared.entities.items() if name in own]
        if name in ("action", "reward") and owner in (SELF, OTHER, *self._declared.actions):
            return Node(name, owner=owner)
        if not owners or owner not in (SELF, OTHER, *owners):
            raise BadReply(f"`{written[:80]}` isn't one of the variables.")
        return Node("property", value=name, owner=owners[0] if len(owners) == 1 else owner)


def _is_flat(code: str) -> bool:
    """Says whether every rule is on one line. An `else` then stands for all the lines before it."""
    return not re.search(r"(?m)^(\s+\S|elif )", code) or code.startswith("else")
