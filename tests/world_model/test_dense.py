from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import captures, learned, reference

from world_model import families
from world_model.data.timeline import Timeline
from world_model.networks.calibration import calibrate
from world_model.scoring import regret
from world_model.settings import ModelSize
from world_model.simulation.checkpoint import LearnedWorld
from world_model.simulation.server import WorldServer

DENSE = ModelSize(architecture="dense", width=32, layers=1)


@pytest.fixture(scope="module")
def pendulum():
    spec, episodes = captures("Pendulum-v1", 8)
    return learned(spec, episodes, 100, DENSE), episodes


def next_step(model, windows):
    return WorldServer(model).step(windows.start, windows.actions_BTPA[:, 0])


@pytest.mark.parametrize(
    ("name", "dense"),
    [("Pendulum-v1", True), ("CartPole-v1", True), ("mpe2.simple_spread_v4", False), ("mpe2.simple_tag_v4", False)],
)
def test_the_spaces_choose_the_model(name, dense):
    with reference(name) as opened:
        assert (families.suiting(opened.spec) is families.DENSE) is dense


def test_training_cuts_the_error_and_survives_a_checkpoint(pendulum):
    world, episodes = pendulum
    untrained = learned(world.model.spec, episodes, 0, DENSE).model
    loaded = LearnedWorld.from_checkpoint(world.to_checkpoint()).model
    before, after, again = (
        regret.mean_error(regret.compare(model, episodes)) for model in (untrained, world.model, loaded)
    )
    assert after == again < before / 4


def test_scales_follow_new_data_and_predicted_states_stay_the_same(pendulum):
    world, episodes = pendulum
    model, timeline = LearnedWorld.from_checkpoint(world.to_checkpoint()).model, Timeline(world.model.spec, episodes)
    windows = timeline.windows(timeline.transitions, 1)
    before = next_step(model, windows)

    wider = [replace(episode, values=3 * episode.values + 1, rewards=2 * episode.rewards) for episode in episodes]
    both = Timeline(model.spec, episodes + wider)
    calibrate(model, both)
    after = next_step(model, windows)
    assert (model.encoder.std > 2 * world.model.encoder.std).all()
    assert model.rewards.deviation > 1.5 * world.model.rewards.deviation
    torch.testing.assert_close(after.state.values_BNF, before.state.values_BNF, atol=1e-3, rtol=0)


def test_imagination_stays_near_the_range_that_was_seen(pendulum):
    world, episodes = pendulum
    model, timeline = LearnedWorld.from_checkpoint(world.to_checkpoint()).model, Timeline(world.model.spec, episodes)
    model.output.bias.data += 1e4
    step = next_step(model, timeline.windows(timeline.transitions, 1))
    rewards = np.concatenate([episode.rewards for episode in episodes])
    assert step.reward_BP.max() == rewards.max()
    assert (step.state.values_BNF <= timeline.values.amax(0) + 1.01 * model.encoder.std).all()


@pytest.mark.parametrize("name", ["toy_worlds:Zoo", "toy_worlds:Masked", "toy_worlds:Shifts"])
def test_it_can_be_asked_for_in_a_world_of_mixed_kinds_masks_and_comings_and_goings(name):
    spec, episodes = captures(name, 20)
    before, after = (
        np.mean([compared.regret for compared in regret.compare(learned(spec, episodes, steps, DENSE).model, episodes)])
        for steps in (0, 60)
    )
    assert after < before


def test_a_table_gets_its_endings_from_its_rows_only_while_that_predicts_them_better():
    spec, episodes = captures("control_worlds:Traffic", 150)
    model, unseen = learned(spec, episodes[:60], 250, DENSE).model, Timeline(spec, episodes[60:])
    windows = unseen.windows(unseen.transitions, 1)
    assert model.row_advantage == 0
    model.weigh_heads(windows)
    assert model.row_advantage > 0
    model.row_endings.network[-1].bias.data += 10
    model.weigh_heads(windows)
    assert model.row_advantage < 0
