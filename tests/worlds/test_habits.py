"""Simulators are taken as people write them."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import captures, learned, prowl, reference, runtime

from agents.learners.distributions import Mixed
from agents.team import Team, TeamSettings
from prowl.cli.checking import check as check_command
from prowl.config.layers import Choices
from prowl.errors import ReferenceFault
from prowl.operations import checking, forecast
from prowl.stages import base, sequence
from prowl.workspace import cycles
from prowl.worlds.loading.portable import registries
from prowl.worlds.playing.players import RandomPlayer, TeamPlayer
from prowl.worlds.playing.recording import record
from prowl.worlds.reference import describing
from world_model.envs.env import LearnedEnv


def world(name):
    return f"habit_worlds:{name}"


def imagined_moves(name, **kwargs):
    """Returns the learned world's starts, and how far it moves the bead from each when it is pushed right."""
    env, starts, moves = LearnedEnv(learned(*captures(world(name), 12, kwargs=kwargs), steps=0)), [], []
    for seed in range(12):
        starts.append(env.reset(seed=seed)[0]["agent_0"][0])
        assert env.state()[0, 0] == pytest.approx(starts[-1], abs=1e-6)
        moves.append(env.step({"agent_0": 2})[0]["agent_0"][0] - starts[-1])
    return np.array(starts), np.array(moves)


def test_false_bounds_clamp_no_prediction_and_give_one_warning(caplog):
    starts, moves = imagined_moves("Overreaching")
    assert np.abs(starts).max() > 2
    np.testing.assert_allclose(moves, 0.25, atol=0.01)
    assert caplog.text.count("leaves the bounds") == 1


def test_a_bound_that_only_later_play_breaks_is_dropped_then():
    spec, episodes = captures(world("Overreaching"), 12)
    believed = replace(spec, unbounded_columns=(), unbounded_roles=())
    inside = [replace(episode, values=episode.values.clip(-1, 1)) for episode in episodes]
    assert describing.follow(believed, inside) == believed
    assert describing.follow(believed, episodes) == spec and spec.same_layout(believed)


@pytest.mark.parametrize("name", ["arena", "mpe2.simple_tag_v4", "CartPole-v1", "Pendulum-v1"])
def test_an_ordinary_world_keeps_its_bounds_and_has_no_origin(name, caplog):
    spec, _ = captures(name, 1, max_steps=30)
    assert not (spec.unbounded_columns or spec.unbounded_roles or spec.rejoins or caplog.text)
    assert not any(column.origin for column in spec.columns)


@pytest.mark.parametrize(("east", "unit"), [(4_200_000.0, 1.0), (52.5163, 1e-5), (-1.7e9, 1.0)])
def test_small_steps_on_a_large_map_survive_and_come_back_in_the_users_units(east, unit):
    starts, moves = imagined_moves("Mapped", east=east, unit=unit)
    np.testing.assert_allclose((starts - east) / unit, imagined_moves("Bead")[0], atol=0.01)
    np.testing.assert_allclose(moves / unit, 0.25, atol=0.01)


def test_a_workspace_keeps_the_origin_that_it_began_with(tmp_path):
    settings = f"world.name={world('Mapped')}", "world.kwargs.drift=true"
    with runtime(tmp_path, *settings) as first:
        base.captures(first, 0)
    with runtime(tmp_path, *settings) as second:
        assert second.reference.spec.columns == first.reference.spec.columns
        assert second.reference.spec.columns[0].origin > 4e6


def test_a_spec_from_before_origins_and_mask_methods_is_adopted():
    for name, twin in (("Mapped", {"east": 0.0}), ("Masked", None)):
        with reference(world(name if twin else "Bead"), kwargs=twin or {}) as old, reference(world(name)) as opened:
            assert not old.spec.same_layout(opened.spec)
            opened.adopt(old.spec)
            assert old.spec.same_layout(opened.spec)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_huge_action_bounds_are_as_good_as_none(dtype):
    spec, episodes = captures(world("Unlimited"), 4, kwargs={"dtype": dtype})
    assert 0.5 < np.concatenate([episode.actions for episode in episodes]).std() < 2
    env = LearnedEnv(learned(spec, episodes, steps=0))
    actions = Team(spec, TeamSettings(8, 1.0)).act(env.reset(seed=0)[0])
    assert np.isfinite(env.step(actions)[0]["agent_0"]).all()


