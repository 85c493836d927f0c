"""The defaults of a workspace whose model is dense. They take the place of the ordinary presets.

Such a world is cheap to model and its episodes are long, so real play, fine-tuning and self-play alternate in many
short cycles.
"""

import math
from typing import Any

DEFAULTS: dict[str, Any] = {
    "cycles": 10,
    "budget": {"per_cycle": 2000},
    "model": {"width": 256, "layers": 2},
    "finetune": {"batch_size": 256, "horizon": 1, "learning_rate": 3.5e-3, "failure_share": 0.3},
    "agents": {
        "width": 128,
        "seats": 128,
        "horizon": 5,
        "reset_share": 0.0,
        "minibatch_size": 320,
        "learning_rate": 2e-3,
        "gae_lambda": 0.95,
        "novelty": 1.0,
    },
    "mining": {"max_steps": 1000, "lookahead": 0},
    "adversary": {"share": 0.0},
    "promotion": {"evidence": "history", "regression_margin": 0.5},
    "automation": {"patience": 10},
    "test": {"episodes": 10},
}

PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "cycles": 1,
        "budget": {"per_cycle": 1000},
        "model": {"width": 32, "layers": 1},
        "finetune": {"base_steps": 120, "steps": 100},
        "agents": {"width": 32, "base_steps": 20_000, "steps": 20_000},
        "mining": {"candidates": 2, "tries": 2, "max_steps": 100},
        "promotion": {"evidence": "paired"},
        "test": {"episodes": 4},
    },
    "quick": {},
    "full": {
        "cycles": 25,
        "model": {"width": 384},
        "finetune": {"base_steps": 1000, "steps": 600, "megabytes": 256},
        "agents": {"base_steps": 256_000, "steps": 256_000},
        "test": {"episodes": 30},
    },
    "gpu": {
        "cycles": 50,
        "model": {"width": 512},
        "finetune": {"base_steps": 1000, "steps": 600, "batch_size": 2048, "megabytes": 4096, "gpu": True},
        "agents": {"width": 256, "seats": 2048, "base_steps": 3_000_000, "steps": 3_000_000, "gpus_per_learner": 1.0},
        "test": {"episodes": 50},
    },
}

_LONGEST_CYCLE = 2000  # real steps
_CYCLE_PER_ROOT = 9  # a smaller budget has cycles of this many times its square root


def schedule(real_steps: int | None, cycles: int | None, per_cycle: int) -> dict[str, Any]:
    """The settings that follow from the budget. `cycles` is None where it is theirs to choose.

    The captures get about as many steps as a cycle does, since little is learned from more random play.
    """
    total = real_steps or per_cycle * (cycles or 1)
    if real_steps:
        cycles = cycles or max(1, round(total / min(_LONGEST_CYCLE, _CYCLE_PER_ROOT * math.sqrt(total))) - 1)
    parts = (cycles or 1) + 1
    share = min(max(min(1 / parts, _LONGEST_CYCLE / total), 0.001), 1 / 3)
    budget = {"captures_share": share} | ({"per_cycle": max(1, total // parts)} if real_steps else {})
    return {"cycles": cycles, "budget": budget}
