"""Builds the language model's prompts. Each first shows the same work done for a small example."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prowl.compiling.client import Message
from prowl.compiling.specification import Rules, Specification
from prowl.worlds.compiled.program import SIGNATURES, Transition

_DESCRIPTION = (
    "Two farmers, ann and bob, each carry water, from 0 to 3, and start with none. They can draw, pour or rest. "
    "Drawing adds 1 water. Pouring uses 1 water and adds 2 to the height of a plant, which starts at 1 and stops at 9. "
    "A farmer earns 1 for choosing to pour. When the plant is fully grown each earns 5 instead, and it is over."
)
_FARMER = {
    "properties": [{"name": "water", "low": 0, "high": 3, "whole": True, "start": 0}],
    "actions": ["draw", "pour", "rest"],
}
_EXAMPLE = Specification.model_validate(
    {
        "entities": [
            {"name": "ann", **_FARMER},
            {"name": "bob", **_FARMER},
            {
                "name": "plant",
                "properties": [{"name": "height", "low": 0, "high": 9, "whole": True, "start": 1}],
                "actions": [],
            },
        ],
        "start": "Each farmer has water 0. The plant has height 1.",
        "rules": [
            "draw adds 1 to the farmer's water, up to 3.",
            "pour takes 1 from the farmer's water and adds 2 to the plant's height, up to 9.",
            "rest changes nothing.",
        ],
        "rewards": "5 if the plant's height is 9 after the step. Otherwise 1 for pour, and 0 for anything else.",
        "ends": "The plant's height is 9.",
        "max_steps": 30,
        "assumptions": ["Pouring with no water adds no height."],
    }
)
_LONE_DESCRIPTION = (
    "A diver has a depth from 0 to 20 and air from 0 to 5. It can sink or rise, by 4. Each step under water uses 1 "
    "air, and the surface refills it. The reward is 2 at depth 12 or more. Dives go on for 60 steps."
)
_LONE_EXAMPLE: dict[str, Any] = {
    "entities": [
        {
            "name": "diver",
            "properties": [
                {"name": "depth", "low": 0, "high": 20, "whole": True, "start": 0},
                {"name": "air", "low": 0, "high": 5, "whole": True, "start": 5},
            ],
            "actions": ["sink", "rise"],
        }
    ],
    "start": "The diver has depth 0 and air 5.",
    "rules": [
        "sink adds 4 to depth, up to 20.",
        "rise takes 4 from depth, down to 0.",
        "At depth 0 air is 5. Deeper, it falls by 1.",
    ],
    "rewards": "2 if depth is 12 or more after the step. Otherwise 0.",
    "ends": "",
    "max_steps": 60,
    "assumptions": ["The diver starts at the surface, with full air.", "Air stops at 0."],
}
_FUNCTIONS = {
    "reset": """def reset():
    return {"ann": {"water": 0}, "bob": {"water": 0}, "plant": {"height": 1}}""",
    "step": """def step(state, actions):
    for agent in ["ann", "bob"]:
        if actions[agent] == "draw":
            state[agent]["water"] = min(3, state[agent]["water"] + 1)
        elif actions[agent] == "pour" and state[agent]["water"] > 0:
            state[agent]["water"] = state[agent]["water"] - 1
            state["plant"]["height"] = min(9, state["plant"]["height"] + 2)
    return state""",
    "reward": """def reward(before, actions, after, agent):
    if after["plant"]["height"] == 9:
        return 5
    if actions[agent] == "pour":
        return 1
    return 0""",
    "done": """def done(state):
    return state["plant"]["height"] == 9""",
}
_TEST: dict[str, Any] = {
    "before": {"ann": {"water": 2}, "bob": {"water": 0}, "plant": {"height": 3}},
    "actions": {"ann": "pour", "bob": "draw"},
    "after": {"ann": {"water": 1}, "bob": {"water": 1}, "plant": {"height": 5}},
    "rewards": {"ann": 1, "bob": 0},
    "done": False,
}
_LAST_TEST = {
    "before": {"ann": {"water": 3}, "bob": {"water": 1}, "plant": {"height": 7}},
    "actions": {"ann": "rest", "bob": "pour"},
    "after": {"ann": {"water": 3}, "bob": {"water": 0}, "plant": {"height": 9}},
    "rewards": {"ann": 5, "bob": 5},
    "done": True,
}
_JOBS = {
    "reset": "It returns the first state.",
    "step": "It applies the rules for one step, keeps every property within its bounds, and returns the state.",
    "reward": "It returns that agent's reward for one step. Where the step led is in `after`, and not in `before`.",
    "done": "It returns True if the episode has ended in this state. MAX_STEPS is handled elsewhere.",
}
_SPECIFIER = (
    "You turn a description of a world into a specification, as JSON. All agents act at once, in steps. Each entity "
    "has numeric properties with bounds, and an entity with actions is an agent. Actions, rewards and time are neither "
    "entities nor properties. A property's start is null if it is random. List several of a kind one by one, as wolf_0 "
    "and wolf_1. Call places x and y. Keep the names that the description uses. `ends` is empty if only the time limit "
    "ends an episode. Where the description is silent, decide, and list that under assumptions."
)
_PROGRAMMER = (
    "You write one function of a simulator at a time, in plain Python. state[entity][property] is one number, within "
    "the (low, high) that ENTITIES declares, and the state holds nothing else. actions[agent] is one of that agent's "
    "ACTIONS. Only math and random can be imported. Keep nothing outside the state. Reply with one block of code."
)


def world(description: str, rules: Rules, header: str) -> str:
    return f"{description}\n\n{rules.in_words()}\n\n```python\n{header}```"


_WORLD = world(_DESCRIPTION, _EXAMPLE, _EXAMPLE.declaration(_EXAMPLE.max_steps).source())


def specify(description: str, documents: str, recorded: str | None) -> list[Message]:
    """Asks for a specification. If `recorded` gives the entities, they are left out of the answer."""

    def answer(example: dict[str, Any]) -> str:
        shown = {key: example[key] for key in _LONE_EXAMPLE if not (recorded and key == "entities")}
        return re.sub(r"(\d)\.0\b", r"\1", json.dumps(shown))

    parts = (documents and f"Documents to draw on:\n{documents}", recorded, f"Description: {description}")
    examples = (
        f"Description: {_DESCRIPTION}",
        answer(_EXAMPLE.model_dump()),
        f"Description: {_LONE_DESCRIPTION}",
        answer(_LONE_EXAMPLE),
    )
    return chat(_SPECIFIER, *examples, "\n\n".join(filter(None, parts)))


def write(about: str, function: str, others: str, failed: tuple[str, Sequence[str]] | None = None) -> list[Message]:
    """Asks for one function. For a repair, `failed` is the earlier version with the reports on it."""
    task = f"Write `def {SIGNATURES[function]}`. {_JOBS[function]}"
    context = f"\n\nWritten so far:\n```python\n{others}\n```" if others else ""
    if failed:
        reports = "\n".join(f"- {report}" for report in failed[1])
        context += (
            f"\n\nThis version is wrong:\n```python\n{failed[0]}\n```\nReports:\n{reports}\nCorrect what they show."
        )
    return chat(
        _PROGRAMMER, f"{_WORLD}\n\n{task}", f"```python\n{_FUNCTIONS[function]}\n```", f"{about}{context}\n\n{task}"
    )


def unit_tests(about: str, count: int) -> list[Message]:
    system = "You write tests for a simulator from its rules, as JSON. Each is one step, with no chance in it."
    return chat(
        system,
        f"{_WORLD}\n\nWrite 2 tests, each of another rule and from another state.",
        json.dumps({"tests": [_TEST, _LAST_TEST]}),
        f"{about}\n\nWrite {count} tests, each of another rule and from another state.",
    )


def tester(about: str, played: Sequence[str]) -> list[Message]:
    def steps(lines: Sequence[str]) -> str:
        return "Steps that were played:\n" + "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))

    system = (
        "You test a simulator. Compare each step that was played with the rules, and report as JSON only those that "
        'break one, with the function at fault: step, reward or done. If all are right, reply {"problems": []}.'
    )
    wrong = str(replace(Transition(**_TEST), rewards={"ann": 1, "bob": 1}))
    found = {"problems": [{"step": 2, "function": "reward", "problem": "bob drew water, so his reward must be 0."}]}
    return chat(
        system,
        f"{_WORLD}\n\n{steps([str(Transition(**_TEST)), wrong])}",
        json.dumps(found),
        f"{about}\n\n{steps(played)}",
    )


def chat(system: str, *turns: str) -> list[Message]:
    """Builds a conversation from turns that alternate between question and answer, and end with a question."""
    said = ({"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns))
    return [{"role": "system", "content": system}, *said]
