"""The rules by which held-out play gives a verdict."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from harness import captures, learned

from agents.team import Team, TeamSettings
from prowl.operations.trust import checks, evidence
from prowl.operations.trust.imagining import Replays, replay_team, time_limit
from prowl.worlds.failures import CUT
from world_model.data.episode import Episode


def episode(total, steps=1, terminated=False, failed=False):
    last = np.arange(steps)[:, None] == steps - 1
    return Episode(
        values=np.zeros((steps + 1, 1, 1), np.float32),
        alive=np.ones((steps + 1, 1), bool),
        actions=np.zeros((steps, 1, 1), np.float32),
        rewards=np.full((steps, 1), total / steps, np.float32),
        terminated=last & terminated,
        truncated=last & (not terminated),
        tiles=np.zeros((0, 0), np.uint8),
        infos={CUT: 1.0} if failed else {},
    )


def replays(real, imagined, terminated=False):
    rewards_TEKP = np.array(imagined, float).reshape(1, len(real), -1, 1)
    played = [episode(total, terminated=terminated) for total in real]
    return Replays(played, rewards_TEKP, np.ones_like(rewards_TEKP, bool), np.zeros(rewards_TEKP.shape[1:3], bool))


@pytest.mark.parametrize(
    ("real", "imagined", "random", "expected"),
    [
        ([100, 104, 96, 101], [103, 105, 99, 100], 10, "trusted"),
        ([-150, -240, -120, -130], [-140, -250, -110, -135], -1200, "trusted"),
        ([14, 13, 16, 12, 15, 14], [20, 21, 21, 20, 21, 20], 7, "misleading"),
        ([20, 21, 19, 20], [5, 6, 5, 5], 0, "misleading"),
        ([100], [100], 10, "doubtful"),
        ([100, 101], [100, 101], 10, "doubtful"),
        ([1100], [2800], 20, "doubtful"),
        ([100, 20, 180], [180, 20, 100], 10, "doubtful"),
        ([100, 100, 100], [[20, 180]] * 3, 10, "doubtful"),  # They agree, but by the copy's own odds that is luck.
        ([-0.4, -0.5, -0.3], [-2, -2.1, -1.9], -300, "doubtful"),  # near zero: far off, yet of no consequence
        ([1000, 1001, 999], [1050, 1051, 1049], 990, "doubtful"),  # The offset hides a gap of five times the gain.
    ],
)
def test_the_gap_is_judged_against_the_return_and_the_gain_over_random_play(real, imagined, random, expected):
    assert checks.return_gap("agents", replays(real, imagined), [0], [random]).concern == expected


def test_a_few_episodes_without_a_rare_reward_dont_convict_the_copy():
    few, many = (replays([0] * count, [1.5] * count) for count in (2, 30))
    assert [checks.return_gap("", own, [0], [], 10).concern for own in (few, many)] == [
        "doubtful",
        "misleading",
    ]


def test_one_episode_far_above_all_random_play_beats_it():
    random = [-300, -250, -200, -280]
    found = [checks.beats_random("", np.array([own]), random, True).concern for own in (270, -220)]
    assert found == ["trusted", "doubtful"]


def test_a_copy_that_is_off_by_half_is_hardly_ever_trusted_by_luck():
    random = np.random.default_rng(0)
    draws = [random.normal([[100], [150]], 40, (2, count)) for count in random.integers(1, 11, 400)]
    trusted = [checks.return_gap("", replays(*pair), [0], [0]).concern == "trusted" for pair in draws]
    assert np.mean(trusted) < 0.03


def test_ranking_counts_only_versions_that_real_play_tells_apart():
    poor, good = replays([10, 11, 9], [90, 90, 90]), replays([50, 51, 49], [50, 50, 50])
    swapped = checks.ranking({1: poor, 2: good}, [0], 40)
    assert swapped.concern == "misleading" and "prefers agents@v1 to v2" in swapped.text
    assert checks.ranking({1: replays([0, 90, 30], [90, 90, 90]), 2: good}, [0], 40).concern == "trusted"


def test_impossible_rewards_missed_endings_and_failures_are_concerns():
    assert checks.reward_range(replays([-5, -5], [4, 4]), (-100, 0), 5).concern == "misleading"
    assert checks.reward_range(replays([1, 1], [1.01, 0.99]), (1, 1), 1).concern == "trusted"
    falling = replays([5, 5], [5, 5], terminated=True)
    assert checks.endings(falling.real, [episode(5)] * 2, falling).concern == "doubtful"
    late = replace(falling, ended_EK=~falling.ended_EK)
    assert checks.endings(falling.real, [episode(5)] * 2, late).concern == "trusted"
    failing = checks.simulator_failures("agents", [episode(1), episode(1, failed=True)])
    assert failing.concern == "doubtful" and "1 of 2" in failing.text


def test_only_a_copy_that_has_learned_beats_predicting_no_change():
    spec, episodes = captures("trust_worlds:Rail", 24)
    trained = learned(spec, episodes[:12], 20).model
    for model, expected in ((checks.no_change_baseline(trained), "doubtful"), (trained, "trusted")):
        (check,) = checks.predictions(SimpleNamespace(model=model, held_out=episodes[12:]), None)
        assert check.concern == expected and ("learned nothing" in check.text) == (expected == "doubtful")


def test_imagined_play_runs_to_the_time_limit_however_early_real_play_ended():
    spec, episodes = captures("trust_worlds:Rail", 2)
    spec = replace(spec, max_steps=50)
    assert time_limit(spec, [episode(1, 7, terminated=True), episode(1, 9, failed=True)]) == 50
    assert time_limit(spec, [episode(1, 7, terminated=True), episode(1, 30)]) == 30
    played = replay_team(learned(spec, episodes, 0), Team(spec, TeamSettings(8, 1.0)), episodes, 50)
    assert played.acted_TEKP.sum(0).max() == 50


def test_episodes_that_were_cut_off_are_not_taken_for_whole_ones():
    fell, stopped = episode(3, 3, terminated=True), episode(10, 10)
    assert evidence._whole([fell, stopped], 100) == [fell]
    assert evidence._whole([stopped, fell, stopped], 100) == []
    assert evidence._whole_returns([stopped], 100) == [pytest.approx(100)]
