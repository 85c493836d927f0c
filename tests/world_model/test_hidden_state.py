"""Finding hidden state in recorded play, and modelling it with a memory."""

from dataclasses import replace

import numpy as np
import pytest
from harness import SMALL, captures, learned
from untrained import recorded

from world_model.data.timeline import Timeline
from world_model.errors import SpecError
from world_model.scoring import hidden_state, regret
from world_model.settings import ModelSize
from world_model.simulation.checkpoint import LearnedWorld

CUE, DENSE = "benchmarks.memory.cue:Cue", ModelSize(architecture="dense", width=32, layers=1)


def evidence(name, count):
    spec, episodes = recorded(name, count)
    training, held_out = episodes[: -count // 5], episodes[-count // 5 :]
    return hidden_state.search(learned(spec, training, 100, DENSE).model, training, held_out)


def test_the_search_finds_how_long_ago_the_cue_was_shown():
    found = evidence(CUE, 120)
    assert found.delay == 10 < found.window and 0 in found.outcomes  # The first outcome is the reward.


@pytest.mark.parametrize(("name", "count"), [("toy_worlds:Dice", 60), ("CartPole-v1", 40)])
def test_chance_is_no_sign_of_hidden_state(name, count):
    assert evidence(name, count) is None


@pytest.mark.parametrize("size", [DENSE, pytest.param(SMALL, marks=pytest.mark.slow)], ids=["dense", "entities"])
def test_only_a_model_with_a_memory_predicts_what_the_cue_decides(size):
    spec, episodes = recorded(CUE, 120)

    def share_right(memory, steps):
        world = learned(spec, episodes[:80], steps, replace(size, memory=memory))
        loaded = LearnedWorld.from_checkpoint(world.to_checkpoint()).model
        pairs = zip(regret.compare(loaded, episodes[80:], horizon=11), episodes[80:], strict=True)
        return np.mean([abs(one.predicted.rewards.sum() - real.rewards.sum()) < 0.5 for one, real in pairs])

    assert share_right(12, 600) > 0.85 and share_right(None, 200) < 0.7


def test_a_state_with_too_little_of_its_past_is_refused():
    spec, episodes = recorded(CUE, 120)
    model = learned(spec, episodes, 0, replace(DENSE, memory=12)).model
    timeline = Timeline(spec, episodes)
    model(timeline.states(timeline.firsts), timeline.actions[timeline.firsts])
    with pytest.raises(SpecError, match="needs 12 past steps"):
        model(timeline.states(timeline.firsts + 3), timeline.actions[timeline.firsts])


@pytest.mark.parametrize(("sensors", "count", "delay"), [(200, 12, 0), (30, 20, 0), (8, 12, 0), (8, 12, 5)])
def test_many_sensors_are_no_sign_of_hidden_state_and_a_delay_behind_them_is(sensors, count, delay):
    spec, episodes = captures("habit_worlds:Wide", count, kwargs={"sensors": sensors, "delay": delay})
    training, held_out = episodes[: -count // 5], episodes[-count // 5 :]
    found = hidden_state.search(learned(spec, training, 100, DENSE).model, training, held_out)
    assert (found.delay if found else 0) == delay
