import sys

import numpy as np
import pytest
import toy_worlds
from harness import captures, reference

from prowl.config.world import WorldConfig
from prowl.errors import ConfigError, ReferenceFault
from prowl.worlds.playing.players import RandomPlayer, fixed_player
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.reference import first_states, open_reference
from prowl.worlds.tag import TagAdapter
from world_model.errors import SpecError, UnsupportedSpace
from world_model.simulation.views import views_of


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("text", "has a Text"),
        ("sequence", "has a Sequence"),
        ("image", "too large"),
        ("huge", "too large"),
        ("dict_action", "has a Text"),
    ],
)
def test_an_unfit_space_is_refused_by_name_and_the_world_closed(fault, message, tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_TALLY", str(tmp_path / "tally"))
    with pytest.raises(UnsupportedSpace, match=f"'walker_0'.*{message}"):
        captures("toy_worlds:Faulty", 1, kwargs={"fault": fault})
    assert toy_worlds.Toy.open_instances == 0
    assert not (tmp_path / "tally").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", "failed in step: RuntimeError: the engine stalled"),
        ("nan_reward", "reward of 'walker_1'"),
        ("nan_state", "of 'walker_0' is NaN"),
    ],
)
def test_a_fault_of_the_reference_is_named(fault, message):
    with pytest.raises(ReferenceFault, match=message):
        captures("toy_worlds:Faulty", 1, kwargs={"fault": fault})
    assert toy_worlds.Toy.open_instances == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mpe2.simple_tag_v9", "Did you mean mpe2.simple_tag_v4"),
        ("Cartpole-v1", "Did you mean CartPole-v1"),
        ("nowhere:make", "no module 'nowhere'"),
        ("toy_worlds:Missing", "has no 'Missing'"),
        ("builtins:dict", "gave a dict"),
        ("json", "no parallel_env"),
    ],
)
def test_a_wrong_name_says_why(name, message):
    with pytest.raises(ReferenceFault, match=message):
        captures(name, 1)


def test_a_pettingzoo_id_works():
    spec, _ = captures("classic/rps-v2", 2)
    assert [entity.name for entity in spec.entities] == ["player_0", "player_1"]


def test_a_time_limit_is_a_truncation_that_keeps_the_last_observation():
    spec, (episode, *_) = captures("toy_worlds:Homing", 3)
    assert spec.max_steps == len(episode) == 12
    assert episode.truncated[-1].all() and episode.alive[-1].all() and not episode.terminated.any()
    np.testing.assert_allclose(-abs(episode.values[-1, :, 0]), episode.rewards[-1])


def test_an_endless_episode_is_cut_off():
    spec, (episode,) = captures("toy_worlds:Endless", 1, max_steps=500)
    assert (spec.max_steps, len(episode), spec.entities[0].name) == (500, 100, "agent_0")
    assert episode.truncated[-1].all() and not episode.terminated.any()


def test_leaving_and_joining_are_recorded():
    spec, (episode, _) = captures("toy_worlds:Shifts", 2)
    assert spec.clock == 12
    assert episode.alive.sum(0).tolist() == [13, 4, 7]
    assert np.argwhere(episode.terminated).tolist() == [[3, 1]]


@pytest.mark.parametrize(
    "kwargs", [{}, {"num_good": 2, "num_adversaries": 4, "num_obstacles": 3, "continuous_actions": True}]
)
def test_tags_views_equal_its_observations(kwargs):
    with reference("mpe2.simple_tag_v4", kwargs=kwargs) as opened:
        spec, player, frame = opened.spec, RandomPlayer(opened.spec), opened.reset(3)
        assert spec.position == "position"
        while frame.observations:
            state = first_states(spec, [frame])
            for view in views_of(spec):
                real = [frame.observations[spec.entities[slot].name] for slot in view.role.slots]
                np.testing.assert_allclose(view(state)[0], real, atol=1e-5)
            frame = opened.step(player.act(frame), lambda: None).frame


def test_an_adapter_whose_view_is_wrong_is_refused(monkeypatch):
    read = TagAdapter.read
    monkeypatch.setattr(TagAdapter, "read", lambda self, env: read(self, env) | {"landmark 0": {"position": [9, 9]}})
    with pytest.raises(ReferenceFault, match="view for 'adversary_0' differs"):
        captures("mpe2.simple_tag_v4", 1)


def test_teams_are_declared_or_follow_from_rewards():
    assert captures("toy_worlds:Homing", 2, teams={"left": ["walker_0"], "right": ["walker_1"]})[0].teams == {
        "left": (0,),
        "right": (1,),
    }
    assert captures("mpe2.simple_speaker_listener_v4", 2)[0].teams == {"all": (0, 1)}
    assert captures("mpe2.simple_tag_v4", 8, adapter="none")[0].teams == {"adversary": (0, 1, 2), "agent": (3,)}
    for teams, message in (
        ({"a": ["walker_0"]}, "leaves out"),
        ({"a": ["walker", "ghost"]}, "'ghost'"),
        ({"a": ["walker"], "b": ["walker_1"]}, "both"),
    ):
        with pytest.raises(ConfigError, match=message):
            captures("toy_worlds:Homing", 1, teams=teams)


def test_a_users_agents_module_and_ours_stay_apart(tmp_path):
    (tmp_path / "agents.py").write_text("NAME = 'Pendulum-v1'\n")
    (tmp_path / "my_sim.py").write_text("import agents, gymnasium\ndef make(): return gymnasium.make(agents.NAME)\n")
    ours = sys.modules["agents"]
    with open_reference(WorldConfig(name="my_sim:make"), tmp_path) as opened:
        assert opened.spec.max_steps == 200
    assert sys.modules["agents"] is ours
    assert str(tmp_path) not in sys.path


def test_a_common_time_of_death_is_not_a_time_limit():
    assert captures("toy_worlds:Starving", 10)[0].max_steps == 1000


def test_a_simulator_may_import_its_neighbours_late_and_script_its_players(tmp_path):
    (tmp_path / "late_helper.py").write_text("PUSH = 1\n")
    (tmp_path / "late_sim.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Sim(CartPoleEnv):\n"
        "    def scripted_players(self, seed): return lambda: {'agent_0': __import__('late_helper').PUSH}\n"
    )
    with open_reference(WorldConfig(name="late_sim:Sim"), tmp_path) as opened:
        assert (record(opened, fixed_player(opened)[1], 0, 5, lambda: None).actions == 1).all()


def test_a_world_too_large_in_total_is_refused():
    with pytest.raises(SpecError, match="too large to model"):
        captures("mpe2.simple_spread_v4", 1, kwargs={"N": 60})
