"""`python -m benchmarks mining`: its worlds, its figures, and that its arms are treated alike."""

import gymnasium
import numpy as np
import pytest
from harness import runtime

from benchmarks.learning.mining import runs, worlds
from benchmarks.learning.mining.figures import figures
from benchmarks.learning.mining.tasks import TASKS, chosen
from prowl.errors import ProwlError
from prowl.workspace import forks, ledger, open_workspace
from prowl.workspace.episode_log import EpisodeLog

SHORT = ["budget.real_steps=600", "test.episodes=2", "world.max_steps=20"]


def falls_on_the_straight_way(seed):
    pit, ended = worlds.Pit(), (False, False)
    observation, _ = pit.reset(seed=seed)
    while not any(ended):
        observation, _, *ended, _ = pit.step(observation[:2] / max(0.1, np.abs(observation[:2]).max()))
    return ended[0]


def test_the_pit_is_a_rare_hazard():
    assert 0.02 < np.mean([falls_on_the_straight_way(seed) for seed in range(400)]) < 0.1


@pytest.mark.parametrize(("share", "angle", "torque"), [(0.0, 3.0, 1), (0.25, 2.0, 1), (0.25, -3.0, -1)])
def test_the_pendulum_differs_from_gymnasiums_only_at_the_bottom(share, angle, torque):
    def stepped(env, action):
        env.reset(seed=0)
        env.unwrapped.state = np.array([angle, 0.5])
        return env.step(np.array([action], np.float32))[0].tolist()

    assert stepped(worlds.pendulum(share), 1) == stepped(gymnasium.make("Pendulum-v1"), torque)


def test_gains_are_paired_by_seed_and_recovery_counts_from_random_play():
    returns = {"random": (-1000, -1000), "fresh": (-100, -300), "uniform": (-600, -400), "default": (-500, -300)}
    found = figures([{arm: {"mean_return": own[seed]} for arm, own in returns.items()} for seed in range(2)])
    assert (found["gain/mean_return"], found["gain/mean_return_margin"]) == (100, 0)
    assert (found["uniform/recovered"], found["default/recovered"]) == (0.625, 0.75)
    assert found["default/recovered_margin"] == pytest.approx(0.789, abs=1e-3)


@pytest.mark.parametrize(
    ("names", "overrides", "cause"), [(["moat"], [], "no task 'moat'"), ([], ["mining.source=agents"], "itself")]
)
def test_it_refuses_what_it_would_ignore(names, overrides, cause):
    with pytest.raises(ProwlError, match=cause):
        chosen(names, overrides)


def opener(path, settings):
    return runtime(path, *settings)


def finders(path):
    with open_workspace(path) as opened:
        return {episode.source for episode in EpisodeLog(opened).read(cycle=1, purpose="mining")}


def test_the_arms_get_equal_steps_and_only_one_of_them_mines(tmp_path, ray_session):
    scores = runs.measure(tmp_path, opener, TASKS["pit"], 1, SHORT)
    assert scores["uniform"]["real_steps"] == pytest.approx(scores["default"]["real_steps"], abs=20)
    assert finders(tmp_path / "pit-1/uniform") == {"agents"} and "uncertainty" in finders(tmp_path / "pit-1/default")
    assert runs.measure(tmp_path, None, TASKS["pit"], 1, SHORT) == scores


def test_a_fork_gets_a_fifth_of_a_fresh_runs_steps(tmp_path, ray_session):
    scores = runs.measure(tmp_path, opener, TASKS["pendulum"], 1, SHORT)
    assert 500 < scores["fresh"]["real_steps"] <= 600
    assert all(80 < scores[arm]["real_steps"] <= 120 for arm in ("uniform", "default"))
    with open_workspace(tmp_path / "pendulum-1/default") as opened:
        assert forks.record_of(opened).simulator == ["world.kwargs.reversed_share=0.25 (was unset)"]
        assert forks.changes(opened)["changed"]
        # A probe's steps would come out of the last evaluation, and leave the last agents without a verdict.
        assert ledger.PROBE not in {entry.purpose for entry in ledger.entries(opened)}
