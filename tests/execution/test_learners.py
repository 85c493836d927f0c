"""Two RLlib learners on CPU, which share their gradients over gloo."""

import numpy as np
import pytest
import torch
from harness import captures, learned
from lessons import lesson

from agents.learners.selfplay import session
from agents.settings import PPO, VALUE_GRADIENTS, AgentsConfig
from agents.team import Team, TeamSettings
from world_model.settings import ModelSize

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("learner", [PPO, VALUE_GRADIENTS])
def test_two_learners_end_with_equal_weights(learner, ray_session):
    size = ModelSize(width=16, layers=1, architecture="dense")
    world = learned(*captures("Pendulum-v1", 4), steps=0, size=size)
    team = Team(world.model.spec, TeamSettings(16, 1.0, learner))
    team.calibrate(world.starts)
    settings = AgentsConfig(seats=32, horizon=4, minibatch_size=32, learners=2)

    def state(learner):
        weights = {
            f"{module_id}.{name}": weight.numpy()
            for module_id, module in learner.module.items()
            for name, weight in module.unwrapped().state_dict().items()
        }
        return torch.distributed.get_backend(), torch.distributed.get_rank(), weights

    with session(team, lesson(world, settings, 10_000)) as opened:
        for _ in range(3):
            opened.iterate()
        first, second = opened._algorithm.on_learners(state)
        trained = opened.result().team
    assert {first[:2], second[:2]} == {("gloo", 0), ("gloo", 1)}
    np.testing.assert_equal(first[2], second[2])
    assert trained.to_checkpoint().files["weights"] != team.to_checkpoint().files["weights"]
