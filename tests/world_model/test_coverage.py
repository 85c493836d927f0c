"""A learned world's uncertainty is high on steps that are unlike all that it was trained on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import learned
from untrained import DENSE, recorded

from world_model.data.timeline import Timeline
from world_model.envs.batch import WorldBatch
from world_model.envs.env import LearnedEnv
from world_model.simulation.checkpoint import LearnedWorld
from world_model.simulation.coverage import Coverage

PARTS = {
    "an edge": lambda values, torque: values[..., 2] > 1,
    "a gap": lambda values, torque: torque.abs() < 0.5,
    "an action in a region": lambda values, torque: (torque > 0) & (values[..., 1] > 0),
}


@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_was_never_recorded_is_novel(part):
    spec, episodes = recorded("Pendulum-v1", 40)
    training, tests = Timeline(spec, episodes[:30]), Timeline(spec, episodes[30:])
    values, actions = tests.values[tests.transitions], tests.actions[tests.transitions]
    unseen = PARTS[part](values, actions[..., 0])
    everywhere = Coverage(spec).fit(training)(values, actions)
    training.observed[1:] = ~PARTS[part](training.values, training.actions[..., 0])[:-1]
    novelty = Coverage(spec).fit(training)(values, actions)
    assert (novelty[unseen][:, None] > novelty[~unseen]).float().mean() > 0.9
    assert (everywhere[unseen][:, None] > everywhere[~unseen]).float().mean() < 0.7


def test_a_stored_world_reports_an_unseen_action_in_its_uncertainty_and_steps_as_before():
    spec, episodes = recorded("Pendulum-v1", 40)
    gentle = [replace(episode, actions=episode.actions / 2) for episode in episodes]
    world = LearnedWorld.from_checkpoint(learned(spec, gentle, steps=0, size=DENSE).to_checkpoint())
    (agent,) = spec.role_of

    def step(world, torque):
        (env := LearnedEnv(world)).reset(seed=0)
        observations, *_, infos = env.step({agent: np.array([torque], np.float32)})
        return observations[agent].tolist(), infos[agent]["uncertainty"]

    before = replace(world, coverage=None)
    assert step(world, 2)[0] == step(before, 2)[0]
    assert step(world, 2)[1] - step(before, 2)[1] > 5 > 3 > step(world, 0.5)[1] - step(before, 0.5)[1]
    (batch := WorldBatch(world, 2, uncertainty=True)).reset(seed=0)
    familiar, unseen = batch.step({agent: torch.tensor([[0.5], [2.0]])})[-1][agent]["uncertainty"]
    assert unseen > familiar + 3
