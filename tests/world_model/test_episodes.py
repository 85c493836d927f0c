import numpy as np
import pytest
import torch
from harness import captures

from world_model import formats
from world_model.data.episode import episodes_from_parquet, episodes_to_parquet
from world_model.data.timeline import Timeline
from world_model.errors import FormatError


@pytest.mark.parametrize("name", ["toy_worlds:Zoo", "toy_worlds:Shifts", "toy_worlds:Echo"])
def test_parquet_is_lossless(name):
    _, episodes = captures(name, 3)
    for before, after in zip(episodes, episodes_from_parquet(episodes_to_parquet(episodes)), strict=True):
        for field, value in vars(before).items():
            np.testing.assert_array_equal(getattr(after, field), value, strict=True)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(formats.READABLE, "episodes", (99,))
        data = episodes_to_parquet(captures("toy_worlds:Echo", 1)[1])
    with pytest.raises(FormatError, match="Upgrade Prowl"):
        episodes_from_parquet(data)


def test_every_window_lines_up_inside_one_episode():
    spec, episodes = captures("toy_worlds:Echo", 20)
    timeline = Timeline(spec, episodes)
    windows = timeline.windows(timeline.transitions, 5)
    valid, actions = windows.valid_BT, windows.actions_BTPA[:, :, 0, 0]
    assert valid[:, 0].all() and not valid.all()
    assert torch.equal(windows.values_BTNF[:, :, 0, 1][valid], actions[valid])
    assert torch.equal(windows.rewards_BTP[:, :, 0][valid], actions[valid])
    expected_steps = windows.start.step_B[:, None] + torch.arange(1, 6)
    assert torch.equal(windows.values_BTNF[:, :, 0, 0][valid].long(), expected_steps[valid])

    start, later = windows.start, windows.start.step_B > 0
    assert torch.equal(start.past_actions_BHPA[later, 0, 0, 0], start.values_BNF[later, 0, 1])
    assert torch.equal(start.past_values_BHNF[:, 0, 0, 0].long(), (start.step_B - 1).clamp(min=0))
