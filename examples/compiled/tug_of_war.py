"""Two sides pull a rope. Pulling tires, and resting restores. The first to drag the knot three paces wins.

Written by Claude, the model that wrote Prowl's own code, and checked with `prowl compile --check`.
It didn't come from the compile loop.
"""

ENTITIES = {"red": {"stamina": (0, 3)}, "blue": {"stamina": (0, 3)}, "knot": {"place": (-3, 3)}}
ACTIONS = {"red": ["rest", "pull"], "blue": ["rest", "pull"]}
MAX_STEPS = 40
WAY = {"red": -1, "blue": 1}


def reset():
    return {"red": {"stamina": 3}, "blue": {"stamina": 3}, "knot": {"place": 0}}


def step(state, actions):
    for side, action in actions.items():
        if action == "rest":
            state[side]["stamina"] = min(3, state[side]["stamina"] + 2)
        elif state[side]["stamina"] > 0:
            state[side]["stamina"] -= 1
            state["knot"]["place"] += WAY[side]
    return state


def reward(before, actions, after, agent):
    return WAY[agent] * after["knot"]["place"] // 3 if done(after) else 0


def done(state):
    return abs(state["knot"]["place"]) == 3


def test_step_needs_stamina_to_pull():
    state = {"red": {"stamina": 0}, "blue": {"stamina": 1}, "knot": {"place": 0}}
    assert step(state, {"red": "pull", "blue": "pull"})["knot"]["place"] == 1


def test_reward_is_the_winners():
    state = {"red": {"stamina": 0}, "blue": {"stamina": 1}, "knot": {"place": -3}}
    assert [reward(state, {}, state, side) for side in WAY] == [1, -1]
