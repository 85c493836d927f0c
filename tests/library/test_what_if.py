"""Every loader can begin an episode where its user says."""

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import data_equivalence
from harness import SMALL, reference
from pettingzoo.test import parallel_api_test
from untrained import DENSE, exported, random_world

import prowl
from world_model.envs.batch import WorldBatch
from world_model.envs.env import LearnedEnv

UPRIGHT, HANGING = np.float32([1, 0, 0.5]), np.float32([-1, 0, -2])


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    return exported(random_world("Pendulum-v1", DENSE, scale=0.01), tmp_path_factory.mktemp("pendulum"))


def test_every_loader_starts_at_an_observation_and_steps_on_from_it(pendulum):
    both, push = np.stack([UPRIGHT, HANGING]), np.ones((2, 1), np.float32)
    env, following = prowl.load_env(pendulum, compiled=False), []
    for start in both:
        np.testing.assert_array_equal(env.reset(options={"observation": start})[0], start)
        following.append(env.step(push[0])[0])
    assert np.abs(following - both).max() < 1 and env.reset()[0].tolist() not in both.tolist()

    envs = prowl.load_vector_env(pendulum, num_envs=2, compiled=False)
    np.testing.assert_array_equal(envs.reset(options={"observation": UPRIGHT})[0], [UPRIGHT, UPRIGHT])
    second = {"observation": HANGING, "reset_mask": np.array([False, True])}
    np.testing.assert_array_equal(envs.reset(options=second)[0], both)
    np.testing.assert_allclose(envs.step(push)[0], following, atol=1e-5)

    batch = prowl.load_batch(pendulum, worlds=2, compiled=False)
    np.testing.assert_array_equal(
        batch.reset(options={"observation": {"agent_0": torch.tensor(both)}})[0]["agent_0"], both
    )

    sb3 = prowl.load_sb3_env(pendulum, num_envs=3, compiled=False)
    sb3.set_options([{"observation": UPRIGHT}, {}, {"observation": HANGING}])
    first, free, last = sb3.reset().tolist()
    assert [first, last] == both.tolist() and free not in both.tolist()


@pytest.mark.parametrize("name", ["toy_worlds:Zoo", "toy_worlds:Masked", "toy_worlds:Shifts", "untrained:Rover"])
def test_a_real_observation_becomes_the_state_that_prowl_would_have_recorded(name):
    env = LearnedEnv(random_world(name))
    with reference(name) as opened:
        frame = opened.reset(11)
    masks = {agent: info["action_mask"] for agent, info in frame.infos.items() if "action_mask" in info}
    env.reset(options={"observation": frame.observations, "action_mask": masks})
    np.testing.assert_array_equal(env.shared_state.values_BNF[0][frame.alive], frame.values[frame.alive])
    assert env.agents == list(frame.observations)
    if masks:
        with pytest.raises(ValueError, match="Give the option 'action_mask'"):
            env.reset(options={"observation": frame.observations})


@pytest.mark.parametrize("name", ["arena", "lit_world:Lanterns"])
def test_a_world_with_an_adapter_starts_at_the_state_that_the_adapter_reads(name):
    env = LearnedEnv(random_world(name))
    with reference(name) as opened:
        frame = opened.reset(11)
        options = {"state": opened.adapter.read(opened.env), "tiles": frame.tiles}
    masks = {agent: info["action_mask"] for agent, info in frame.infos.items() if "action_mask" in info}
    observations, _ = env.reset(options=options | {"action_mask": masks})
    for agent, real in frame.observations.items():
        flatten = env.world_spec.role_of[agent].observations.flatten
        np.testing.assert_allclose(flatten(observations[agent]), flatten(real), atol=1e-5)
    with pytest.raises(ValueError, match="has an adapter"):
        env.reset(options={"observation": frame.observations})
    state = env.state()
    if name == "arena":
        with pytest.raises(ValueError, match="shared_state"):
            env.reset(options={"state": state})
    else:
        env.reset()
        assert data_equivalence(env.reset(options={"state": state})[0], observations, exact=True)


def test_a_batch_branches_from_the_middle_of_an_episode_with_its_past():
    world = random_world("toy_worlds:Homing", SMALL)
    env, batch = LearnedEnv(world), WorldBatch(world, 3)
    env.reset(seed=0)
    env.step({"walker_0": 1, "walker_1": -1})
    batch.reset(options={"state": env.shared_state})
    torch.testing.assert_close(batch.shared_state[2:].tensors(), env.shared_state.tensors())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"observaton": UPRIGHT}, "no option 'observaton'"),
        ({"observation": UPRIGHT[:2]}, "needs 3 numbers"),
        ({"observation": [1, 0, 9]}, r"observation\[2\] of 'agent_0' can't be 9"),
        ({"observation": [1, 0, np.nan]}, "can't be nan"),
        ({"observation": UPRIGHT, "state": UPRIGHT}, "not both"),
        ({"action_mask": [1]}, "needs 'observation'"),
        ({"state": {"nobody": {}}}, "no entity 'nobody'"),
        ({"state": {}}, "No agent is present"),
        ({"variant": "heavy"}, "no variants"),
    ],
)
def test_every_loader_names_a_bad_option(pendulum, options, cause):
    sb3 = prowl.load_sb3_env(pendulum, num_envs=2, compiled=False)
    for reset in (prowl.load_env(pendulum, compiled=False).reset, sb3.unwrapped.envs.reset):
        with pytest.raises(ValueError, match=cause):
            reset(options=options)
    sb3.set_options(options)
    with pytest.raises(ValueError, match=cause):
        sb3.reset()


def test_pettingzoos_own_test_still_passes(pendulum):
    parallel_api_test(prowl.load_world(pendulum, compiled=False), num_cycles=3)
