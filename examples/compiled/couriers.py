"""Two couriers share a yard, and earn a point for each parcel. A parcel that is picked up appears elsewhere.

Written by Claude, the model that wrote Prowl's own code, and checked with `prowl compile --check`.
It didn't come from the compile loop.
"""

import random

SIDE = 6
PLACE = {"x": (0, SIDE), "y": (0, SIDE)}
MOVES = {"stay": (0, 0), "up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}

ENTITIES = {"courier_0": PLACE, "courier_1": PLACE, "parcel": PLACE}
ACTIONS = {"courier_0": list(MOVES), "courier_1": list(MOVES)}
MAX_STEPS = 30


def anywhere():
    return {"x": random.randint(0, SIDE), "y": random.randint(0, SIDE)}


def reset():
    return {name: anywhere() for name in ENTITIES}


def step(state, actions):
    if any(state[courier] == state["parcel"] for courier in actions):
        state["parcel"] = anywhere()
    for courier, action in actions.items():
        for axis, change in zip("xy", MOVES[action], strict=True):
            state[courier][axis] = min(SIDE, max(0, state[courier][axis] + change))
    return state


def reward(before, actions, after, agent):
    """The couriers are a team."""
    return int(any(before[courier] == before["parcel"] for courier in actions))


def test_step_stops_at_the_fence():
    state = {"courier_0": {"x": 0, "y": 2}, "courier_1": {"x": 3, "y": 3}, "parcel": {"x": 5, "y": 5}}
    after = step(state, {"courier_0": "left", "courier_1": "down"})
    assert after == {"courier_0": {"x": 0, "y": 2}, "courier_1": {"x": 3, "y": 4}, "parcel": {"x": 5, "y": 5}}


def test_reward_goes_to_both():
    state = {"courier_0": {"x": 0, "y": 2}, "courier_1": {"x": 5, "y": 5}, "parcel": {"x": 5, "y": 5}}
    assert reward(state, {"courier_0": "stay", "courier_1": "stay"}, state, "courier_0") == 1
