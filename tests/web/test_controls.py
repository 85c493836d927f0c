import numpy as np
import pytest
from gymnasium import spaces
from harness import prowl, reference

from prowl.web.play.controls import pad_for
from world_model.data.spaces import describe_actions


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


@pytest.mark.parametrize(
    ("arguments", "cause"), [((), "--train"), (("--rate", "nan"), "--rate"), (("cycles=2",), "add --train")]
)
def test_play_names_a_mistake(tmp_path, arguments, cause):
    assert cause in prowl(tmp_path / "w", "play", *arguments, code=2).stderr
