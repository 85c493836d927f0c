import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from harness import captures

from world_model.data.spaces import MAX_DEPTH, describe_observations
from world_model.data.spec import WorldSpec
from world_model.errors import UnsupportedSpace

SPACES = [
    spaces.Box(-np.inf, np.inf, (2, 3, 2)),
    spaces.Box(0, 1, ()),
    spaces.Box(-2, 2, (3,), np.int8),
    spaces.Box(0, 255, (4,), np.uint8),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [0, -3]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3)]))]),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_space_and_its_values_survive_flattening(space):
    described = describe_observations(space, "tester")
    assert described.to_gymnasium() == space
    space.seed(0)
    for value in (space.sample() for _ in range(5)):
        restored = described.unflatten(described.flatten(value))
        assert space.contains(restored)
        assert data_equivalence(spaces.flatten(space, restored), spaces.flatten(space, value))


def test_the_widest_integer_bounds_survive():
    space = spaces.Box(-np.inf, np.inf, (2,), np.int64)
    assert describe_observations(space, "tester").to_gymnasium() == space


def test_deep_nesting_is_refused():
    space = spaces.Discrete(2)
    for _ in range(MAX_DEPTH + 1):
        space = spaces.Tuple([space])
    with pytest.raises(UnsupportedSpace, match="nests deeper"):
        describe_observations(space, "tester")


@pytest.mark.parametrize("name", ["toy_worlds:Zoo", "mpe2.simple_tag_v4"])
def test_a_spec_survives_strict_json(name):
    spec, _ = captures(name, 2)
    assert WorldSpec.from_json(json.loads(json.dumps(spec.to_json(), allow_nan=False))) == spec
