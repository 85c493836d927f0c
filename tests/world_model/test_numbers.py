"""Rewards of any scale, tiny units, angles and whole numbers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import captures, learned

from world_model.data.state import ALIVE
from world_model.data.timeline import Timeline
from world_model.networks.comparisons import comparable
from world_model.networks.numbers import with_numbers
from world_model.settings import ModelSize
from world_model.simulation.checkpoint import load_model, pack
from world_model.simulation.server import WorldServer

SIZES = [ModelSize(architecture=name, width=32, layers=1) for name in ("dense", "entities")]
either_family = pytest.mark.parametrize("size", SIZES, ids=lambda size: size.architecture)


def trained(name, size, episodes=30, steps=100, **changes):
    """Returns the real steps of a world, and a model of it."""
    spec, played = captures(f"number_worlds:{name}", episodes)
    timeline = Timeline(spec, played)
    real = timeline.windows(timeline.transitions, 1)
    return real, learned(replace(with_numbers(spec, real), **changes), played, steps, size).model


def one_step(*arguments, **options):
    real, model = trained(*arguments, **options)
    return real, WorldServer(model).step(real.start, real.actions_BTPA[:, 0])


def gaps(real, step):
    return (step.state.values_BNF - real.values_BTNF[:, 0])[:, 0].abs()


@either_family
def test_a_column_in_tiny_units_is_learned(size):
    assert gaps(*one_step("Nanorail", size))[:, 0].median() < 0.01e-9


@either_family
def test_an_angle_wraps_as_accurately_as_it_turns(size):
    real, step = one_step("Dial", size)
    wraps_B = real.values_BTNF[:, 0, 0, 0] < real.start.values_BNF[:, 0, 0]
    assert wraps_B.sum() > 30 and gaps(real, step)[wraps_B].median() < min(2, 3 * gaps(real, step)[~wraps_B].median())


@pytest.mark.parametrize("name", ["Rail", "Blackout", "Cells"])
def test_other_jumps_are_not_taken_for_an_angle(name):
    timeline = Timeline(*(found := captures(f"number_worlds:{name}", 40)))
    assert not with_numbers(found[0], timeline.windows(timeline.transitions, 1)).wrapping_columns


@either_family
def test_a_huge_penalty_at_an_ending_leaves_the_other_rewards_and_states_precise(size):
    real, model = trained("Blackout", size, episodes=60, steps=150)
    step = WorldServer(model).step(real.start, real.actions_BTPA[:, 0])
    goes_on_B = (real.status_BTN[:, 0, 0] == ALIVE) & (step.state.status_BN[:, 0] == ALIVE)
    assert (step.reward_BP - real.rewards_BTP[:, 0])[goes_on_B].abs().median() < 0.15
    assert gaps(real, step)[goes_on_B].median() < 0.02 and step.reward_BP.max() <= 0
    ended = WorldServer(load_model(replace(model.spec, final_step=1), size, pack(model.state_dict())))
    last = ended.step(real.start, real.actions_BTPA[:, 0])
    assert (last.reward_BP == -20_000).all() and (last.state.values_BNF - 99).abs().max() < 0.1


def test_a_rare_huge_reward_is_paid_at_its_expected_value_and_drowns_nothing():
    real, model = trained("Lottery", SIZES[0], episodes=150, steps=300)
    step = WorldServer(model).step(real.start, real.actions_BTPA[:, 0], torch.Generator())
    at_B, real_B, paid_B = real.start.values_BNF[:, 0, 0], real.rewards_BTP[:, 0, 0], step.reward_BP[:, 0]
    assert float(paid_B[at_B > 0].mean()) == pytest.approx(float(real_B[at_B > 0].mean()), rel=0.4)
    assert (paid_B - real_B)[at_B < -0.5].abs().median() < 0.15


@either_family
def test_whole_numbers_stay_whole_and_their_neighbours_are_told(size):
    real, step = one_step("Cells", size, steps=200, compared_columns=(0, 1))
    assert (gaps(real, step) == 0).all()
    assert (step.reward_BP - real.rewards_BTP[:, 0]).abs().mean() < 0.05


def test_only_a_few_small_whole_numbers_are_compared():
    steps = np.arange(100.0)
    values = torch.tensor(np.stack([steps % 5, steps % 7, steps % 2, steps / 3, steps * 100], 1))
    assert comparable(values, range(5)) == (0, 1)


def test_a_time_limit_that_is_reported_as_an_ending_comes_on_time_and_never_sooner():
    spec, played = captures("number_worlds:Timer", 20)
    world = learned(spec, played, 120, SIZES[0])
    server, state, generator, alive = WorldServer(world.model), world.resets, torch.Generator(), []
    for _ in range(40):
        state = server.step(state, torch.zeros(len(state), 1, 1), generator).state
        alive.append(float(state.alive_BN.float().mean()))
    assert alive[-2] == 1 and alive[-1] == 0