@pytest.mark.parametrize("name", ["Bead", "Optionless", "Masked", "Switched", "Geared", "Briefed"])
@pytest.mark.parametrize("repeat", [1, 3])
def test_random_and_untrained_players_give_legal_actions_of_the_spaces_own_types(name, repeat):
    with reference(world(name), action_repeat=repeat) as opened:
        (role,) = opened.spec.roles
        assert bool(role.mask) == (name in ("Masked", "Switched"))
        for player in (RandomPlayer(opened.spec), TeamPlayer(Team(opened.spec, TeamSettings(8, 1.0)), explore=True)):
            for episode in (record(opened, player, seed, 99, lambda: None) for seed in range(4)):
                assert len(np.unique(episode.actions, axis=0)) > 1
                if name == "Switched":
                    assert (episode.actions[:, 0, 2] == (episode.values[:-1, 0, 0] <= 0)).all()


def test_rllib_and_the_policy_agree_on_the_chance_of_a_mixed_action():
    (network,) = Team(captures(world("Geared"), 1)[0], TeamSettings(8, 1.0)).networks
    generator = torch.Generator().manual_seed(0)
    outputs = torch.randn(50, 5, generator=generator)
    drawn, distribution = network.draw(outputs, generator), Mixed.from_logits(outputs, choices=network.choices)
    torch.testing.assert_close(distribution.logp(drawn), network.log_probability(outputs, drawn))
    torch.testing.assert_close(distribution.kl(distribution), torch.zeros(50))


@pytest.mark.slow
def test_agents_learn_mixed_actions(tmp_path, ray_session):
    settings = "finetune.base_steps=400", "agents.base_steps=60000", "budget.real_steps=3000"
    with runtime(tmp_path, f"world.name={world('Geared')}", *settings) as opened:
        recorded = base.captures(opened, 0)["mean_return"]
        base.base_world_model(opened, 0)
        assert base.base_agents(opened, 0)["real_return"]["all"] > 0.4 * recorded


@pytest.mark.parametrize("once", [False, True])
def test_an_agent_that_ends_and_stays_listed_earns_no_more(once, caplog):
    spec, (episode,) = captures(world("Lingering"), 1, kwargs={"once": once})
    assert episode.rewards.sum(0).tolist() == [9, 3] and not spec.rejoins
    assert caplog.text.count("stays in `agents`") == 1


@pytest.mark.parametrize("away", [0, 2])
def test_an_rllib_agent_that_comes_back_keeps_its_later_rewards(away):
    spec, (episode,) = captures(world("respawning"), 1, kwargs={"away": away})
    assert episode.rewards.sum(0).tolist() == [10, 9 - away] and spec.rejoins


def test_tuples_are_several_agents_with_their_own_rewards_and_endings():
    spec, (episode,) = captures(world("Pair"), 1)
    assert list(spec.role_of) == ["agent_0", "agent_1"]
    assert episode.rewards.sum(0).tolist() == [15, 10]
    with reference(world("Pair"), tuples="parts") as opened:
        assert list(opened.spec.role_of) == ["agent_0"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Astronomical", r"observation of 'agent_0' is \S+e\+(19|20).*larger units"),
        ("TwoObjectives", "reward of 'agent_0' has 2 numbers"),
        ("Turns", "turn-based"),
        ("NamedObjectives", "reward of 'agent_0' has 2 numbers"),
        ("OldReset", "reset doesn't return an observation and an info. That is the old Gym API"),
        ("OldStep", "step returns four values.*old Gym API"),
        ("Fractional", "observation of 'agent_0' is declared as discrete, and isn't a whole number"),
        ("Outgrown", "outside its Box.*Widen its bounds"),
    ],
)
def test_what_cannot_be_taken_is_refused_by_its_cause(name, message):
    with pytest.raises(ReferenceFault, match=message):
        captures(world(name), 1)


def test_a_reset_that_takes_no_seed_is_seeded_through_its_generator():
    for seedless, plain in zip(*(captures(world(name), 2)[1] for name in ("Seedless", "Bead")), strict=True):
        np.testing.assert_array_equal(seedless.values, plain.values)


def test_a_failure_in_close_costs_only_a_warning(caplog):
    assert len(captures(world("Unclosable"), 1)[1][0]) == 15
    assert "failed in close: RuntimeError: there is no window" in caplog.text


def test_a_simulator_may_give_tensors():
    (tensors,), (arrays,) = (captures(world(name), 1)[1] for name in ("Tensors", "Bead"))
    np.testing.assert_allclose(tensors.rewards, arrays.rewards)
    np.testing.assert_array_equal(tensors.values, arrays.values)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("simple_spread_v4", r"Did you mean mpe2\.simple_spread_v4"),
        ("habit_worlds.Bead", "Did you mean habit_worlds:Bead"),
        ("habit_worlds.py:Bead", r"not as a file: habit_worlds\. "),
        ("classic/tictactoe-v3", "turn-based"),
    ],
)
def test_a_name_that_is_nearly_right_gets_the_one_that_works(name, message, monkeypatch):
    monkeypatch.setattr(registries, "PACKAGES", {})  # Importing them all takes seconds.
    with pytest.raises(ReferenceFault, match=message):
        captures(name, 1)


