"""sb3-contrib's `MaskablePPO` trains in a learned world, and heeds its masks."""

import numpy as np
import pytest
from gymnasium import spaces
from toy_worlds import Masked
from untrained import DENSE, exported, random_world

import prowl


class MaskedAlone(Masked):
    observations = {"told": spaces.Discrete(3)}  # noqa: RUF012
    actions = {"told": spaces.Discrete(3)}  # noqa: RUF012


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    return exported(random_world(f"{__name__}:MaskedAlone", DENSE, scale=0), tmp_path_factory.mktemp("masked"))


def test_each_environment_gives_its_own_mask_and_its_own_spaces(masked, tmp_path):
    env, envs = prowl.load_env(masked, compiled=False), prowl.load_sb3_env(masked, num_envs=8, compiled=False)
    banned, _ = env.reset(seed=0)
    assert env.action_masks().tolist() == [action != banned for action in range(3)]
    envs.set_options([{"observation": 0, "action_mask": np.arange(3) != row % 3} for row in range(8)])
    envs.reset()
    assert np.argmin(envs.env_method("action_masks"), 1).tolist() == [row % 3 for row in range(8)]
    assert [method().argmin() for method in envs.get_attr("action_masks", [1, 5])] == [1, 2]
    assert envs.get_attr("action_space", 0) == envs.get_attr("observation_space", 1) == [spaces.Discrete(3)]

    free = prowl.load_env(exported(random_world("toy_worlds:Echo", DENSE), tmp_path), compiled=False)
    assert free.action_masks().tolist() == [True] * 4


@pytest.mark.parametrize("loader", ["load_env", "load_sb3_env"])
def test_maskable_ppo_takes_only_legal_actions(masked, loader):
    contrib = pytest.importorskip("sb3_contrib")
    env = getattr(prowl, loader)(masked, compiled=False, **({"num_envs": 2} if loader == "load_sb3_env" else {}))
    buffer = contrib.MaskablePPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1).learn(32).rollout_buffer
    masks, actions = buffer.action_masks.reshape(-1, 3), buffer.actions.reshape(-1, 1).astype(int)
    some_legal = masks.any(1)
    assert not masks[some_legal].all() and np.take_along_axis(masks, actions, 1)[some_legal].all()
