import numpy as np
import pytest
from harness import reference

from prowl.config.layers import refuse_changes
from prowl.config.schema import Config
from prowl.config.world import WorldConfig
from prowl.errors import ConfigError
from prowl.worlds.playing.players import RandomPlayer, fixed_player
from prowl.worlds.playing.recording import record


def test_a_repeated_action_is_one_real_step_with_the_sum_of_its_rewards():
    action = {"agent_0": np.array([1.5], np.float32)}
    with reference("Pendulum-v1") as plain:
        plain.reset(3)
        singles = [plain.step(action, lambda: None) for _ in range(3)]
    with reference("Pendulum-v1", action_repeat=3) as repeated:
        repeated.reset(3)
        paid = []
        outcome = repeated.step(action, lambda: paid.append(1))
        assert paid == [1]
        assert outcome.rewards == pytest.approx(sum(single.rewards for single in singles))
        assert np.array_equal(outcome.frame.values, singles[-1].frame.values)
        episode = record(repeated, RandomPlayer(repeated.spec), 0, 1000, lambda: None)
        assert len(episode) == repeated.spec.max_steps == 67
        assert episode.truncated[-1].all()


def test_a_repeat_stops_at_the_step_in_which_the_agent_ends():
    with reference("CartPole-v1", action_repeat=500) as opened:
        outcome = opened.step({"agent_0": 1}, lambda: None)
    assert outcome.terminated.all()
    assert 5 < outcome.rewards[0] < 15


def test_adapters_and_scripted_players_work_with_a_repeat():
    with reference("arena", action_repeat=4) as opened:
        episode = record(opened, fixed_player(opened)[1], 0, 12, lambda: None)
    assert len(episode) == 12


def test_the_repeat_is_fixed_once_a_workspace_has_begun():
    with pytest.raises(ConfigError, match=r"world\.action_repeat is 1 here"):
        refuse_changes(Config(), Config(world=WorldConfig(action_repeat=2)), "folder")
