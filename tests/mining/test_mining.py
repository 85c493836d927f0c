from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import captures, learned, reference

from agents.team import Team, TeamSettings
from prowl.config.schema import BufferConfig, Config
from prowl.mining.buffer.pat import Entry, PatBuffer
from prowl.mining.confirmed import exploits
from prowl.mining.confirmed.failures import diagnose
from prowl.mining.replay import ReplayPlayer
from prowl.mining.search import adversary_share
from prowl.mining.search.steering import SteeringPlayer
from prowl.promotion.verdicts import paired
from prowl.training.finetuning import mixture
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import record
from world_model.data.timeline import Timeline
from world_model.scoring import regret


@pytest.fixture(scope="module")
def homing():
    spec, episodes = captures("toy_worlds:Homing", 60)
    return learned(spec, episodes, steps=300).model, [replace(each, id=index) for index, each in enumerate(episodes)]


def buffer(*regrets, **settings):
    return PatBuffer(BufferConfig(**settings)).admit(
        Entry(index, 1, each, 0.0, each, 0) for index, each in enumerate(regrets)
    )


def test_the_score_adds_regret_motion_and_change():
    entries = (Entry(0, 1, regret=1.0, motion=5.0, previous_regret=1.5, last_drawn=0), Entry(1, 1, 3.0, 1.0, 3.0, 0))
    assert PatBuffer(BufferConfig(motion_weight=0.2), entries).scores() == pytest.approx([-1 + 0.2 - 0.5, 1 - 0.2])


def test_a_solved_failure_sinks_and_is_evicted():
    full = buffer(0.9, 0.1, 0.5, 0.4, capacity=3)
    assert [each.episode for each in full.entries] == [0, 2, 3]
    rescored = full.rescore({0: (0.01, 0.0), 2: (0.5, 0.0), 3: (0.4, 0.0)})
    assert rescored.chances(2).argmin() == 0
    assert [each.episode for each in rescored.admit([Entry(9, 2, 0.2, 0.0, 0.2, 1)]).entries] == [2, 3, 9]


@pytest.mark.parametrize(("variety", "kept"), [(0.5, True), (0, False)])
def test_a_crowd_of_one_kind_does_not_evict_a_rare_kind(variety, kept):
    crowd = [Entry(index, 1, each, 0.0, each, 0, "bump") for index, each in enumerate(np.linspace(0.2, 1, 200))]
    held = PatBuffer(BufferConfig(capacity=50, variety=variety)).admit(
        [*crowd, Entry(999, 1, 0.4, 0.0, 0.4, 0, "rare")]
    )
    assert any(each.kind == "rare" for each in held.entries) == kept


@pytest.mark.parametrize(
    ("kl", "own_regret", "thrashing"), [(0.1, 0, False), (None, 0, False), (2, 2, False), (2, 0, True)]
)
def test_an_adversary_thrashes_when_it_strays_far_for_nothing(homing, kl, own_regret, thrashing):
    screened, own = regret.compare(homing[0], homing[1][:2])
    own = replace(own, predicted=replace(own.predicted, source="adversary"), step_error=np.full(12, own_regret))
    found = adversary_share.report(0.5, kl, Config().adversary.max_kl, [screened, own], failed={1})
    assert (found["thrashing"], found["yield"], found["screens_yield"]) == (thrashing, pytest.approx(1000 / 12), 0)


def test_a_missed_ending_counts_what_the_agents_would_go_on_to_earn(homing):
    model, episodes = homing
    team, lived = Team(model.spec, TeamSettings(8, 1.0)), episodes[0]
    steps = {name: getattr(lived, name)[:2].copy() for name in ("actions", "rewards", "terminated", "truncated")}
    died = replace(lived, values=lived.values[:3], alive=lived.alive[:3].copy(), **steps)
    died.terminated[-1], died.alive[-1] = True, False
    pairs = list(zip((lived, died), regret.compare(model, [lived, died]), strict=True))
    right, wrong = exploits.overpayments(model, team, pairs, episodes, limit=12, seed=0)
    assert abs(right) < 0.2 and wrong < -0.4  # living costs, in this world


