"""Torch's `meta` device has no values, so code that runs on it can neither wait for one nor mix devices."""

from dataclasses import asdict, replace

import pytest
import torch
from harness import SMALL
from lessons import lesson
from lessons import ppo as algorithm
from untrained import DENSE, random_world, recorded

from agents.doubt import DoubtPrice
from agents.imagination import Imagination, Opponents, imagine_on
from agents.learners import value_gradients
from agents.settings import VALUE_GRADIENTS, AgentsConfig
from agents.team import Team, TeamSettings
from world_model.data.timeline import Timeline
from world_model.envs.steps import ReplayedServer
from world_model.networks.loss import MultiStepLoss
from world_model.scoring.ensemble import Ensemble
from world_model.simulation.checkpoint import pack
from world_model.simulation.server import WorldServer
from world_model.training.optimizer import Soap

META = torch.device("meta")


@pytest.mark.parametrize(
    ("name", "size"),
    [("arena", SMALL), ("mpe2.simple_tag_v4", SMALL), ("toy_worlds:Masked", SMALL), ("untrained:Rover", DENSE)],
)
def test_a_rollout_of_self_play_or_of_the_screens_waits_for_nothing(name, size):
    world = random_world(name, size)
    world.model.random_C.fill_(1)
    spec, starts, generator = world.model.spec, world.starts[:4], torch.Generator()
    networks = Team(spec, TeamSettings(8, 1.0)).networks
    screened = imagine_on(META, world.model, networks, starts, 2, generator, uncertainty=True)
    assert screened.steps[-1].learnable_BN.is_meta and world.model.change_scale.is_cpu

    imagination, networks = Imagination(world.model).to(META), [network.to(META) for network in networks]
    opponents = Opponents(networks, torch.ones(4, len(spec.participants), dtype=torch.bool, device=META))
    rollout = imagination.play(networks, starts.to(META), 2, generator, opponents=opponents)
    assert rollout.rewards_TBP.is_meta and len(rollout.to(META).steps) == 2


def test_the_step_that_a_gpu_would_replay_is_one_graph_and_the_same_step():
    """On the CPU, torch's CUDA graph backend traces the step and then runs it unrecorded."""
    world = random_world("toy_worlds:Dice", DENSE)
    server, start, actions = WorldServer(world.model), world.starts[:4], torch.zeros(4, 1, 1)
    noise = server.draw_noise(4, torch.Generator())
    (replayed, finite), (plain, _) = (
        stepper.step_with_noise(start, actions, noise, uncertainty=True) for stepper in (ReplayedServer(server), server)
    )
    assert finite
    torch.testing.assert_close(asdict(replayed), asdict(plain))


@pytest.mark.parametrize("name", ["Pendulum-v1", "control_worlds:Seesaw", "control_worlds:Traffic"])
def test_an_update_by_value_gradients_waits_for_nothing(name):
    world = random_world(name, DENSE)
    team, settings = Team(world.model.spec, TeamSettings(8, 1.0, VALUE_GRADIENTS)), AgentsConfig(seats=4, horizon=2)
    doubt = DoubtPrice(pack(Ensemble(world.model).state_dict()), 1.0)
    config = value_gradients.configure(team, lesson(world, settings, 8, doubt=doubt))
    module = config.rl_module_spec.build()[value_gradients.TEAM].to(META)
    module.enter(config.env_config["lesson"])
    losses = module._forward_train({value_gradients.START: torch.zeros(4, dtype=torch.long, device=META)})
    sum(loss for key, loss in losses.items() if key.endswith("loss")).backward()
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    assert all(weight.grad.is_meta for weight in weights)
    Soap(weights, 1e-3).step()
    module.critic.update_target(0.1)


@pytest.mark.parametrize(("name", "size"), [("arena", SMALL), ("mpe2.simple_tag_v4", SMALL), ("Pendulum-v1", DENSE)])
def test_a_gradient_step_of_the_model_waits_for_nothing(name, size):
    model, timeline = random_world(name, size).model.to(META), Timeline(*recorded(name, 2))
    MultiStepLoss(model)(timeline.windows(timeline.firsts, 2).to(META)).backward()
    Soap(model.parameters(), 1e-3).step()
    assert model.output.weight.grad.is_meta


def test_a_learner_in_the_runners_process_learns_the_same_from_tensors_as_from_arrays(ray_session):
    world = random_world("toy_worlds:Homing")
    team, settings = Team(world.model.spec, TeamSettings(8, 1.0)), AgentsConfig(seats=16, horizon=4, minibatch_size=32)

    def weights_after(keeps_tensors):
        with algorithm(team, world, replace(settings, width=8), 100) as ppo:
            ppo.env_runner.keeps_tensors = keeps_tensors
            ppo.train()
            assert {torch.is_tensor(part) for part in ppo.samples[0].columns["kind_0"].values()} == {keeps_tensors}
            return ppo.trained(team).to_checkpoint().files["weights"]

    assert weights_after(True) == weights_after(False) != team.to_checkpoint().files["weights"]
