"""Predicted `info` fields, the user's own reward, and cycles that take no real step."""

import runpy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import REPOSITORY, SUPPORT, captures, reference
from untrained import recorded

import prowl
from prowl.operations.forking import fork
from prowl.workspace import ledger, models, open_workspace
from prowl.workspace.episode_log import EpisodeLog
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.rewards import load_reward, with_reward
from world_model.data.episode import episodes_from_parquet, episodes_to_parquet
from world_model.errors import SpecError
from world_model.networks.infos import fit_infos

ROAD, DAWDLE = "control_worlds:Road", "control_worlds:dawdle"


def mean_speed(run):
    with reference(ROAD) as opened:
        episodes = [record(opened, TeamPlayer(run.agents()), seed, 20, lambda: None) for seed in range(5)]
    return np.concatenate([episode.step_infos["km/h"][3:] for episode in episodes]).mean()


def test_infos_are_predicted_and_a_fork_learns_a_new_reward_without_a_real_step(tmp_path, ray_session):
    shutil.copy(SUPPORT / "control_worlds.py", tmp_path)
    settings = {"store.url": "folder", "world.infos": ["crashed", "km/h"], "test.episodes": 0}
    run = prowl.train(ROAD, "fast", preset="smoke", settings=settings, progress=False)

    env, seen = prowl.load_env(workspace="fast"), []
    for seed in range(5):
        env.reset(seed=seed)
        while env.world.agents:
            observation, _, terminated, _, info = env.step(np.ones(1))
            assert info["crashed"] is terminated and info["km/h"] == pytest.approx(100 * observation[0], abs=3)
            seen.append(terminated)
    assert any(seen)
    envs = prowl.load_vector_env(workspace="fast", num_envs=32, compiled=False)
    envs.reset(seed=0)
    for _ in range(6):
        _, _, terminated, _, infos = envs.step(np.ones((32, 1)))
        np.testing.assert_array_equal(infos["crashed"], terminated)

    with open_workspace("fast") as source:
        assert models.show(source, "world_model@v1")["metrics"]["info_errors"]["km/h"] < 2
        changes = {"world": {"reward": DAWDLE}, "budget": {"paused": True}, "cycles": 2, "test": {"episodes": 2}}
        assert fork(source, tmp_path / "slow", None, changes)["simulator"] == []
    slow = prowl.train(workspace="slow", progress=False)
    with open_workspace("slow") as opened:
        assert not ledger.entries(opened)
        episode = EpisodeLog(opened).one(0)
        np.testing.assert_allclose(episode.rewards, -episode.simulator_rewards, atol=1e-6)
    assert mean_speed(run) > 30 and mean_speed(slow) < 10  # An idle driver stays at about 45.


def test_a_reward_is_the_same_in_play_as_afterwards_and_both_are_stored():
    (spec, (plain, _)), (_, (paid, _)) = recorded(ROAD, 2), captures(ROAD, 2, reward=DAWDLE)
    without_infos = replace(plain, step_infos={})
    paid, bare = episodes_from_parquet(episodes_to_parquet([paid, without_infos]))
    assert list(paid.step_infos) == ["crashed", "km/h"] and not bare.step_infos and bare.simulator_rewards is None
    np.testing.assert_array_equal(paid.rewards, with_reward(spec, plain, load_reward(DAWDLE, SUPPORT)).rewards)
    np.testing.assert_array_equal(with_reward(spec, paid, None).rewards, plain.rewards)
    after = with_reward(spec, plain, lambda observation, action, reward, info: observation[0] + 10 * action[0])
    np.testing.assert_allclose(after.rewards, plain.values[1:, 0] + 10 * plain.actions[:, 0], rtol=1e-5, atol=1e-6)


def test_the_example_rule_bounds_the_share_of_episodes_with_a_crash():
    rule = runpy.run_path(str(REPOSITORY / "examples/extensions.py"))["rarely_crashes"]
    spec, episodes = recorded(ROAD, 20)
    crashed, whole = ([episode for episode in episodes if episode.terminated.any() == ended] for ended in (True, False))
    assert rule([crashed[0], *[whole[0]] * 19], spec) and not rule([crashed[0], *[whole[0]] * 18], spec)


def test_mistakes_are_named():
    spec, episodes = recorded(ROAD, 2)
    with pytest.raises(SpecError, match=r"'speed'.*recorded: crashed, km/h"):
        fit_infos(spec, episodes, ["speed"], 0)
    with pytest.raises(prowl.ProwlError, match=r"must take \(observation, action, reward, info\)"):
        load_reward("math:sin", SUPPORT)
    for function, message in ((lambda *step: step[3]["speed"], "KeyError.*km/h"), (lambda *step: torch.nan, "NaN")):
        with pytest.raises(prowl.ProwlError, match=f"world.reward failed at step 1.*{message}"):
            with_reward(spec, episodes[0], function)
    with pytest.raises(prowl.ProwlError, match="'alive'"):
        prowl.train(ROAD, "new", settings={"world.infos": "crashed, alive"})