def test_an_undrawn_failure_grows_likelier():
    drawn, after = buffer(*np.linspace(1, 2, 40)).draw(cycle=5, seed=0)
    passed_over = next(index for index in range(40) if index not in drawn)
    assert after.chances(6)[passed_over] > buffer(*np.linspace(1, 2, 40)).chances(6)[passed_over]
    assert PatBuffer.from_json(after.settings, after.to_json()) == after
    assert buffer().draw(1, 0)[0] == {}


def test_a_failure_names_its_first_wrong_step_entity_and_property(homing):
    model, episodes = homing
    values = episodes[0].values.copy()
    values[4:, 1] -= 2
    shoved = replace(episodes[0], values=values)
    ordinary, wrong = regret.compare(model, [episodes[0], shoved])
    failure = diagnose(model.spec, shoved, wrong, tolerance=0.5)
    assert wrong.regret > 10 * ordinary.regret
    assert (failure.diverged_at, [(each.entity, each.property) for each in failure.faults]) == (
        4,
        [("walker_1", "observation")],
    )


def test_a_replay_follows_its_script_until_the_reference_departs(homing):
    model, (episode, *_) = homing
    imagined = episode.values.copy()
    imagined[7:] += 3
    with reference("toy_worlds:Homing") as opened:
        player = ReplayPlayer(
            model, episode.actions, imagined, episode.alive.astype(int), 0.1, RandomPlayer(model.spec)
        )
        replayed = record(opened, player, episode.seed, 99, lambda: None)
        assert (player.replayed, len(replayed)) == (7, 12)
        np.testing.assert_array_equal(replayed.values[:8], episode.values[:8])
        record(opened, player, episode.seed + 1, 99, lambda: None)
        assert player.replayed == 0


def test_failures_get_their_share_of_fine_tuning_but_a_lone_one_does_not(homing):
    model, episodes = homing
    timeline = Timeline(model.spec, episodes)

    def share_of(ids):
        chances = mixture(model, timeline, episodes, dict.fromkeys(ids, 1), share=0.5)
        return float(chances[torch.isin(timeline.episode[timeline.transitions], torch.tensor(ids))].sum())

    assert share_of(range(12)) == pytest.approx(0.5 + 0.5 * 12 / 60)
    assert 1 / 60 < share_of([3]) < 0.15


def test_new_steps_are_favoured_by_their_error_up_to_a_limit(homing):
    model, episodes = homing
    values = episodes[5].values.copy()
    values[-1] += 2
    episodes = [*episodes[:5], replace(episodes[5], values=values), *episodes[6:]]
    timeline = Timeline(model.spec, episodes)
    chances = mixture(model, timeline, episodes, {}, 0.5, new=range(60))
    assert chances.argmax() == 6 * 12 - 1 and chances.max() < 0.2
    assert mixture(model, timeline, episodes, {}, 0.5, new={4, 6})[6 * 12 - 1] < 1 / (60 * 12)


@pytest.mark.parametrize("direction", [-1, 1])
def test_steering_takes_a_real_episode_where_the_promise_is(homing, direction):
    def promise(rollout):
        return direction * sum(step.state.values_BNF.sum((1, 2)) for step in rollout.steps)

    model, _ = homing
    player = SteeringPlayer(model, Team(model.spec, TeamSettings(8, 1.0)), futures=64, promise=promise)
    with reference("toy_worlds:Homing") as opened:
        first, again = (record(opened, player, 0, 99, lambda: None) for _ in range(2))
    assert (direction * first.values[-1] > 0.7).all()
    np.testing.assert_array_equal(first.actions, again.actions)


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([1, 1.2, 0.9], "passed"),
        ([-1, -1.2, -0.9], "failed"),
        ([3, -2, 0.5], "inconclusive"),
        ([9, 9], "inconclusive"),
        ([0, 0, 0], "inconclusive"),
        ([], "inconclusive"),
    ],
)
def test_a_verdict_needs_evidence(gains, verdict):
    assert paired("rule", gains, confidence=0.9, min_pairs=3).verdict == verdict
