from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import SMALL, captures, learned
from pettingzoo.test import parallel_api_test, parallel_seed_test

from world_model.envs.env import LearnedEnv
from world_model.errors import NotFinite
from world_model.scoring import regret
from world_model.simulation.checkpoint import LearnedWorld, new_model
from world_model.simulation.server import WorldServer
from world_model.training.optimizer import Soap


def play(env, seed):
    observations, infos = env.reset(seed=seed)
    while env.agents:
        actions = {each: env.action_space(each).sample(infos[each].get("action_mask")) for each in env.agents}
        observations, _, terminated, truncated, infos = env.step(actions)
        yield observations, terminated, truncated, infos


def test_training_learns_what_the_linear_prior_cannot():
    spec, episodes = captures("toy_worlds:Homing", 140)

    def regret_after(steps):
        return np.mean(
            [each.regret for each in regret.compare(learned(spec, episodes[:120], steps).model, episodes[120:])]
        )

    assert regret_after(300) < regret_after(0) / 8


@pytest.mark.parametrize("name", ["Zoo", "Masked", "Shifts", "Echo", "Endless"])
def test_any_learned_world_is_a_pettingzoo_environment(name):
    world = learned(*captures(f"toy_worlds:{name}", 10, max_steps=30), steps=8)
    parallel_api_test(LearnedEnv(world), num_cycles=40)
    parallel_seed_test(lambda: LearnedEnv(world), num_cycles=40)
    env = LearnedEnv(world)
    for observations, *_ in play(env, seed=0):
        assert all(env.observation_space(agent).contains(seen) for agent, seen in observations.items())


def test_leaving_and_joining_are_predicted():
    env = LearnedEnv(learned(*captures("toy_worlds:Shifts", 40), steps=400))
    steps = list(play(env, seed=0))
    assert [index + 1 for index, (_, ended, *_) in enumerate(steps) if ended.get("leaver")] == [4]
    assert [index + 1 for index, (seen, *_) in enumerate(steps) if "joiner" in seen] == list(range(6, 13))
    assert steps[5][0]["joiner"] == pytest.approx([1], abs=0.3)
    assert steps[-1][1:3] == ({"stayer": False, "joiner": False}, {"stayer": True, "joiner": True})


def test_absent_agents_add_nothing_to_regret():
    spec, episodes = captures("toy_worlds:Shifts", 10)
    model, episode = learned(spec, episodes, steps=0).model, episodes[0]
    values = episode.values.copy()
    values[5:, 1] = 1000  # the leaver, once gone
    plain, garbled = regret.compare(model, [episode, replace(episode, values=values)])
    assert garbled.regret == pytest.approx(plain.regret)


def test_action_masks_are_predicted():
    env = LearnedEnv(learned(*captures("toy_worlds:Masked", 30), steps=150))
    for observations, _, _, infos in play(env, seed=1):
        assert observations["seen"]["action_mask"].tolist() == [
            int(each != observations["seen"]["observation"]) for each in range(3)
        ]
        assert infos["told"]["action_mask"].tolist() == [int(each != observations["told"]) for each in range(3)]


def test_random_outcomes_are_sampled_and_certain_ones_are_not():
    env = LearnedEnv(learned(*captures("toy_worlds:Dice", 300), steps=200))
    seen = [[step[0]["solo"] for step in play(env, seed)] for seed in range(30)]
    assert np.mean([[each["coin"] for each in episode] for episode in seen]) == pytest.approx(0.3, abs=0.1)
    assert np.std([[each["noise"] for each in episode] for episode in seen]) == pytest.approx(1, abs=0.25)
    assert [each["count"][0] for each in seen[0]] == pytest.approx(range(1, 13), abs=0.15)


def test_uncertainty_rises_on_unfamiliar_states():
    world = learned(*captures("toy_worlds:Homing", 60), steps=200)
    familiar = world.resets
    strange = replace(familiar, values_BNF=familiar.values_BNF * 0 - 4.9)
    actions, server = torch.ones(len(familiar), 2, 1), WorldServer(world.model)
    near, far = (server.step(each, actions, uncertainty=True).disagreement_BN.mean() for each in (familiar, strange))
    assert far > 3 * near


def test_weights_do_not_depend_on_the_number_of_entities():
    few = learned(*captures("mpe2.simple_tag_v4", 2), steps=0).model
    spec, episodes = captures("mpe2.simple_tag_v4", 1, kwargs={"num_adversaries": 9, "num_good": 3})
    many = new_model(spec, SMALL, seed=1)
    many.load_state_dict(few.state_dict())
    assert np.isfinite(regret.compare(many, episodes)[0].regret)


def test_a_checkpoint_predicts_the_same():
    spec, episodes = captures("toy_worlds:Zoo", 10)
    world = learned(spec, episodes, steps=8)
    reloaded = LearnedWorld.from_checkpoint(world.to_checkpoint())
    before, after = (regret.compare(each.model, episodes[:1])[0].predicted for each in (world, reloaded))
    np.testing.assert_array_equal(before.values, after.values)


def test_nan_is_refused_in_a_loss_and_in_a_prediction():
    spec, episodes = captures("toy_worlds:Homing", 5)
    with pytest.raises(NotFinite, match="loss"):
        learned(spec, [replace(each, rewards=each.rewards * np.nan) for each in episodes], steps=5)
    world = learned(spec, episodes, steps=0)
    world.model.merge.bias.data[0] = np.nan
    with pytest.raises(NotFinite, match="predicted"):
        next(play(LearnedEnv(world), seed=0))


def test_soap_beats_adam_on_an_ill_conditioned_fit():
    def loss_after(make):
        torch.manual_seed(0)
        mixing = torch.linalg.qr(torch.randn(16, 16)).Q * torch.logspace(0, -2, 16)[:, None]
        truth, layer = torch.randn(16, 8), torch.nn.Linear(16, 8)
        optimizer = make(layer.parameters(), lr=0.1)
        for step in range(400):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 400)
            optimizer.zero_grad()
            inputs = torch.randn(32, 16) @ mixing
            (loss := (layer(inputs) - inputs @ truth).abs().mean()).backward()
            optimizer.step()
        return loss.item()

    assert loss_after(Soap) < loss_after(torch.optim.Adam) / 5


@pytest.mark.parametrize("name", ["toy_worlds:Homing", "mpe2.simple_tag_v4"])
def test_zero_3_trains_every_weight_as_zero_1_does(name):
    spec, episodes = captures(name, 6)
    whole, sharded = (learned(spec, episodes, 8, zero_stage=stage).model for stage in (1, 3))
    torch.testing.assert_close(sharded.state_dict(), whole.state_dict(), atol=2e-3, rtol=0)


def test_the_compiled_loss_is_one_graph_for_each_horizon_and_trains_alike():
    """Building kernels takes minutes, so the traced graph is run as it is."""
    graphs, (spec, episodes) = [], captures("toy_worlds:Homing", 10)
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: (graphs.append(graph), graph.forward)[1]):
        compiled, eager = (learned(spec, episodes, 4, horizon=2, compile=each).model for each in (True, False))
    assert len(graphs) == 2
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())
