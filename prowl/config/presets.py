"""Presets set sizes and effort, for any world. `quick` is the defaults, and each model family adds to the others."""

from typing import Any

DEFAULT = "quick"

PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "cycles": 1,
        "effort": 1.0,
        "model": {"width": 32, "pair_width": 16, "layers": 1},
        "finetune": {"base_steps": 120, "steps": 100},
        "agents": {"width": 32, "base_steps": 20_000, "steps": 20_000},
        "mining": {"candidates": 2, "tries": 2, "max_steps": 100},
        "adversary": {"share": 0.0},
        "renderer": {"width": 64, "base_steps": 200, "steps": 100, "batch_size": 8, "frames": 1000},
        "test": {"episodes": 4},
    },
    "quick": {},
    "full": {
        "cycles": 30,
        "finetune": {"megabytes": 256},
        "adversary": {"steps": 120_000},
        "renderer": {"base_steps": 8000, "steps": 500, "frames": 40_000},
    },
    "gpu": {
        "cycles": 50,
        "effort": 1.0,
        "budget": {"per_cycle": 4000},
        "finetune": {"megabytes": 4096, "gpu": True},
        "agents": {"width": 256, "gpus_per_runner": 0.5, "gpus_per_learner": 0.5},
        "adversary": {"steps": 2_000_000},
        "renderer": {"width": 256, "base_steps": 20_000, "steps": 1000, "batch_size": 128, "frames": 200_000},
    },
}

# A cluster's GPUs may all be on other machines, so there the runner and the learner can't stay in the run's process.
ON_A_CLUSTER: dict[str, dict[str, Any]] = {"gpu": {"agents": {"runners": 1, "learners": 1}}}
