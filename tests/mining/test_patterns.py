"""Patterns and diagnoses, from models of a plain world that meet the same world with a planted fault."""

import io
import re
from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from harness import SMALL, captures, learned, reference

from prowl.config.layers import Choices
from prowl.config.reading import read_overrides
from prowl.config.schema import MiningConfig
from prowl.mining.confirmed import column_names, failures, remaining_faults, scoring
from prowl.mining.patterns import likeness, slices, wording
from prowl.mining.patterns.finding import Analysis
from prowl.operations.episode_tables import encoded, table_of
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import record
from world_model.data.spaces import describe_actions
from world_model.scoring import regret

FIELD, ROAD = "faulty_worlds:Slope", "faulty_worlds:Road"
DENSE, TRAINED_ON = "dense", 100
X, Y, DIAL = range(3)


def model_of(name, size):
    return learned(*captures(name, TRAINED_ON), steps=250, size=size).model


@cache
def unseen(name, count=100, **kwargs):
    with reference(name, kwargs=kwargs) as opened:
        player, seeds = RandomPlayer(opened.spec), range(TRAINED_ON, TRAINED_ON + count)
        return [replace(record(opened, player, seed, 99, lambda: None), id=seed) for seed in seeds]


def explained(model, episodes, **settings):
    analysis = Analysis(model, episodes, MiningConfig(**settings))
    return analysis, [wording.document(analysis, pattern) for pattern in analysis.patterns()]


def ranges(pattern):
    return {condition["column"]: (condition["low"], condition["high"]) for condition in pattern["conditions"]}


def about(value):
    return pytest.approx(value, abs=0.06)


@pytest.fixture(scope="module", params=[DENSE, "entities"])
def field(request):
    """A narrower dense model has a true fault of its own: it underrates the strongest actions."""
    return model_of(FIELD, replace(SMALL, architecture=request.param, width=64 if request.param == DENSE else 32))


@pytest.fixture(scope="module")
def road():
    return model_of(ROAD, replace(SMALL, architecture=DENSE))


def test_a_band_of_wind_is_drift_in_the_right_range(field):
    episodes = unseen(FIELD, fault="wind")
    analysis, (pattern, *_) = explained(field, episodes)
    # A model that sees the previous step also errs just after a gust, when the walker is up to 0.1 outside the band.
    assert ranges(pattern) == {"observation.place[1]": (pytest.approx(0.27, abs=0.07), pytest.approx(0.73, abs=0.07))}
    size = re.match(r"The model gets observation.place\[0\] too low by about ([\d.]+)", pattern["text"])[1]
    assert 0.15 < float(size) <= 0.35
    assert pattern["fault"] == "drift" and analysis.events["missed ending"] == analysis.events["invented ending"] == 0
    table = table_of(field.spec, list(zip(episodes, episodes, strict=True))).to_pandas().dropna()
    in_export = table["real.observation.place[1]"].between(*ranges(pattern)["observation.place[1]"]).mean()
    assert pattern["share_of_steps"] == pytest.approx(in_export) and pattern["share_of_error"] > 0.5


def test_a_toll_in_a_corner_is_a_missed_penalty(field):
    _, (pattern, *others) = explained(field, unseen(FIELD, fault="toll"))
    assert sum(other["cost"] for other in others) < 0.05 * pattern["cost"]  # The model has slight faults of its own.
    assert ranges(pattern) == {"observation.place[0]": (None, about(-0.5)), "observation.place[1]": (None, about(0))}
    assert "misses a penalty of about 4" in pattern["text"]


def test_a_crash_is_a_missed_ending_in_the_users_words(road):
    episodes = unseen(ROAD, 300, crashes=True)
    crashes = [episode.id for episode in episodes if episode.terminated.any()]
    analysis, (pattern,) = explained(road, episodes, labels={"action": ["SLOWER", "IDLE", "FASTER"]})
    assert ranges(pattern) == {"observation[2]": (None, about(0.3)), "action[0]": (2, 2)}
    assert pattern["text"].startswith("The model misses the ending when observation[1,0] <= 0.")
    assert "and the action is FASTER: " in pattern["text"] and "report crashed" in pattern["text"]
    assert set(pattern["episodes"]) <= set(crashes) and len(pattern["episodes"]) > 0.8 * len(crashes)
    assert analysis.events["missed ending"] == analysis.events["endings"] == len(crashes)
    assert analysis.events["invented ending"] == 0


def test_a_world_without_a_fault_has_no_pattern(field, road):
    assert explained(field, unseen(FIELD))[1] == explained(road, unseen(ROAD))[1] == []


