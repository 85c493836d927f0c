from dataclasses import replace

import pytest
import torch
from harness import SMALL, captures, learned

from world_model.data.timeline import Timeline
from world_model.scoring import regret
from world_model.settings import FinetuneConfig
from world_model.simulation.checkpoint import load_model, pack
from world_model.training.resuming import Checkpointer
from world_model.training.trainer import TrainingJob, train

CPU = torch.device("cpu")


def job_for(name, count, steps, **kwargs):
    spec, episodes = captures(name, count, kwargs=kwargs)
    timeline, weights = Timeline(spec, episodes), pack(learned(spec, episodes, 0).model.state_dict())
    chances = torch.ones(len(timeline.transitions))
    return TrainingJob(spec, SMALL, weights, timeline, chances, steps, FinetuneConfig(batch_size=64), seed=0), episodes


def with_settings(job, **settings):
    return replace(job, settings=replace(job.settings, **settings))


@pytest.fixture(scope="module")
def homing():
    return job_for("toy_worlds:Homing", 20, 75)[0]


@pytest.mark.parametrize("zero_stage", [0, 2, 3])
def test_resumed_training_equals_unbroken_training_bit_for_bit(homing, zero_stage):
    job, saved, steps = with_settings(homing, zero_stage=zero_stage), [], []
    whole = train(job, CPU, lambda step: None, Checkpointer(None, 0, saved.append))
    assert train(job, CPU, steps.append, Checkpointer(saved[0], 0, saved.append)) == whole
    assert steps == [50, 75]
    if not zero_stage:
        assert train(job, CPU, lambda step: None) == whole
        other = train(
            with_settings(job, zero_stage=1), CPU, lambda step: None, Checkpointer(saved[0], 99, saved.append)
        )
        assert other.losses == pytest.approx(whole.losses, rel=0.5) and other.losses[0] == whole.losses[0]


def test_zero_2_keeps_the_optimizers_rotations(homing):
    plain, sharded = (
        train(with_settings(replace(homing, steps=25), zero_stage=each), CPU, lambda step: None) for each in (0, 2)
    )
    assert sharded.losses == pytest.approx(plain.losses, rel=0.01)


@pytest.mark.parametrize(("name", "kwargs"), [("mpe2.simple_tag_v4", {}), ("arena", {"heroes": 1, "monsters": 3})])
def test_bf16_learns_and_leaves_float32_weights(name, kwargs):
    job, episodes = job_for(name, 3, 60, **kwargs)
    result = train(with_settings(job, bf16=True, zero_stage=2), CPU, lambda step: None)
    before, after = (load_model(job.spec, SMALL, each) for each in (job.weights, result.weights))
    assert result.bf16 and b"BF16" not in result.weights
    assert sum(each.regret for each in regret.compare(after, episodes, 1)) < sum(
        each.regret for each in regret.compare(before, episodes, 1)
    )
