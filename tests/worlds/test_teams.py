from dataclasses import replace

import numpy as np
import pytest
from harness import captures

from prowl.worlds.reference.teams import teams_by_reward

RANDOM = np.random.default_rng(0)
ONE, OTHER = RANDOM.normal(size=(2, 200))
RARE = np.where(np.arange(200) % 90 == 0, 10.0, 0.0)


@pytest.mark.parametrize(
    ("first", "second", "teams"),
    [
        pytest.param(ONE, OTHER, 1, id="rewards of their own"),
        pytest.param(ONE, ONE + OTHER, 1, id="alike"),
        pytest.param(0 * ONE, 0 * ONE, 1, id="never paid"),
        pytest.param(ONE, -ONE, 2, id="zero-sum"),
        pytest.param(RARE, -RARE - 5 * (OTHER > 1), 2, id="a rare catch beside a penalty of one side's"),
    ],
)
def test_agents_are_rivals_only_if_their_rewards_oppose(first, second, teams):
    spec, (episode,) = captures("mpe2.simple_tag_v4", 1)
    rewards = np.zeros((200, len(spec.participants)), np.float32)
    for role, own in zip(spec.roles, (first, second), strict=True):
        rewards[:, list(role.slots)] = own[:, None]
    assert len(set(teams_by_reward(spec, [replace(episode, rewards=rewards)]).values())) == teams
