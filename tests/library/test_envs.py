"""The learned world as a batch of tensors, and as Gymnasium's and Stable-Baselines3's environments."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector.utils import batch_space
from harness import REPOSITORY, SMALL
from untrained import DENSE, exported, random_world

import prowl
from world_model.data.spaces import describe_observations
from world_model.data.state import ALIVE, TERMINATED
from world_model.envs.batch import WorldBatch
from world_model.envs.env import LearnedEnv
from world_model.envs.tensor_spaces import TensorSpace, map_leaves
from world_model.errors import NotFinite
from world_model.simulation.server import WorldServer

WORLDS = [
    ("arena", SMALL),
    ("mpe2.simple_tag_v4", SMALL),
    ("toy_worlds:Zoo", SMALL),
    ("toy_worlds:Masked", SMALL),
    ("toy_worlds:Shifts", SMALL),
    ("untrained:Rover", SMALL),
    ("toy_worlds:Dice", DENSE),
    ("Pendulum-v1", DENSE),
]
every_world = pytest.mark.parametrize(("name", "size"), WORLDS, ids=[name for name, _ in WORLDS])


def random_actions(batch):
    return {name: batch_space(space, batch.worlds).sample() for name, space in batch.action_spaces.items()}


def row(values, index):
    return map_leaves(lambda tensor: np.asarray(tensor)[index], values)


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    return exported(random_world("Pendulum-v1", DENSE, scale=0.01), tmp_path_factory.mktemp("pendulum"))


@every_world
def test_a_batch_shows_each_world_as_the_single_environment_does(name, size):
    world = random_world(name, size)
    batch, single = WorldBatch(world, 3, uncertainty=True), LearnedEnv(world)
    batch.reset(seed=0)
    observations, rewards, _, _, infos = batch.step(random_actions(batch))
    single._state = batch.shared_state[2:]
    seen, told = single._told(single._observer.seen(single._state), single.possible_agents)
    assert single.state() in single.state_space
    for agent, space in batch.observation_spaces.items():
        assert map_leaves(np.asarray, observations[agent]) in batch_space(space, 3)
        np.testing.assert_array_equal(
            *(gymnasium.spaces.flatten(space, one) for one in (row(observations[agent], 2), seen[agent]))
        )
        assert rewards[agent].shape == infos[agent]["uncertainty"].shape == (3,)
        if "action_mask" in told[agent]:
            assert infos[agent]["action_mask"][2].tolist() == told[agent]["action_mask"].tolist()


@pytest.mark.parametrize("name", ["toy_worlds:Zoo", "toy_worlds:Homing", "untrained:Rover"])
def test_a_batch_gives_the_model_the_same_joint_action_as_the_single_environment(name):
    world = random_world(name)
    batch, single = WorldBatch(world, 4), LearnedEnv(world)
    batch.reset(seed=0), single.reset(seed=0)
    batch.step(actions := random_actions(batch))
    assert torch.equal(batch.shared_state.past_actions_BHPA[3, 0], single._joint(row(actions, 3))[0])


@every_world
def test_a_batch_resets_and_steps_on_a_device_that_has_no_values(name, size, tmp_path):
    world = random_world(name, size)
    world.model.random_C.fill_(1)
    batch = prowl.load_batch(exported(world, tmp_path), worlds=5, device="meta", uncertainty=True)
    batch.reset(seed=0)
    for _ in range(2):
        results = batch.step(random_actions(batch))
    kinds = set()
    map_leaves(lambda tensor: kinds.add((tensor.device.type, len(tensor))), (results, batch.reset(mask=batch.ended)))
    assert kinds == {("meta", 5)}


@pytest.mark.parametrize(("name", "size"), [pytest.param(*WORLDS[0], marks=pytest.mark.slow), WORLDS[1], WORLDS[-1]])
def test_the_step_and_its_views_compile_as_one_graph(name, size):
    batch = WorldBatch(random_world(name, size), 4, uncertainty=True)
    batch.reset(seed=0)
    inputs = batch._inputs(batch.shared_state, torch.zeros(4, len(batch.possible_agents), 1))
    whole = torch.compile(batch._step, fullgraph=True, backend="eager", dynamic=False)
    torch.testing.assert_close(whole(*inputs), batch._step(*inputs))


@pytest.mark.parametrize("clip", [True, False])
def test_a_batch_of_rows_keeps_small_steps_far_from_zero(clip):
    space = describe_observations(gymnasium.spaces.Box(5e6, 6e6, (2,), np.float64), "it").with_origins([5.5e6, 6e6])
    rows, tensors = torch.tensor([[0.01, 0.25]]), TensorSpace(space, clip=clip)
    assert tensors.unflatten(rows)[0].tolist() == space.unflatten(rows[0].numpy(), clip=clip).tolist()
    torch.testing.assert_close(tensors.flatten(np.array([[5.5e6 + 0.01, 6e6 + 0.25]]), 1), rows)


def test_both_samplers_give_the_same_odds():
    world, count = random_world("toy_worlds:Dice", DENSE), 20_000
    world.model.random_C.fill_(1)
    with torch.no_grad():
        world.model.output.bias[world.model.splits[0] + TERMINATED] += 5
    server, generator = WorldServer(world.model), torch.Generator().manual_seed(0)
    start, actions = world.resets[torch.zeros(count, dtype=torch.long)], torch.zeros(count, 1, 1)
    usual = server.step(start, actions, generator).state
    other = server.step_with_noise(start, actions, server.draw_noise(count, generator))[0].state
    first, second = (torch.cat([state.values_BNF[:, 0], state.alive_BN], -1) for state in (usual, other))
    assert first.std(0).min() > 0.1
    assert ((first.mean(0) - second.mean(0)).abs() < 0.05 * first.std(0)).all()
    torch.testing.assert_close(first.std(0), second.std(0), rtol=0.05, atol=0)


def test_long_odds_are_never_drawn():
    world = random_world("Pendulum-v1", DENSE, scale=0)
    with torch.no_grad():
        world.model.output.bias[world.model.splits[0] + ALIVE] += 1.5  # 7.5 logits ahead of either end
    server = WorldServer(world.model)
    noise = server.draw_noise(2, torch.Generator())
    noise.uniform_BND[:] = torch.tensor([0, 1 - 2**-24])[:, None, None]
    assert server.step_with_noise(world.starts[:2], torch.zeros(2, 1, 1), noise)[0].state.alive_BN.all()


def test_agents_end_once_and_a_world_restarts_on_the_step_after_its_last_agent():
    batch = WorldBatch(random_world("toy_worlds:Homing"), 64)
    with torch.no_grad():
        batch._server.model.outcome.bias[TERMINATED] += 5
    batch.max_cycles, (_, infos) = 4, batch.reset(seed=0)
    counts = torch.zeros(3)
    for _ in range(12):
        ended, acted = batch.ended, {agent: info["alive"] for agent, info in infos.items()}
        actions = {agent: torch.where(alive, 1.0, torch.nan) for agent, alive in acted.items()}
        _, rewards, terminated, truncated, infos = batch.step(actions)
        assert torch.equal(batch.shared_state.step_B == 0, ended)
        assert torch.equal(batch.ended, ~torch.stack([info["alive"] for info in infos.values()]).any(0))
        for agent, alive in acted.items():
            assert torch.equal(terminated[agent] | truncated[agent], alive & ~infos[agent]["alive"])
            assert torch.equal(rewards[agent] != 0, alive) and not (terminated[agent] & truncated[agent]).any()
            counts += torch.stack([terminated[agent].sum(), truncated[agent].sum(), (~alive & ~ended).sum()])
    assert counts.min() > 10


def test_a_bad_action_is_named_and_changes_nothing():
    batch = WorldBatch(random_world("toy_worlds:Homing"), 2)
    with pytest.raises(RuntimeError, match="reset"):
        batch.step({})
    batch.reset(seed=0)
    for action, message in (
        ([2, 0], "isn't one of"),
        ([0.5, 0], "isn't one of"),
        ([np.nan, 0], "finite"),
        ([0], "shape"),
    ):
        with pytest.raises(ValueError, match=f"walker_1.*{message}"):
            batch.step({"walker_0": [0, 0], "walker_1": action})
    batch.step({"walker_0": [0, 0], "walker_1": [-1, 1]})
    assert batch.shared_state.step_B.tolist() == [1, 1]
    batch._server.model.reward_scale.fill_(torch.nan)
    with pytest.raises(NotFinite):
        batch.step({"walker_0": [0, 0], "walker_1": [0, 0]})


@pytest.mark.parametrize(("name", "size"), [("CartPole-v1", SMALL), ("toy_worlds:Dice", DENSE), ("Pendulum-v1", DENSE)])
def test_the_single_environment_passes_the_checks_of_gymnasium_and_sb3(name, size, tmp_path):
    from stable_baselines3.common import env_checker

    env = prowl.load_env(exported(random_world(name, size, scale=0.01), tmp_path), compiled=name == "Pendulum-v1")
    check_env(env)
    env_checker.check_env(env, warn=False)
    plain = prowl.load_world(tmp_path, compiled=False)
    assert data_equivalence(env.reset(seed=3)[0], *plain.reset(seed=3)[0].values(), exact=True)


def test_gymnasiums_own_wrappers_count_the_vector_environments_episodes(pendulum):
    learned = prowl.load_vector_env(pendulum, num_envs=8, uncertainty=True, compiled=False)
    learned.batch.max_cycles = 3
    envs = gymnasium.wrappers.vector.DictInfoToList(gymnasium.wrappers.vector.RecordEpisodeStatistics(learned))
    actions, plays = np.ones((8, 1), np.float32), []
    for _ in range(2):
        envs.reset(seed=list(range(8)))
        plays.append([envs.step(actions) for _ in range(7)])
    assert all(data_equivalence(first[:4], second[:4], exact=True) for first, second in zip(*plays, strict=True))
    observations, rewards, _, truncated, infos = zip(*plays[0], strict=True)
    assert all(seen in envs.observation_space for seen in observations) and infos[0][0]["uncertainty"] > 0
    assert [bool(flags[0]) for flags in truncated] == [False, False, True, False, False, False, True]
    assert rewards[3][0] == 0 and infos[6][0]["episode"]["l"] == 3
    assert infos[6][0]["episode"]["r"] == pytest.approx(sum(reward[0] for reward in rewards[4:]))


def test_sb3_gets_a_reset_and_the_last_observation_on_the_same_step(pendulum):
    envs, twin = (load(pendulum, num_envs=4, compiled=False) for load in (prowl.load_sb3_env, prowl.load_vector_env))
    envs.unwrapped.envs.batch.max_cycles, actions = 2, np.ones((4, 1), np.float32)
    envs.seed(5)
    np.testing.assert_array_equal(envs.reset(), twin.reset(seed=5)[0])
    for _ in range(2):
        (observations, _, dones, infos), last = envs.step(actions), twin.step(actions)[0]
    assert dones.all() and infos[1]["TimeLimit.truncated"] and infos[1]["episode"]["l"] == 2
    np.testing.assert_array_equal(infos[1]["terminal_observation"], last[1])
    assert observations[1].tolist() in twin.batch._resets.values_BNF[:, 0].tolist()
    assert not envs.step(actions)[2].any()


def test_mistakes_are_named(pendulum, tmp_path):
    several = exported(random_world("toy_worlds:Homing"), tmp_path)
    for load, message in (
        (lambda: prowl.load_env(several), "has 2. Use load_world"),
        (lambda: prowl.load_vector_env(several), "has 2. Use load_batch"),
        (lambda: prowl.load_batch(pendulum, worlds=0), "from 1 to"),
        (lambda: prowl.load_batch(pendulum, device="abacus"), "abacus"),
    ):
        with pytest.raises(prowl.ProwlError, match=message):
            load()


def test_loading_a_batch_leaves_the_allocator_of_the_process_alone(pendulum, monkeypatch):
    monkeypatch.setattr("infra.allocator.keep_freed_memory", lambda: pytest.fail("The allocator was retuned."))
    assert prowl.load_batch(pendulum, worlds=2, compiled=False).worlds == 2


def test_importing_prowl_imports_nothing_heavy():
    code = "import prowl, sys; assert not {'numpy', 'torch', 'sqlalchemy', 'rich'} & set(sys.modules); prowl.ProwlError"
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=True)
