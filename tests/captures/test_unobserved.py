"""A step whose result wasn't recorded teaches its reward and its ending, and not its state."""

from dataclasses import replace

import torch
from recordings import read, rows, saved

from world_model.data.episode import episodes_from_parquet, episodes_to_parquet
from world_model.data.timeline import Timeline
from world_model.networks.loss import MultiStepLoss
from world_model.networks.model import SimulationModel
from world_model.scoring import regret
from world_model.settings import ModelSize


def test_an_unobserved_state_counts_in_neither_loss_nor_regret_but_its_reward_does(tmp_path):
    schema, (whole, other, _) = read(saved(tmp_path / "log.csv", rows()))
    episode = replace(whole, unobserved=((4, 0), (4, 1)))
    stored = episodes_from_parquet(episodes_to_parquet([other, episode]))
    assert [one.unobserved for one in stored] == [(), episode.unobserved]
    model = SimulationModel(schema.world, ModelSize(width=16, layers=1)).eval()

    def scores(one):
        timeline = Timeline(schema.world, [one])
        with torch.no_grad():
            loss = MultiStepLoss(model)(timeline.windows(timeline.transitions, 2)).item()
            return torch.tensor([loss, regret.compare(model, [one])[0].regret])

    values, rewards = whole.values.copy(), whole.rewards.copy()
    values[-1] += 3
    rewards[-1] += 3
    assert (scores(replace(episode, values=values)) == scores(episode)).all()
    assert (scores(replace(whole, values=values)) != scores(whole)).all()
    assert (scores(replace(episode, rewards=rewards)) != scores(episode)).all()