def checked(tmp_path, name):
    choices = Choices().updated("smoke", {"world": {"name": world(name)}})
    return checking.check(tmp_path, choices.resolve(), 200, lambda *_: None, choices)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Overreaching", "leaves the bounds"),
        ("Mapped", "stored from an origin"),
        ("Unlimited", "huge action bounds"),
        ("Masked", "masks come from action_masks"),
        ("Briefed", "left out, so the agents can't read it: orders"),
        ("Pair", "taken for 2 agents"),
        ("Lingering", "stays in `agents`"),
        ("Unreliable", "the solver diverged"),
        ("Chatty", "prints"),
        ("OtherwiseMasked", "has avail_actions, legal_moves, which can't be read as a mask"),
    ],
)
def test_check_reports_each_habit(name, words, tmp_path):
    assert sum(words in warning for warning in checked(tmp_path, name)["warnings"]) == 1


def test_check_forecasts_a_continuous_world_with_the_defaults_that_a_run_would_take(tmp_path):
    choices = Choices().updated(None, {"world": {"name": "Pendulum-v1"}})
    run = checking.check(tmp_path, choices.resolve(), 50, lambda *_: None, choices)["run"]
    with reference("Pendulum-v1") as opened:
        assert run["cycles"] == choices.for_world(opened.spec).resolve().cycles != choices.resolve().cycles
    assert run["seconds_by_work"]["agents"] > 0 and (run["real_steps"], run["test_steps"]) == (20_000, 20_000 / 5)


def test_native_prints_stay_out_of_the_document_that_check_gives(tmp_path, capfd):
    check_command([f"world.name={world('Chatty')}"], preset="smoke", workspace=tmp_path, steps=20, as_json=True)
    printed = capfd.readouterr()
    assert json.loads(printed.out)["world"] == world("Chatty")
    assert "converged\n" in printed.err and "buffered\n" in printed.err


def test_a_simulator_that_always_exits_stops_the_command_with_exit_2(tmp_path):
    settings = (
        f"world.name={world('Unreliable')}",
        "world.kwargs.how=exits",
        "world.kwargs.chance=1",
        "store.url=folder",
    )
    done = prowl(tmp_path / "workspace", "run", "--preset", "smoke", *settings, code=2)
    assert "failed in step: it called sys.exit(0)" in " ".join(done.stderr.split())


def test_check_finds_a_time_limit_that_is_longer_than_its_first_episode(tmp_path):
    choices = Choices().updated("smoke", {"world": {"name": world("Bead")}})
    report = checking.check(tmp_path, choices.resolve(), 50, lambda *_: None, choices)
    assert report["episode_steps"] == 15 and report["real_steps_taken"] <= 50


def test_the_forecast_goes_by_the_episodes_that_it_saw(tmp_path):
    report = checked(tmp_path, "Bead")
    assert (report["run"]["test_steps"], report["warnings"]) == (4 * 15, [])
    assert report["run"]["seconds_by_work"]["agents"] > 0
    _, falls = captures("CartPole-v1", 8)
    assert forecast.episode_steps(falls, falls, 1000) == max(map(len, falls))
    assert forecast.episode_steps(captures("Pendulum-v1", 2)[1], [], 200) == 200


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Masked", "respawning", "Unreliable", "Mapped", "Unlimited", "Switched"])
def test_a_world_with_a_habit_completes_a_cycle(name, tmp_path, ray_session):
    with runtime(tmp_path, f"world.name={world(name)}", "mining.lookahead=2") as opened:
        sequence.run_all(opened)
        assert cycles.completed(opened.workspace) == 1
        assert bool(opened.instances.failures.failures) == (name == "Unreliable")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["world.name=habit_worlds:Pair"], "taken for partners, because their rewards weren't seen to oppose. If some"),
        (["world.name=habit_worlds:Pair", "world.teams={a: [agent_0], b: [agent_1]}"], "against b (agent_1), as decl"),
        (["world.name=Pendulum-v1"], "Episodes: none ended within "),
    ],
)
def test_check_says_what_it_took_the_agents_for_and_when_no_episode_ended(settings, words, tmp_path, capsys):
    check_command(settings, preset="smoke", workspace=tmp_path, steps=20)
    assert words in " ".join(capsys.readouterr().out.split())
