"""A run goes on through a simulator's rare failures, and keeps its verdict through interruptions."""

import json

import numpy as np
import pytest
from harness import runtime

from prowl.errors import ReferenceFault
from prowl.execution.collecting import collect
from prowl.promotion import verdicts
from prowl.promotion.matches import Players, play_rounds
from prowl.stages import base
from prowl.workspace import budget, cycles, ledger
from prowl.worlds import failures
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import Game


def unreliable(path, how, chance, *settings):
    kwargs = f"world.kwargs.how={how}", f"world.kwargs.chance={chance}"
    return runtime(path, "world.name=habit_worlds:Unreliable", *kwargs, *settings)


def listed(path):
    return [json.loads(line) for line in (path / failures.FILE).read_text().splitlines()]


@pytest.mark.parametrize(
    ("how", "chance", "error"),
    [
        ("raises", 0.02, "the solver diverged"),
        ("blank", 0.02, "NaN"),
        ("exits", 0.02, "sys.exit(0)"),
        ("hangs", 0.005, "hung in step"),
        ("reset", 0.2, "failed in reset"),
    ],
)
def test_a_rare_failure_cuts_its_episode_and_is_counted_and_written_down(how, chance, error, tmp_path):
    with unreliable(tmp_path, how, chance, "world.timeout_s=0.5", "budget.real_steps=1200") as opened:
        steps, found = base.captures(opened, 0).steps, listed(tmp_path)
        episodes = {episode.seed: episode for episode in opened.episodes.read(cycle=0)}
        assert steps == cycles.claim(opened.workspace, 0).plan["steps"]["captures"]
        assert ledger.spent(opened.workspace) == steps + sum(failure["step"] > 0 for failure in found)
        assert opened.spec.max_steps == 15
    assert found and all(error in failure["error"] for failure in found)
    for failure in found:
        assert len(episodes.get(failure["seed"], ())) == max(0, failure["step"] - 1)
    assert all(np.isfinite(episode.values).all() and not episode.terminated.any() for episode in episodes.values())


@pytest.mark.parametrize(
    ("how", "chance", "message"),
    [
        ("exits", 1, r"failed in step: it called sys.exit\(0\).*5 times in a row"),
        ("raises", 0.25, "failure_share=0.05"),
    ],
)
def test_too_many_failures_stop_the_run_by_name(how, chance, message, tmp_path):
    with unreliable(tmp_path, how, chance) as opened, pytest.raises(ReferenceFault, match=message):
        base.captures(opened, 0)


@pytest.mark.slow
def test_a_run_with_workers_outlives_a_crash(tmp_path, ray_session):
    settings = "world.workers=2", "recovery.retries=1", "budget.real_steps=1200"
    with unreliable(tmp_path, "crashes", 0.005, *settings) as opened:
        assert base.captures(opened, 0).steps == cycles.claim(opened.workspace, 0).plan["steps"]["captures"]
    assert "each of 2 tries" in listed(tmp_path)[0]["error"]


def lose(opened, purpose, steps):
    """Pays for steps and stores nothing, as a killed run does."""
    with ledger.metered(opened.workspace, 1, purpose, budget.total(opened.config)) as meter:
        for _ in range(steps):
            meter.count()


@pytest.mark.parametrize("purpose", ["mining", "evaluation"])
def test_steps_that_an_interruption_loses_do_not_take_the_verdict_away(purpose, tmp_path):
    with runtime(tmp_path, "world.name=habit_worlds:Bead", "budget.real_steps=1500", "budget.per_cycle=1500") as opened:
        base.captures(opened, 0)
        cycle, player = cycles.claim(opened.workspace, 1), RandomPlayer(opened.spec)
        lose(opened, "mining", 60 * (purpose == "mining"))
        games = (Game(player, seed, 15, "random") for seed in range(999))
        collect(opened, cycle, "mining", cycle.plan["steps"]["mining"], games)
        assert 1500 - ledger.spent(opened.workspace) == cycle.plan["steps"]["evaluation"]
        lose(opened, "evaluation", 45 * (purpose == "evaluation"))
        rounds = play_rounds(opened, cycle, "evaluation", Players(player), cycle.plan["steps"]["evaluation"], 15)
        assert sum(map(len, rounds)) >= opened.config.promotion.min_pairs
        assert ledger.spent(opened.workspace) <= 1500


def test_a_resumed_runs_probe_leaves_the_last_whole_episode_its_steps(tmp_path):
    settings = ["world.name=habit_worlds:Bead", "budget.real_steps=1500", "budget.per_cycle=1500"]
    with runtime(tmp_path, *settings) as opened:
        base.captures(opened, 0)
        lose(opened, ledger.PROBE, 15)
        cycle, player = cycles.claim(opened.workspace, 1), RandomPlayer(opened.spec)
        games = (Game(player, seed, 15, "random") for seed in range(999))
        collect(opened, cycle, "mining", cycle.plan["steps"]["mining"], games)
        assert 1500 - ledger.spent(opened.workspace) == cycle.plan["steps"]["evaluation"] - 15 >= 0.06 * 1500


def test_a_verdict_on_too_few_samples_says_so():
    judged = verdicts.judgement("agents", 2, 1, [verdicts.paired("beats_champion", [], 0.9, 3)])
    assert judged.evidence["summary"] == "beats_champion inconclusive on too few samples (0)"
