"""The simulation model on a small arena, which it knows only from recorded play."""

import arena_steps
import numpy as np
import pytest
import torch
from harness import captures, learned, reference
from pettingzoo.test import parallel_api_test, parallel_seed_test

from benchmarks.learning import scenarios
from prowl.worlds.arena import pieces
from prowl.worlds.reference.reference import first_states
from world_model.data.episode import episodes_from_parquet, episodes_to_parquet
from world_model.data.timeline import Timeline
from world_model.envs.env import LearnedEnv
from world_model.networks.loss import MultiStepLoss
from world_model.scoring import regret
from world_model.settings import ModelSize
from world_model.simulation.checkpoint import load_model, pack
from world_model.simulation.server import WorldServer
from world_model.simulation.views import views_of

SIZE = ModelSize()
FEW = {"heroes": 3, "monsters": 5, "max_cycles": 40}


@pytest.fixture(scope="module")
def trained():
    spec, episodes = captures("arena", 70, kwargs=FEW)
    return learned(spec, episodes[:60], steps=900, size=SIZE), episodes[60:]


def test_it_learns_the_interactions_that_the_baseline_misses(trained):
    world, unseen = trained
    spec = world.model.spec
    ours = arena_steps.one_step_scores(
        spec, unseen, [each.predicted for each in regret.compare(world.model, unseen, 1)]
    )
    alone = arena_steps.one_step_scores(
        spec, unseen, [arena_steps.ignoring_interactions(spec, each, 1) for each in unseen]
    )
    assert (alone["blocked_by_body"], alone["hit_f1"]) == (0, 0)
    assert min(ours["movement"], ours["blocked_by_body"], ours["hit_f1"]) > 0.6


def test_bolts_appear_at_their_owner_and_vanish(trained):
    world, unseen = trained
    real = np.concatenate([each.alive[1:] for each in unseen])
    before = np.concatenate([each.alive[:-1] for each in unseen])
    predicted = [each.predicted for each in regret.compare(world.model, unseen, 1)]
    alive = np.concatenate([each.alive[1:] for each in predicted])
    gaps = np.concatenate([(guess.values - truth.values)[1:] for guess, truth in zip(predicted, unseen, strict=True)])
    assert alive[real & ~before].mean() > 0.95 and alive[before & ~real].mean() < 0.35
    assert (gaps[real & ~before & alive][:, world.model.spec.position_columns] == 0).mean() > 0.95


def test_an_entity_that_leaves_all_views_returns_with_its_properties(trained):
    model = trained[0].model
    spec, server, view = model.spec, WorldServer(model), views_of(model.spec)[0]
    with reference("arena", kwargs=FEW) as opened:
        board = scenarios.stage(scenarios.Scenario("hit", ("H....B",)), opened.env.roster, 12, trial=0)
        board.fighters["brute_0"].health = 2
        state = first_states(spec, [opened.reset(0, {"snapshot": board})])
    brute, down = spec.slots("brute")[0], spec.span("hero", "down")[0]
    sightings = []
    for action in (pieces.MOVE + 1, pieces.WAIT, pieces.WAIT, pieces.WAIT, pieces.MOVE + 3):
        actions = torch.zeros(1, len(spec.participants), 1).index_fill(1, torch.tensor(brute), action)
        state = server.step(state, actions).state
        state.values_BNF[..., down] = 0  # the rest stay fallen
        sightings.append(view.role.observations.unflatten(view(state)[0, 0].numpy())["foes"][0].tolist())
    assert sightings == [[0] * 8] * 4 + [[1, 5, 0, 1, 0, 0, 2, 0]]


def test_the_same_weights_run_a_hundred_participants(trained):
    spec, episodes = captures("arena", 1, kwargs={"heroes": 20, "monsters": 80, "max_cycles": 10})
    large = load_model(spec, SIZE, pack(trained[0].model.state_dict()))
    assert (
        arena_steps.one_step_scores(spec, episodes, [regret.compare(large, episodes, 1)[0].predicted])["movement"] > 0.9
    )


def test_the_learned_arena_is_a_pettingzoo_environment(trained):
    parallel_api_test(LearnedEnv(trained[0]), num_cycles=20)
    parallel_seed_test(lambda: LearnedEnv(trained[0]), num_cycles=3)


def test_maps_are_stored_with_their_episodes(trained):
    for before, after in zip(trained[1], episodes_from_parquet(episodes_to_parquet(trained[1])), strict=True):
        np.testing.assert_array_equal(before.tiles, after.tiles)


def test_the_loss_cannot_be_lowered_by_shifting_every_move_logit(trained):
    model = load_model(trained[0].model.spec, SIZE, pack(trained[0].model.state_dict()))
    timeline = Timeline(model.spec, trained[1])
    windows = timeline.windows(timeline.transitions[:50], 1)
    before = MultiStepLoss(model)(windows).item()
    model.moves.output.bias.data -= 100
    assert MultiStepLoss(model)(windows).item() == pytest.approx(before, abs=1e-3)
