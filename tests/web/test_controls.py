import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium import spaces
from harness import prowl, reference

from prowl.web.play.controls import pad_for
from prowl.web.play.game import Game
from prowl.web.play.game_models import load_models
from prowl.web.play.options import PlayOptions
from prowl.web.play.room import Room
from prowl.workspace import open_workspace
from prowl.worlds.adapter import Control
from prowl.worlds.playing import instructions
from prowl.worlds.playing.action_names import named_controls
from world_model.data.spaces import describe_actions
from world_model.data.state import TERMINATED


def test_undeclared_actions_get_a_key_for_each_choice_or_end():
    switches = pad_for(describe_actions(spaces.MultiDiscrete([2, 3]), "solo"), [])
    assert [each.keys for each in switches.buttons] == [("Digit1",), ("Digit2",), ("Digit3",)]
    assert [switches.action(held).tolist() for held in ([], [0, 2], [2, 1])] == [[0, 0], [1, 2], [0, 1]]
    stick = pad_for(describe_actions(spaces.Box(np.float32([2, -np.inf]), np.float32([6, np.inf])), "solo"), [])
    assert [stick.action(held).tolist() for held in ([], [1, 2])] == [[2, 0], [6, -1]]


def test_a_fighter_is_offered_only_what_it_can_do():
    with reference("arena") as opened:
        labels = {name: {each.label for each in opened.controls(name)} for name in ("hero_0", "brute_0", "shaman_0")}
    assert labels["hero_0"] - labels["shaman_0"] == {"Swing"}
    assert "Shoot up" in labels["hero_0"] - labels["brute_0"]


@pytest.mark.parametrize("python", [None, sys.executable], ids=["here", "isolated"])
def test_the_highway_says_how_fast_to_play_it_what_pays_and_which_car_is_yours(python):
    pytest.importorskip("highway_env")
    with reference("highway-fast-v0", python=python) as opened:
        assert instructions.steps_per_second(opened) == 2
        assert "rewarded for reaching a high speed" in instructions.documented_goal(opened)
        assert "green" in instructions.own_mark(opened)
        assert Control("Faster", ("ArrowUp",), 3) in named_controls(opened, "agent_0")


def test_a_world_is_played_at_its_own_rate_unless_that_is_too_fast_to_follow(lit, monkeypatch):
    with open_workspace(lit) as opened:
        for fps, rate in ((None, 10), (4, 4), (0.1, 1), (50, 10), ("fast", 10)):
            monkeypatch.setattr("lit_world.Lanterns.metadata", {"render_fps": fps}, raising=False)
            with closing(Room(lambda: opened, PlayOptions(diagram=True))) as room:
                assert room.lobby()["rate"] == rate
    with reference("Pendulum-v1", action_repeat=5) as pendulum:
        assert instructions.steps_per_second(pendulum) == 6
        assert "r = -(theta^2 + 0.1 * theta_dt^2" in instructions.documented_goal(pendulum)
        assert not instructions.own_mark(pendulum)


def test_a_round_that_the_world_ends_is_not_said_to_have_run_out_of_time(lit):
    with open_workspace(lit) as opened:
        models = load_models(opened, PlayOptions(diagram=True))
    game = Game(models, 1, 1, torch.Generator())
    assert game.ending is None
    models.world.model.outcome.bias.data[TERMINATED] += 100
    game.tick({})
    assert game.ending == "terminated"


@pytest.mark.parametrize(
    ("arguments", "cause"), [((), "--train"), (("--rate", "nan"), "--rate"), (("cycles=2",), "add --train")]
)
def test_play_names_a_mistake(tmp_path, arguments, cause):
    assert cause in prowl(tmp_path / "w", "play", *arguments, code=2).stderr
