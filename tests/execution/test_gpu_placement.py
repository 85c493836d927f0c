"""Where work would go on GPUs, as far as that can be checked without one."""

import pytest
import torch
from harness import runtime

from prowl.config.layers import Choices
from prowl.config.reading import read_overrides
from prowl.errors import ConfigError
from prowl.execution import ray_resources
from prowl.workspace import preparing
from world_model.training.engine import join_process_group


def gpu_preset(settings):
    return Choices("gpu", read_overrides(settings.split())).resolve()


@pytest.mark.parametrize(
    ("gpus", "settings", "refusal"),
    [
        (1, "", None),
        (8, "agents.learners=2", "two learners would share a GPU"),
        (0, "agents.learners=2 ray.address=auto", "two learners would share a GPU"),
        (2, "agents.learners=2 agents.gpus_per_learner=1", None),
        (1, "agents.learners=2 agents.gpus_per_learner=1", "agents.gpus_per_learner asks for 2 GPUs"),
        (2, "agents.runners=3 agents.gpus_per_runner=0.6", "agents.gpus_per_runner asks for 3 GPUs"),
        (1, "agents.runners=2 agents.learners=1", "agents.gpus_per_learner asks for 1.5 GPUs"),
    ],
)
def test_a_placement_that_would_crash_or_hang_is_refused(gpus, settings, refusal, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    if refusal:
        with pytest.raises(ConfigError, match=refusal):
            preparing.require_hardware(gpu_preset(settings))
    else:
        preparing.require_hardware(gpu_preset(settings))


@pytest.mark.parametrize("family", ["entities", "dense"])
def test_the_preset_imagines_on_the_gpu_and_cuts_no_matrix_between_ranks(family):
    config = gpu_preset(f"model.architecture={family}")
    assert config.finetune.gpu and config.agents.gpus_per_runner and config.agents.gpus_per_learner
    assert config.finetune.zero_stage == 0


def test_a_cluster_is_asked_for_the_cards_that_shares_take_up():
    settings = (
        "ray.address=auto agents.runners=3 agents.gpus_per_runner=0.6 agents.learners=1 agents.gpus_per_learner=1"
    )
    assert ray_resources.self_play(gpu_preset(settings)).gpus == 4


def test_a_first_run_is_checked_with_the_settings_that_its_resumption_will_have(tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr(preparing, "require_hardware", checked.append)
    for _ in range(2):
        with runtime(tmp_path, "world.name=Pendulum-v1"):
            pass
    first, resumed = checked
    assert (first.model.architecture, first.agents, first.finetune) == ("dense", resumed.agents, resumed.finetune)


def test_each_training_gives_deepspeed_its_own_device():
    join_process_group(torch.device("cpu"))
    from deepspeed.accelerator import get_accelerator

    chosen = []
    for device in ("cuda", "cpu"):
        join_process_group(torch.device(device))
        chosen.append(get_accelerator().device_name())
    assert chosen == ["cuda", "cpu"]
