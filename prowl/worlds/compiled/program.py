"""A compiled program is called through this interface. Nothing that it returns is used unchecked."""

import ast
from dataclasses import dataclass

from prowl.worlds.compiled.declaration import Actions, Declaration, State, as_code, is_number, shown
from prowl.worlds.compiled.sandbox import MODULE, ProgramFault, Sandbox

SIGNATURES = {
    "reset": "reset()",
    "step": "step(state, actions)",
    "reward": "reward(before, actions, after, agent)",
    "done": "done(state)",
}


@dataclass(frozen=True)
class Transition:
    before: State
    actions: Actions
    after: State
    rewards: dict[str, float]
    done: bool

    def __str__(self) -> str:
        return (
            f"From {brief(self.before)} with actions {brief(self.actions)}, the state became {brief(self.after)}, "
            f"the rewards were {brief(self.rewards)}, and done was {self.done}."
        )


def brief(value: object) -> str:
    def rounded(item: object) -> object:
        if isinstance(item, dict):
            return {key: rounded(part) for key, part in item.items()}
        return (int(item) if item.is_integer() else float(f"{item:.4g}")) if isinstance(item, float) else item

    return as_code(rounded(value))


def parsed(source: str) -> ast.Module:
    """Parses a program's source, without running it."""
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise ProgramFault(MODULE, f"SyntaxError: {error.msg} in line {error.lineno}.") from None
    except (ValueError, RecursionError, MemoryError):
        raise ProgramFault(MODULE, "It isn't Python, or nests too deeply.") from None


class Program:
    def __init__(self, source: str) -> None:
        self.sandbox, self.steps = Sandbox(source), 0
        try:
            declared = self.sandbox.evaluate(MODULE, "ENTITIES, ACTIONS, MAX_STEPS")
            self.declaration = Declaration.read(*declared)
            body = parsed(source).body
            self.functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
            assigned = {ast.unparse(target) for node in body if isinstance(node, ast.Assign) for target in node.targets}
            for name in (
                function
                for function in SIGNATURES
                if function not in self.functions and (function != "done" or function in assigned)
            ):
                raise ProgramFault(name, f"It is missing. Write `def {SIGNATURES[name]}`.")
        except BaseException:
            self.close()
            raise

    @property
    def can_end(self) -> bool:
        """Says whether an episode can end before its time limit."""
        return "done" in self.functions and [
            ast.unparse(node) for node in self.functions["done"].body if not isinstance(node, ast.Expr)
        ] != ["return False"]

    def reset(self, seed: int) -> State:
        return self.declaration.checked(self.sandbox.call("reset", seed=seed), "reset")

    def step(self, before: State, actions: Actions, seed: int) -> Transition:
        self.steps += 1
        try:
            after = self.declaration.checked(self.sandbox.call("step", before, actions, seed=seed), "step")
            rewards = {agent: self._reward(before, actions, after, agent, seed + 1) for agent in actions}
            return Transition(before, actions, after, rewards, self.done(after, seed + 2))
        except ProgramFault as fault:
            context = f" It happened from the state {brief(before)[:300]} with actions {brief(actions)[:200]}."
            raise ProgramFault(fault.function, fault.message + context, fault.check) from None

    def done(self, state: State, seed: int) -> bool:
        over = self.sandbox.call("done", state, seed=seed) if "done" in self.functions else False
        if not isinstance(over, int) or over not in (0, 1):
            raise ProgramFault("done", f"It must return True or False, and returned {shown(over)}.", "spaces")
        return bool(over)

    def close(self) -> None:
        self.sandbox.close()

    def _reward(self, before: State, actions: Actions, after: State, agent: str, seed: int) -> float:
        if not is_number(paid := self.sandbox.call("reward", before, actions, after, agent, seed=seed)):
            raise ProgramFault("reward", f"It must return one finite number, and returned {shown(paid)}.", "spaces")
        return float(paid)