def test_a_fault_of_a_single_episode_is_no_pattern(field):
    windy = max(unseen(FIELD, fault="wind"), key=lambda episode: np.ptp(episode.values[:, 0, 0]))
    assert explained(field, [*unseen(FIELD), windy])[1] == []


@pytest.mark.parametrize("rare", [False, True])
def test_errors_that_depend_on_nothing_give_no_slice(rare):
    for seed in range(20):
        random = np.random.default_rng(seed)
        errors = (random.random(2000) < 0.01) * 1.0 if rare else random.lognormal(0, 1.5, 2000)
        values = random.normal(size=(2000, 20)).astype(np.float32)
        assert slices.find(values, errors, np.arange(2000) // 20, np.ones(20)) is None


@pytest.mark.parametrize(
    ("override", "shown"),
    [
        ("mining.labels.observation=[[x, v], [gap, w]]", ["x", "v", "gap", "w"]),
        ("mining.labels.observation[1, 0]=gap", ["observation[0,0]", "observation[0,1]", "gap", "observation[1,1]"]),
        ("mining.labels.observation[2]=gap", ["observation[0,0]", "observation[0,1]", "gap", "observation[1,1]"]),
    ],
)
def test_labels_name_columns(road, override, shown):
    labels = Choices().updated(None, read_overrides([override])).resolve().mining.labels
    names = column_names.state_names(road.spec, road.spec.kinds[0].name, labels).values()
    assert [name.shown for name in names] == shown and column_names.unused_labels(road.spec, labels) == []
    assert [name.exported for name in names] == [f"observation[{index}]" for index in range(4)]


def test_the_parts_of_an_action_keep_their_keys(road):
    actions = spaces.Dict(gear=spaces.Discrete(2, start=1), steer=spaces.Box(-1, 1, (2,)))
    spec = replace(road.spec, kinds=(replace(road.spec.kinds[0], actions=describe_actions(actions, "agent")),))
    assert [(name.exported, name.shown, name.classes) for name in column_names.action_names(spec, "agent")] == [
        ("action[0]", "action.gear", ("1", "2")),
        ("action[1]", "action.steer[0]", ()),
        ("action[2]", "action.steer[1]", ()),
    ]


def test_labels_that_fit_nothing_are_named(field):
    labels = {"observation": {"place": ["x", "y"], "dial": ["a", "b"]}, "speed": "v", "action": ["east", "north"]}
    assert column_names.unused_labels(field.spec, labels) == ["observation.dial", "speed"]


def shoved(model, shove, fine, at=3):
    """An episode whose state jumps after step `at`, and which is fined then and again later."""
    episode = unseen(FIELD)[0]
    values, rewards = episode.values.copy(), episode.rewards.copy()
    values[at + 1 :, 0, 1] += shove
    rewards[[at, 8]] -= fine
    episode = replace(episode, values=values, rewards=rewards)
    return episode, regret.compare(model, [episode])[0]


def test_a_small_first_cause_is_named_before_its_large_effect(field):
    episode, comparison = shoved(field, shove=0.4, fine=50)
    failure = failures.diagnose(field.spec, episode, comparison, tolerance=0.3)
    assert (failure.diverged_at, failure.kind) == (4, "agent observation.place[1]")
    assert [fault.property for fault in failure.faults] == ["observation.place", "reward"]
    assert failure.faults[0].error < 0.2 * failure.faults[1].error


def test_a_missed_ending_is_named(road):
    crash = next(episode for episode in unseen(ROAD, 300, crashes=True) if episode.terminated.any())
    failure = failures.diagnose(road.spec, crash, regret.compare(road, [crash])[0], tolerance=0.5)
    assert (failure.kind, failure.ending, failure.diverged_at) == ("agent missed ending", "missed", len(crash))


@pytest.mark.parametrize(("shove", "outcome"), [(0.8, "remains"), (0.0, "gone")])
def test_a_fault_remains_until_it_is_gone_whatever_the_new_scales(field, shove, outcome):
    failure = failures.diagnose(field.spec, *shoved(field, shove=1.0, fine=0), tolerance=0.3)
    _, comparison = shoved(field, shove, fine=0)
    rescaled = replace(comparison, errors=comparison.errors / 100)
    assert remaining_faults.outcomes(asdict(failure), rescaled, 0.3)[0] == outcome


def test_each_fault_has_an_outcome_of_its_own(field):
    failure = failures.diagnose(field.spec, *shoved(field, shove=1.0, fine=5), tolerance=0.3)
    assert remaining_faults.outcomes(asdict(failure), shoved(field, shove=0, fine=5)[1], 0.3) == ["gone", "remains"]


@cache
def rough(how):
    """A model that has trained on a region that it can't learn, and some new episodes."""
    spec, episodes = captures(FIELD, TRAINED_ON, kwargs={"fault": how})
    return learned(spec, episodes, steps=250, size=replace(SMALL, architecture=DENSE, width=64)).model, unseen(
        FIELD, fault=how
    )


@pytest.mark.parametrize(("how", "seems"), [("gusts", "chance"), ("ripples", "rule")])
def test_a_region_that_cannot_be_predicted_is_reported_as_chance_or_as_a_rule(how, seems):
    _, patterns = explained(*rough(how))
    pattern = next(found for found in patterns if found["fault"] == "unpredictable outcome")
    assert ranges(pattern) == {"observation.place[1]": (pytest.approx(0.3, abs=0.12), None)}
    assert pattern["seems"] == seems and re.search(f"seems to be (a )?{seems}", pattern["text"])


def test_errors_are_not_called_chance_where_no_two_steps_are_similar():
    values = np.random.default_rng(0).normal(size=(300, 14))
    assert likeness.cause_of(np.sin(5 * values.sum(1)), values) == "unclear"


def test_exported_predictions_are_the_models_own_and_what_was_forgiven_is_marked():
    model, episodes = rough("gusts")
    sides = scoring.as_exported(episodes, scoring.compare(model, episodes, MiningConfig()))
    table = pd.read_parquet(io.BytesIO(encoded(model.spec, sides, "parquet")))
    own = np.concatenate([comparison.predicted.values[:, 0] for comparison in regret.compare(model, episodes)])
    np.testing.assert_array_equal(table.filter(like="predicted.observation"), own)
    assert not (table["predicted.reward"] == table["real.reward"]).any()
    in_gusts = (table["real.observation.place[1]"].shift() > 0.4) & (table.step > 0)
    assert table.forgiven.str.contains("reward")[in_gusts.shift(-1, fill_value=False)].mean() > 0.5
    marked = table.forgiven.str.contains("observation.place[0]", regex=False)
    assert marked[in_gusts].mean() > 0.8 and not marked[table.step == 0].any()


def test_one_huge_reward_hides_no_other_error():
    spec, episodes = captures(FIELD, TRAINED_ON)
    episodes[0].rewards[3] = -1e5
    model = learned(spec, episodes, steps=100, size=replace(SMALL, architecture=DENSE, width=64)).model
    tolled = unseen(FIELD, fault="toll")
    analysis, (pattern, *_) = explained(model, tolled, forgive_chance=False)
    size = float(pattern["text"].partition("misses a penalty of about ")[2].split()[0])
    assert size == pytest.approx(4, abs=0.2) and "invented none" not in wording.events_line(analysis)
    assert explained(model, tolled)[0].events == analysis.events  # Nor does chance hide them.


def test_an_angle_that_wraps_is_not_wrong_by_a_whole_turn():
    spec, (episode,) = captures(FIELD, 1)
    model = learned(spec, [episode], steps=0).model
    numbers = model.numbers
    numbers.wraps, numbers.wrapping_C[X], numbers.period_C[X], numbers.start_C[X] = True, True, 6.0, -3.0
    values = episode.values.copy()
    values[-1, 0, X] += 6
    plain, turned = regret.compare(model, [episode, replace(episode, values=values)])
    np.testing.assert_allclose(turned.gaps, plain.gaps, atol=1e-5)
    assert turned.regret == pytest.approx(plain.regret, abs=1e-4)


def test_patterns_are_ranked_by_what_they_cost_and_not_by_their_error(field):
    def disturbed(episode):
        values, rewards = episode.values.copy(), episode.rewards.copy()
        values[1:, 0, DIAL] += 0.9 * (values[:-1, 0, Y] > 0)  # Nothing depends on the dial.
        rewards[:, 0] -= 4 * ((values[:-1, 0, X] < -0.5) & (values[:-1, 0, Y] < 0))
        return replace(episode, values=values, rewards=rewards)

    _, (toll, dial, *_) = explained(field, [disturbed(episode) for episode in unseen(FIELD)])
    assert (toll["fault"], dial["fault"]) == ("missed reward", "drift") and "dial" in dial["text"]
    assert toll["cost"] == pytest.approx(4 * 10 * toll["share_of_steps"], rel=0.25)
    assert toll["cost"] > dial["cost"] and toll["share_of_error"] < dial["share_of_error"]


def test_an_error_that_is_everywhere_is_reported_without_a_region(field):
    analysis, (pattern, *_) = explained(field, unseen(FIELD, fault="gravity"))
    assert pattern["conditions"] == [] and "observation.place[1] too high" in pattern["text"]
    assert re.search(r"more than the tolerance in (9\d|100)% of steps", wording.events_line(analysis))
