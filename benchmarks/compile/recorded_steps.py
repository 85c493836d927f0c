"""Records random play of a program as a user would: a CSV file with a spec, which tells no bounds."""

import csv
import itertools
import random
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml

from prowl.captures.spec import spec_path
from prowl.worlds.compiled.program import Program


def record_table(source: str, steps: int, folder: Path) -> Path:
    with closing(Program(source)) as program:
        declared, rows = program.declaration, _play(program, steps)
    properties = list(dict.fromkeys(key for own in declared.entities.values() for key in own))
    actions = {_column(own): {"values": list(own)} for own in declared.actions.values()}
    named = {key: key for key in ("episode", "step", "entity", "kind", "reward", "terminated")}
    with (path := folder / "steps.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*named, *properties, *actions])
        writer.writeheader()
        writer.writerows(rows)
    spec = named | {"properties": {key: key for key in properties}, "actions": actions}
    spec_path(path).write_text(yaml.safe_dump(spec))
    return path


def _play(program: Program, steps: int) -> list[dict[str, Any]]:
    """Each agent has habits of its own in each episode, as in the test, but from other draws."""
    declared, draws, rows = program.declaration, random.Random("recordings"), list[dict[str, Any]]()
    for episode in itertools.count():
        if steps <= 0:
            break
        state, done, length = program.reset(episode), False, min(steps, declared.max_steps)
        habits = {agent: [draws.random() ** 2 for _ in own] for agent, own in declared.actions.items()}
        for step in range(length + 1):
            now = {
                name: {"episode": episode, "step": step, "entity": name, "kind": name, **own}
                for name, own in state.items()
            }
            rows += now.values()
            if done or step == length:
                break
            actions = {agent: draws.choices(list(own), habits[agent])[0] for agent, own in declared.actions.items()}
            made = program.step(state, actions, steps)
            state, done, steps = made.after, made.done, steps - 1
            for agent, own in declared.actions.items():
                now[agent] |= {_column(own): actions[agent], "reward": made.rewards[agent], "terminated": int(done)}
    return rows


def _column(choices: Any) -> str:
    return "_or_".join(choices)
