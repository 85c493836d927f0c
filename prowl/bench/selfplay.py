"""This benchmark times self-play in the learned world against stock RLlib PPO in the reference.

Both sample and learn in this process, with the same hidden layers and epochs. Stock PPO slows down as its batch
grows, so it is timed with Prowl's batch and with smaller ones, and its fastest counts.
"""

import time
from collections.abc import Callable

from agents.learners.selfplay import algorithm, build
from agents.team import Team, TeamSettings
from prowl.bench.stock import stock_config
from prowl.stages import base
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, models

_SMALLER = (1, 8, 32)  # times


def measure(runtime: Runtime, seconds: float) -> dict[str, float]:
    base.captures(runtime, cycles.BASE)
    base.base_world_model(runtime, cycles.BASE)
    runtime.require_ray("The benchmark", cpus=1, gpus=0)
    settings = runtime.config.agents
    world = models.checkpoint_of(runtime.workspace, models.numbered(runtime.workspace, models.WORLD_MODEL, 1))
    with algorithm(
        Team(runtime.spec, TeamSettings(settings.width, 1.0)),
        world,
        settings,
        runtime.training_length.agent_steps,
        seed=0,
    ) as ppo:

        def imagine() -> int:
            ppo.train()
            return ppo.imagined_steps

        ours = _rate(runtime, "Seconds of self-play in the learned world", imagine, seconds)
    batch = max(settings.minibatch_size, settings.worlds(len(runtime.spec.participants)) * settings.horizon)
    theirs = {size: _stock_rate(runtime, size, seconds) for size in {max(2, batch // times) for times in _SMALLER}}
    fastest = max(theirs, key=lambda size: theirs[size])
    return {
        "speedup": ours / theirs[fastest],
        "prowl_steps_per_s": ours,
        "stock_steps_per_s": theirs[fastest],
        "stock_batch": fastest,
        "speedup_at_the_same_batch": ours / theirs[batch],
    }


def _stock_rate(runtime: Runtime, batch: int, seconds: float) -> float:
    settings = runtime.config.agents
    config = stock_config(runtime).training(
        num_epochs=settings.epochs,
        minibatch_size=min(settings.minibatch_size, batch),
        train_batch_size_per_learner=batch,
    )
    with build(config) as stock:
        task = f"Seconds of stock PPO, with a batch of {batch}"
        return _rate(runtime, task, lambda: stock.train()["num_env_steps_sampled_lifetime"], seconds)


def _rate(runtime: Runtime, task: str, iterate: Callable[[], int], seconds: float) -> float:
    """`iterate` trains once and returns the joint steps so far. The first iteration warms up, untimed."""
    runtime.progress(task, 0, round(seconds))
    first = steps = iterate()
    started, elapsed = time.perf_counter(), 0.0
    while elapsed < seconds:
        steps = iterate()
        elapsed = time.perf_counter() - started
        runtime.progress(task, int(elapsed), round(seconds))
    return (steps - first) / elapsed
