from dataclasses import replace

import numpy as np
import torch
from agents.learners.novelty import NoveltyBonus, exploration_after
from untrained import DENSE, random_world, recorded

from agents.settings import Exploration


def test_the_bonus_pays_for_rare_states_even_where_they_are_near_the_mean():
    world = random_world("Pendulum-v1", DENSE)
    encoder = world.model.encoder
    sides = torch.where(torch.arange(len(world.starts)) % 3 == 0, 2.0, -2.0)[:, None, None]
    seen = encoder.mean + sides * encoder.std
    bonus = NoveltyBonus(replace(world, starts=replace(world.starts, values_BNF=seen)), 1.0)
    between, rarer, commoner = bonus(torch.stack([encoder.mean[None], seen[0], seen[1]]))
    assert between > rarer > 0 > commoner


def test_agents_search_only_while_rewards_tell_them_nothing():
    dense = list(recorded("Pendulum-v1", 2)[1]) * 20
    sparse = [replace(episode, rewards=np.zeros_like(episode.rewards)) for episode in dense]
    assert exploration_after(dense, -0.5, 1.0, 50_000) == Exploration(-0.5)
    assert exploration_after(sparse, -0.5, 0.0, 50_000) == Exploration(-0.5)
    searching = exploration_after(sparse, -0.5, 1.0, 50_000)
    assert searching.novelty == 1.0 and searching.entropy > 0


def test_a_small_budget_ends_the_search_sooner():
    paid = recorded("Pendulum-v1", 2)[1]
    assert exploration_after(paid, -0.5, 1.0, 2000).novelty == 0 < exploration_after(paid, -0.5, 1.0, 50_000).novelty
