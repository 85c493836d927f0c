"""A lander falls, and must touch down gently. Its action is a number: the throttle.

Written by Claude, the model that wrote Prowl's own code, and checked with `prowl compile --check`.
It didn't come from the compile loop.
"""

import random

ENTITIES = {"lander": {"height": (0.0, 12.0), "speed": (-4.0, 4.0)}}
ACTIONS = {"lander": {"throttle": (0.0, 1.0)}}
MAX_STEPS = 80


def reset():
    return {"lander": {"height": random.uniform(3, 8), "speed": random.uniform(-0.5, 0)}}


def step(state, actions):
    lander = state["lander"]
    lander["speed"] = min(4, max(-4, lander["speed"] - 0.3 + 0.5 * actions["lander"]["throttle"]))
    lander["height"] = min(12, max(0, lander["height"] + 0.5 * lander["speed"]))
    return state


def reward(before, actions, after, agent):
    if done(after):
        return 5 - 5 * abs(after["lander"]["speed"])
    return -0.05


def done(state):
    return state["lander"]["height"] == 0


def test_step_falls_with_the_engine_off():
    after = step({"lander": {"height": 5.0, "speed": 0.0}}, {"lander": {"throttle": 0.0}})
    assert after["lander"]["height"] < 5
