"""A reference with several variants of its simulator."""

import gymnasium
import numpy as np
import pytest
from harness import learned, reference
from untrained import DENSE
from varied_worlds import Boat

from prowl.errors import ConfigError, ReferenceFault
from prowl.worlds import in_memory
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import record
from world_model.data.spec import WorldSpec
from world_model.scoring import regret

WINDS = {"still": {}, "gale": {"wind": -1.0}}
WALKERS = {"kwargs": {"wind": 0.0}, "variants": WINDS, "adapter": "varied_worlds:WalkersAdapter"}


def test_a_seed_plays_its_variant_and_agents_see_what_that_simulator_shows():
    with reference("Pendulum-v1", variants={"heavy": {"g": 15}, "light": {"g": 5}}) as opened:
        assert WorldSpec.from_json(opened.spec.to_json()) == opened.spec
        for seed, gravity in ((4, 5), (7, 15)):
            plain, action = gymnasium.make("Pendulum-v1", g=gravity), np.ones(1, np.float32)
            assert np.array_equal(opened.reset(seed).observations["agent_0"], plain.reset(seed=seed)[0])
            frame, seen = opened.step({"agent_0": action}, lambda: None).frame, plain.step(action)[0]
            assert np.array_equal(frame.observations["agent_0"], seen)
            assert frame.values.tolist() == [[*seen, gravity]]
    with reference("Pendulum-v1") as opened:
        assert "variants" not in opened.spec.to_json()


def test_a_state_is_restored_in_its_own_variant_whatever_the_seed():
    with reference("varied_worlds:Walkers", **WALKERS) as opened:
        assert [column.name for column in opened.spec.columns] == ["at", "height", "variant.wind"]
        for seed in (0, 1):
            episode = record(opened, RandomPlayer(opened.spec), seed, 5, lambda: None)
            options = opened.reset_options(episode.values[3], episode.alive[3], episode.tiles)
            assert np.allclose(opened.reset(seed + 1, options).values, episode.values[3])
            assert opened.env.wind == episode.values[0, 0, -1] == seed - 1


def test_a_table_keeps_its_own_network_for_endings():
    with reference("varied_worlds:Lanes", variants={"a": {"speed": 1}, "b": {"speed": 2}}) as opened:
        episodes = [record(opened, RandomPlayer(opened.spec), seed, 5, lambda: None) for seed in range(4)]
    model = learned(opened.spec, episodes, 0, DENSE).model
    assert model.row_endings.shape == (5, 2) and len(regret.compare(model, episodes)) == 4


def test_a_number_that_a_variant_leaves_unset_is_noted():
    with reference("varied_worlds:Walkers", variants=WINDS) as opened:
        assert opened.spec.variant_inputs == ("variant=gale", "variant=still")
        assert "world.kwargs.wind" in opened.notes[0]


@pytest.mark.parametrize(
    ("name", "first", "other", "message"),
    [
        ("varied_worlds:Boat", {"reach": 9}, {"reach": 10}, r"observation space of 'agent_0' is Box\(-10"),
        ("arena", {"heroes": 1}, {"heroes": 2}, "its agents are"),
        ("Pendulum-v1", {"max_episode_steps": 50}, {"max_episode_steps": 60}, "time limit is 60.*max_steps=50"),
    ],
)
def test_variants_that_cannot_share_a_model_are_refused_by_name(name, first, other, message):
    pattern = f"The variant 'odd' can't share a model with 'first': .*{message}"
    with pytest.raises(ConfigError, match=pattern), reference(name, variants={"first": first, "odd": other}):
        pass


@pytest.mark.parametrize(("odd", "message"), [({"tide": 1}, "unexpected keyword"), ({"start": "x"}, "failed in reset")])
def test_a_failure_names_its_variant(odd, message):
    variants = {"first": {}, "odd": odd}
    with (
        pytest.raises(ReferenceFault, match=f"variant 'odd'.*{message}"),
        reference("varied_worlds:Boat", variants=variants),
    ):
        pass


def test_variants_do_not_share_the_engine_of_a_process():
    settings = {"kwargs": {"first_wins": True}, "variants": {"weak": {"gain": 1}, "strong": {"gain": 4}}}
    with reference("habit_worlds:SharedEngine", **settings) as opened:
        for seed, gain in enumerate((1, 4, 1)):
            place, label = record(opened, RandomPlayer(opened.spec), seed, 3, lambda: None).values[:, 0].T
            assert (label == gain).all() and np.allclose(np.diff(place), 0.25 * gain, atol=1e-5)


def test_variants_may_be_of_a_world_that_only_this_process_knows(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Local-v0", lambda current: Boat(current))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    variants = {"west": {"current": -1}, "east": {"current": 1}}
    with in_memory.offering({"callable:make": lambda current: Boat(current)}):
        for name in ("callable:make", spec.id):
            with reference(name, variants=variants) as opened:
                opened.reset(1)
                assert opened.env.env.unwrapped.current == 1
