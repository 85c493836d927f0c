"""The `gpu` preset, with its model and layout, and less effort."""

import pytest
import torch
from harness import prowl, prowl_json

from prowl.config.layers import Choices

SHORT = ["cycles=1", "budget.per_cycle=3000", "finetune.base_steps=300", "finetune.steps=100", "test.episodes=2"]
SHORT += ["agents.base_steps=800000", "agents.steps=800000", "adversary.steps=400000", "store.url=folder"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.timeout(1800)
def test_a_cycle_has_its_world_its_policies_and_deepspeed_on_the_gpu(tmp_path):
    path = tmp_path / "workspace"
    status = prowl_json(path, "run", "--preset", "gpu", "world.name=mpe2.simple_tag_v4", *SHORT, fresh=True)
    assert [each["state"] for each in status["cycles"]] == ["complete"]
    model, agents = (prowl_json(path, "models", "show", f"{name}@v2")["metrics"] for name in ("world_model", "agents"))
    assert [model[key] for key in ("device", "bf16", "zero_stage")] == ["cuda", True, 0]
    assert model["ranks"] == torch.cuda.device_count()
    assert agents["devices"] == {"world": "cuda", "policies": "cuda", "learner": "cuda"}
    assert (
        prowl_json(path, "evaluate", "world_model@v2", "--episodes", 2, fresh=True, CUDA_VISIBLE_DEVICES="")["error"]
        > 0
    )


def test_without_a_gpu_the_preset_is_refused_by_name(tmp_path):
    said = prowl(tmp_path / "new", "run", "--preset", "gpu", code=2, fresh=True, CUDA_VISIBLE_DEVICES="").stderr
    assert "finetune.gpu asks for 1 GPUs, and this machine has 0" in said


def test_the_presets_runner_and_learner_share_a_process_except_on_a_cluster():
    alone, spread = (Choices("gpu", settings).resolve().agents for settings in ({}, {"ray": {"address": "auto"}}))
    assert (alone.runners, alone.learners, spread.runners, spread.learners) == (0, 0, 1, 1)
