"""Exploits, chance and the adversary, in whole cycles."""

import json
import shutil

import numpy as np
import pytest
from harness import runtime

from prowl.operations import failure_sets
from prowl.operations.status import status
from prowl.stages import cycle, sequence
from prowl.workspace import cycles, models

pytestmark = pytest.mark.usefixtures("ray_session")
STEERED = "mining.lookahead=4"
LEARNS = [STEERED, "cycles=3", "budget.per_cycle=2500", "finetune.base_steps=400", "finetune.steps=300"]
SMALL_ARENA = ["world.name=arena", "world.kwargs={heroes: 1, monsters: 2, max_cycles: 30}"]


def buffered(opened, number, stage):
    stored = json.loads(opened.workspace.store.get(cycles.result_of(opened.workspace, number, stage)["buffer"]))
    return opened.episodes.some([each["episode"] for each in stored["entries"]])


def test_an_exploit_is_found_and_repaired_and_the_returns_meet(tmp_path):
    practice = ["agents.base_steps=40000", "agents.steps=60000", "agents.entropy=0.2"]
    with runtime(tmp_path, "world.name=toy_worlds:Cliff", *LEARNS, *practice) as opened:
        sequence.run_all(opened)
        found, first = status(opened.workspace), failure_sets.show(opened.workspace, 1)["failures"]
    before, after = (
        (each["imagined_return"]["all"], each["real_return"]["all"]) for each in (found["base"], found["cycles"][-1])
    )
    assert before[0] > before[1] + 40
    assert first[0]["kind"].startswith("exploit") and first[0]["overpaid"] > 1
    assert after[1] > 50 and abs(after[0] - after[1]) < 0.1 * after[1]


@pytest.mark.slow
def test_a_corner_of_pure_noise_fills_the_buffer_only_if_chance_is_not_forgiven(tmp_path):
    def share_in_the_corner(forgive, last):
        settings = ["world.name=toy_worlds:Static", f"mining.forgive_chance={forgive}"]
        with runtime(tmp_path / str(forgive), *settings, *LEARNS, f"cycles={last}") as opened:
            sequence.run_all(opened)
            held = buffered(opened, last, "world_model")
        assert len(held) > 10
        return np.mean([(each.values[:-1, 0, :2].min(1) > 0).any() for each in held])

    assert share_in_the_corner(True, last=3) <= 0.2
    assert share_in_the_corner(False, last=1) > 0.5


@pytest.mark.parametrize("world", [["world.name=toy_worlds:Homing", STEERED], SMALL_ARENA], ids=["steered", "restored"])
def test_the_adversary_plays_its_share_and_resumes_without_replaying(world, tmp_path, monkeypatch):
    settings = [*world, "budget.per_cycle=800", "adversary.share=0.5", "adversary.steps=3000"]
    with runtime(tmp_path / "whole", *settings) as opened:
        sequence.run_base(opened)
    shutil.copytree(tmp_path / "whole", tmp_path / "broken")
    with runtime(tmp_path / "whole", *settings) as opened:
        whole, played = cycle.failure_set(opened, 1), opened.episodes.read(cycle=1)
    assert 0.4 < np.average([each.source == "adversary" for each in played], weights=list(map(len, played))) < 0.6
    assert whole.adversary["steps"] > 0 and whole.adversary["yield"] is not None

    with runtime(tmp_path / "broken", *settings) as opened:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("prowl.mining.search.real_rollouts.suspects", lambda *_: 1 / 0)
            cycle.failure_set(opened, 1)
        resumed = cycle.failure_set(opened, 1)
        assert status(opened.workspace)["real_steps"]["by_purpose"]["mining"] == sum(map(len, played))
    assert (resumed.buffer, resumed.adversary) == (whole.buffer, whole.adversary)


def test_a_reference_with_snapshots_is_mined_from_the_middle_of_real_play(tmp_path):
    with runtime(tmp_path, *SMALL_ARENA) as opened:
        sequence.run_all(opened)
        earlier, mined = opened.episodes.training(purpose="captures"), opened.episodes.read(purpose="mining")
        resets = opened.world(models.numbered(opened.workspace, "world_model", 2)).resets
        whole = [each for each in opened.episodes.training() if not each.restored]
    restored = [each for each in mined if each.restored]
    assert (
        sum(map(len, restored)) / sum(map(len, mined)) == pytest.approx(0.8, abs=0.07) and max(map(len, restored)) == 10
    )
    assert not any(each.validation for each in restored)

    def states(episodes, steps):
        return {(each.values * each.alive[..., None])[step].tobytes() for each in episodes for step in steps(each)}

    firsts = states(restored, lambda _: [0])
    assert firsts <= states(earlier, lambda each: range(len(each))) and not firsts <= states(earlier, lambda _: [0])
    assert {each.numpy().tobytes() for each in resets.values_BNF} <= {each.values[0].tobytes() for each in whole}


def test_mining_falls_back_on_resets_when_states_are_not_really_restored(tmp_path, monkeypatch):
    monkeypatch.setattr("prowl.worlds.arena.adapter.ArenaAdapter.reset_options", lambda *_: {"ignored": True})
    with runtime(tmp_path, *SMALL_ARENA) as opened:
        sequence.run_base(opened)
        cycle.failure_set(opened, 1)
        mined, allowance = opened.episodes.read(cycle=1), cycles.claim(opened.workspace, 1).plan["steps"]["mining"]
    assert abs(sum(map(len, mined)) - allowance) <= 30 and not any(each.restored for each in mined)


@pytest.mark.parametrize("name", ["Zoo", "Masked", "Shifts", "Endless"])
def test_every_part_runs_on_awkward_worlds(name, tmp_path):
    parts = ["adversary.share=0.9", "adversary.steps=500"]
    with runtime(tmp_path, f"world.name=toy_worlds:{name}", "mining.max_steps=20", STEERED, *parts) as opened:
        sequence.run_all(opened)
        assert cycles.result_of(opened.workspace, 1, "failure_set")["adversary"]["steps"] > 0
