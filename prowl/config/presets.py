"""Presets set sizes and effort, for any world. `quick` is the schema's defaults."""

from typing import Any

DEFAULT = "quick"

PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "cycles": 1,
        "budget": {"per_cycle": 1000},
        "model": {"width": 32, "pair_width": 16, "layers": 1},
        "finetune": {"base_steps": 120, "steps": 100, "batch_size": 384},
        "agents": {"width": 32, "base_steps": 20_000, "steps": 20_000, "seats": 256, "minibatch_size": 512},
        "mining": {"candidates": 2, "tries": 2, "lookahead": 4},
        "adversary": {"share": 0.0},
        "renderer": {"width": 64, "base_steps": 200, "steps": 100, "batch_size": 8, "frames": 1000},
        "test": {"episodes": 4},
    },
    "quick": {},
    "full": {
        "cycles": 3,
        "budget": {"per_cycle": 10_000},
        "model": {"neighbours": 8},
        "finetune": {"base_steps": 2000, "steps": 1000, "megabytes": 256},
        "agents": {"base_steps": 1_000_000, "steps": 3_000_000},
        "renderer": {"base_steps": 8000, "steps": 2000, "frames": 40_000},
        "test": {"episodes": 30},
    },
    "gpu": {
        "cycles": 12,
        "budget": {"per_cycle": 25_000},
        "model": {"width": 256, "pair_width": 96, "layers": 3, "neighbours": 8},
        "finetune": {
            "base_steps": 20_000,
            "steps": 8000,
            "batch_size": 16_384,
            "learning_rate": 3e-3,
            "megabytes": 4096,
            "gpu": True,
            "bf16": True,
            "ranks": 0,
            "zero_stage": 2,
        },
        "agents": {
            "width": 256,
            "base_steps": 80_000_000,
            "steps": 80_000_000,
            "seats": 16_384,
            "minibatch_size": 16_384,
            "learning_rate": 3e-3,
            "gpus_per_runner": 0.5,
            "gpus_per_learner": 0.5,
        },
        "adversary": {"steps": 8_000_000},
        "renderer": {"width": 256, "base_steps": 20_000, "steps": 4000, "batch_size": 128, "frames": 200_000},
        "test": {"episodes": 200},
    },
}

# A cluster's GPUs may all be on other machines, so there the runner and the learner can't stay in the run's process.
ON_A_CLUSTER: dict[str, dict[str, Any]] = {"gpu": {"agents": {"runners": 1, "learners": 1}}}
