"""Estimates how long the training that a game still needs will take."""

import math

from prowl.stages.runtime import Runtime
from prowl.workspace import budget, cycles

# Seconds on two cores, for each unit of work with the default model sizes.
_GRADIENT_STEP, _AGENT_STEP, _REAL_AGENT_STEP, _RENDERED_FRAME = 0.035, 1e-4, 6.5e-4, 4.5e-3
_SLOWEST = 2.5  # An old processor takes this many times as long.


def seconds_left(runtime: Runtime, renderer: bool) -> float:
    config, done = runtime.config, cycles.completed(runtime.workspace)
    real_steps = budget.total(config) * len(runtime.declared_spec.participants) * _REAL_AGENT_STEP
    gradient_step = _GRADIENT_STEP * config.finetune.batch_size / 1024
    base = config.finetune.base_steps * gradient_step + config.agents.base_steps * _AGENT_STEP
    agent_steps = config.agents.steps + config.adversary.steps * bool(config.adversary.share)
    cycle = config.finetune.steps * gradient_step + agent_steps * _AGENT_STEP + real_steps / config.cycles
    has_base = cycles.result_of(runtime.workspace, cycles.BASE, "base_agents") is not None
    frames = config.renderer.base_steps * config.renderer.batch_size
    return base * (not has_base) + cycle * max(0, config.cycles - done) + renderer * frames * _RENDERED_FRAME


def in_words(seconds: float, *, measured: bool) -> str:
    minutes = math.ceil(seconds / 60)
    if measured:
        return f"About {minutes} more {'minute' if minutes == 1 else 'minutes'}, at the pace so far."
    return (
        f"Training what is missing takes about {minutes} to {math.ceil(_SLOWEST * minutes)} minutes on 2 cores, "
        "and longer with a slow reference. If you stop it, the same command keeps the finished stages."
    )
