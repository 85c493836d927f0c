"""Habits that would give a wrong world without any error. Each gives the right episodes, or is refused by name."""

import numpy as np
import pytest
from harness import captures, reference

from prowl.errors import ReferenceFault
from prowl.execution.probe import StoredActionsPlayer, divergence
from prowl.worlds.playing.recording import record
from world_model.data.masks import as_flags
from world_model.data.spaces import Space


def played(name, count=2, **settings):
    return captures(f"habit_worlds:{name}", count, **settings)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Normalised", "wrapped in Normalised"),
        ("normalised_reward", "wrapped in NormalizeReward"),
        ("CentredWithin", "drifts with every reset"),
    ],
)
def test_a_running_normaliser_is_refused_before_any_step(name, cause):
    with pytest.raises(ReferenceFault, match=f"{cause}.*Remove it, or freeze"), reference(f"habit_worlds:{name}"):
        pass


def test_a_frozen_normaliser_is_accepted():
    frozen, plain = played("Normalised", kwargs={"frozen": True})[1], played("Bead")[1]
    np.testing.assert_allclose(frozen[1].values, plain[1].values, atol=1e-5)


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
def test_the_last_state_of_a_world_that_resets_itself_is_the_true_one(key):
    for own, plain in zip(played("SelfResetting", kwargs={"key": key})[1], played("Bead")[1], strict=True):
        np.testing.assert_array_equal(own.values, plain.values)
        assert not own.unobserved


def test_an_adapter_does_not_read_the_next_episodes_first_state():
    (episode,) = played("SelfResetting", 1, adapter="habit_worlds:BeadAdapter")[1]
    assert episode.unobserved == ((15, 0),) and episode.values[15] == episode.values[14]
    assert episode.truncated[-1].all()


def test_pay_after_leaving_goes_to_the_agents_last_step_and_is_no_change_to_a_probe():
    spec, (episode,) = played("PaidLate", 1)
    assert episode.rewards[:, 1].tolist() == [1, 1, 11, *[0] * 9] and episode.rewards[:, 0].sum() == 21
    assert len(spec.teams) == 1
    with reference("habit_worlds:PaidLate") as opened:
        start = record(opened, StoredActionsPlayer(spec, episode), episode.seed, 10, lambda: None)
    assert divergence(spec, start, episode) is None


@pytest.mark.parametrize(
    ("name", "place", "indices"),
    [
        ("avail_actions", "info", False),
        ("legal_moves", "info", True),
        ("get_action_mask", "method", False),
        ("legal_actions", "method", True),
        ("valid_actions_mask", "property", False),
    ],
)
def test_a_mask_under_another_name_is_heeded(name, place, indices):
    spec, episodes = played("renamed_mask", kwargs={"name": name, "place": place, "indices": indices})
    assert spec.roles[0].mask
    for own, usual in zip(episodes, played("Masked")[1], strict=True):
        np.testing.assert_array_equal(own.values, usual.values)


@pytest.mark.parametrize(
    ("name", "value", "flags"),
    [
        ("legal_actions", [0, 1], [1, 1]),
        ("legal_actions", [1], [0, 1]),
        ("legal_actions", [False, True], [0, 1]),
        ("avail_actions", [0, 1], [0, 1]),
        ("action_mask", [0, 1], [0, 1]),
        ("legal_actions", [0, 2], None),
        ("legal_actions", 2, None),
    ],
)
def test_flags_and_indices_are_told_apart(name, value, flags):
    found = as_flags(name, value, Space("Discrete", dtype="int64", low=(0,), high=(1,)))
    assert (found if found is None else found.tolist()) == flags


def test_large_numbers_are_refused_if_float32_loses_their_steps():
    with pytest.raises(ReferenceFault, match=r"observation is so large.*loses \d+% of its small steps. Give it"):
        played("Scattered", 12)
    assert len(played("Scattered", 12, kwargs={"apart": 1e4 + 0.1})[1]) == 12
