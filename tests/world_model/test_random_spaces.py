"""Seeded, random nested spaces keep their values through flattening, storage and the learned world."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from harness import SUPPORT, learned

from agents.team import Team, TeamSettings
from prowl.config.world import WorldConfig
from prowl.worlds.loading.single_agent import AGENT, SingleAgentEnv
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.reference import Reference
from world_model.data.episode import episodes_from_parquet, episodes_to_parquet
from world_model.data.spec import WorldSpec
from world_model.envs.env import LearnedEnv
from world_model.settings import ModelSize
from world_model.simulation.checkpoint import LearnedWorld


def random_space(rng, depth):
    shape = tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist())
    match rng.integers(9 if depth else 6):
        case 0:
            return spaces.Discrete(int(rng.integers(1, 6)), start=int(rng.integers(-3, 4)))
        case 1:
            return spaces.MultiDiscrete(rng.integers(1, 5, shape), start=rng.integers(-3, 4, shape))
        case 2:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case 3:
            low = int(rng.integers(0, 5))
            return spaces.Box(low, low + int(rng.choice([1, 7, 100])), shape, rng.choice([np.uint8, np.int64]))
        case 4:
            low = rng.uniform(-9, 9, shape).astype(np.float32)
            return spaces.Box(low, low + np.float32(rng.uniform(0.1, 50)))
        case 5:
            low, high = rng.choice([-np.inf, -2]), rng.choice([np.inf, 3])
            return spaces.Box(low, high, shape[: rng.integers(3)], rng.choice([np.float32, np.float64]))
        case 6:
            return spaces.Tuple([random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))])
    keys = rng.permutation(["z", "a", "left arm", "m.x"])[: rng.integers(1, 4)].tolist()
    return spaces.Dict([(key, random_space(rng, depth - 1)) for key in keys])


class Sampled(gymnasium.Env):
    """It shows samples of its observation space, and keeps all that it shows and is given."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.shown, self.given = [self.observation_space.sample()], []
        return self.shown[0], {}

    def step(self, action):
        self.given.append(action)
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], 0.0, False, len(self.given) == 4, {}


def assert_same(got, expected):
    """The values are equal to the precision of float32, and so are their types and shapes."""
    if isinstance(expected, dict | tuple):
        assert type(got) is type(expected) and len(got) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(got[key], expected[key])
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got, expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_space_survives_flattening_storage_and_the_learned_world(seed):
    rng = np.random.default_rng(seed)
    world = Sampled(random_space(rng, 3), random_space(rng, 2))
    reference = Reference(SingleAgentEnv(world), WorldConfig("sampled", max_steps=4), SUPPORT)
    played = record(reference, RandomPlayer(reference.spec), seed, 4, lambda: None)
    spec = WorldSpec.from_json(json.loads(json.dumps(reference.spec.to_json(), allow_nan=False)))
    (stored,), (role,) = episodes_from_parquet(episodes_to_parquet([played])), spec.roles
    assert spec == reference.spec
    for row, shown in zip(stored.values[:, 0], world.shown, strict=True):
        assert_same(role.observations.unflatten(row), shown)
    for row, given in zip(stored.actions[:, 0], world.given, strict=True):
        assert world.action_space.contains(given)
        assert_same(role.actions.unflatten(row), given)

    size = ModelSize(width=8, pair_width=8, layers=1, architecture=("entities", "dense")[seed % 2])
    env = LearnedEnv(LearnedWorld.from_checkpoint(learned(spec, [stored], 0, size).to_checkpoint()))
    assert (env.observation_space(AGENT), env.action_space(AGENT)) == (world.observation_space, world.action_space)
    team = Team.from_checkpoint(Team(spec, TeamSettings(8, 1.0)).to_checkpoint())
    team.reset(seed)
    observations, _ = env.reset(seed=0)
    assert_same(observations[AGENT], world.shown[0])
    while env.agents:
        actions = team.act(observations)
        assert world.action_space.contains(actions[AGENT])
        observations = env.step(actions)[0]
        assert world.observation_space.contains(observations[AGENT])

    (network,), taken = team.networks, torch.from_numpy(stored.actions[:, 0])
    torch.testing.assert_close(network.action_columns(network.as_drawn(taken)), taken, atol=1e-4, rtol=1e-4)
