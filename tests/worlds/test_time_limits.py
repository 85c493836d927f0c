"""Time limits that a simulator doesn't declare."""

from dataclasses import replace

import pytest
from harness import captures, learned, reference

from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.time_limits import is_whole, with_time_limit
from world_model.envs.env import LearnedEnv


def played(name, *limits):
    with reference(f"habit_worlds:{name}") as opened:
        player = RandomPlayer(opened.spec)
        return opened.spec, [record(opened, player, seed, limit, lambda: None) for seed, limit in enumerate(limits)]


def test_one_episode_that_the_simulator_truncated_gives_its_limit_and_a_cut_one_does_not():
    spec, episodes = played("Bead", 14, 14, 15)
    assert [is_whole(episode, 1000) for episode in episodes] == [False, False, True]
    assert is_whole(episodes[0], 14)
    assert with_time_limit(spec, episodes[:2], 1000).max_steps == 1000
    assert with_time_limit(spec, episodes, 1000).max_steps == 15
    assert with_time_limit(spec, [replace(episodes[2], restored=True)], 1000).max_steps == 1000


def test_truncations_at_different_steps_are_no_time_limit():
    spec, episodes = played("Straying", *[1000] * 4)
    ended = [episode for episode in episodes if len(episode) < 1000]
    assert len({*map(len, ended)}) > 1
    early = with_time_limit(spec, ended[:1], 1000)
    assert early.max_steps == len(ended[0]) and with_time_limit(early, ended, 1000).max_steps == 1000


def test_a_termination_that_always_comes_at_one_step_is_a_time_limit_until_an_episode_outlasts_it():
    spec, episodes = played("ClockTerminates", 99, 99, 7)
    assert with_time_limit(spec, episodes[:1], 1000).max_steps == 1000
    assert (limited := with_time_limit(spec, episodes, 1000)).max_steps == limited.final_step == 15
    longer = max(played("Straying", 20, 20, 20)[1], key=len)
    assert with_time_limit(limited, [*episodes, longer], 1000) == spec


@pytest.mark.parametrize("count", [2, 8, 40])
def test_falls_are_no_time_limit(count):
    assert captures("CartPole-v1", count)[0].max_steps == 500


@pytest.mark.slow
def test_every_learned_episode_ends_when_the_simulators_clock_does():
    env = LearnedEnv(learned(*captures("habit_worlds:ClockTerminates", 8), steps=150))
    for seed in range(10):
        env.reset(seed=seed)
        assert [env.step({"agent_0": 1})[2]["agent_0"] for _ in range(15)] == [False] * 14 + [True]
