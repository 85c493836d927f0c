"""Training the simulation model: what it draws from, and where it runs."""

import itertools
import tempfile
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from infra.errors import ServiceError
from prowl.collecting import cycle_name
from prowl.runtime import Runtime
from world_model import regret
from world_model.checkpoint import load_model, pack
from world_model.episode import Episode
from world_model.errors import WorldModelError
from world_model.model import SimulationModel
from world_model.timeline import Timeline
from world_model.trainer import TrainingJob, TrainingResult, train

_MAX_OVERSAMPLING = 6  # a handful of failures mustn't make up half of every batch
_MAX_STEP_OVERSAMPLING = 100  # nor must the one step that a good model still misses


def mixture(
    model: SimulationModel,
    timeline: Timeline,
    episodes: Sequence[Episode],
    drawn: Mapping[int, int],
    share: float,
    new: Container[int] = (),
    forgive_chance: bool = False,
) -> Tensor:
    """The chance of each transition. `share` follows the model's one-step error, and the rest goes to all play evenly.

    That share is for the drawn failures and the `new` episodes, and each draw adds to an episode's weight. The buffer
    has already dropped what was chance, so only the other episodes need it forgiven.
    """
    even = torch.full((len(timeline.transitions),), 1 / len(timeline.transitions))
    failures = [1.0 + drawn[each.id] if each.id in drawn else 0.0 for each in episodes]
    others = [float(each.id in new and each.id not in drawn) for each in episodes]
    weights = torch.zeros_like(even)
    for counts, forgive in ((failures, False), (others, forgive_chance)):
        if any(counts):
            part = Timeline(model.spec, list(itertools.compress(episodes, counts)))
            errors = regret.from_starts(model, part, part.transitions, 1, forgive) + 1e-9
            by_step = torch.tensor(counts)[timeline.episode[timeline.transitions]]
            weights[by_step > 0] = by_step[by_step > 0] * errors
    if not weights.any():
        return even
    share = min(share, _MAX_OVERSAMPLING * float((weights > 0).float().mean()))
    mixed = (1 - share) * even + torch.minimum(share * weights / weights.sum(), _MAX_STEP_OVERSAMPLING * even)
    return mixed / mixed.sum()


def chances(
    runtime: Runtime,
    model: SimulationModel,
    timeline: Timeline,
    episodes: Sequence[Episode],
    drawn: Mapping[int, int],
    new: Container[int] = (),
) -> Tensor:
    """How likely each transition is to be trained on, by `finetune.sampling`."""
    settings = runtime.config.finetune
    if settings.sampling == "buffer":
        forgive = runtime.config.mining.forgive_chance
        return mixture(model, timeline, episodes, drawn, settings.failure_share, new, forgive)
    even = torch.full((len(timeline.transitions),), 1 / len(timeline.transitions))
    if settings.sampling == "uniform":
        return even
    errors = regret.from_starts(model, timeline, timeline.transitions, 1) + 1e-9
    return (1 - settings.failure_share) * even + settings.failure_share * errors / errors.sum()


def fit(
    runtime: Runtime, cycle: int, model: SimulationModel, timeline: Timeline, chances: Tensor, steps: int
) -> tuple[SimulationModel, TrainingResult]:
    """In this process for one rank, and under Ray Train for more."""
    settings = runtime.config.finetune
    job = TrainingJob(
        model.spec,
        model.size,
        pack(model.state_dict()),
        timeline,
        chances,
        steps,
        settings,
        runtime.seed(cycle, "finetune"),
    )

    def report(step: int) -> None:
        runtime.progress(f"{cycle_name(cycle)}: gradient steps for the world model", step, steps)

    report(0)
    if settings.ranks == 1:
        result = train(job, torch.device("cuda" if settings.gpu else "cpu"), report)
    else:
        runtime.need_ray("finetune.ranks", cpus=settings.ranks, gpus=settings.ranks * settings.gpu)
        result = _train_on_ray(job, report)
    return load_model(model.spec, model.size, result.weights), result


def _train_on_ray(job: TrainingJob, report: Callable[[int], None]) -> TrainingResult:
    """Data goes out through Ray's object store and weights come back through a queue, so no files are shared."""
    import ray
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer
    from ray.util.queue import Queue

    queue = Queue(actor_options={"num_cpus": 0})
    outcomes: list[TrainingResult | WorldModelError] = []

    def listen() -> None:
        while (message := queue.get()) is not None:
            report(message) if isinstance(message, int) else outcomes.append(message)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        with tempfile.TemporaryDirectory(prefix="prowl-train-") as scratch:
            TorchTrainer(
                _rank,
                train_loop_config={"job": ray.put(job), "queue": queue},
                scaling_config=ScalingConfig(num_workers=job.settings.ranks, use_gpu=job.settings.gpu),
                run_config=RunConfig(storage_path=scratch, failure_config=FailureConfig(controller_failure_limit=0)),
            ).fit()
    except TrainingFailedError as error:
        raise ServiceError(f"A DeepSpeed rank failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        queue.put(None)
        listener.join()
        queue.shutdown(force=True)
    if isinstance(outcomes[0], WorldModelError):
        raise outcomes[0]
    return outcomes[0]


def _rank(config: dict[str, Any]) -> None:
    import ray
    import ray.train.torch

    send = config["queue"].put if ray.train.get_context().get_world_rank() == 0 else lambda message: None
    try:
        send(train(ray.get(config["job"]), ray.train.torch.get_device(), send))
    except WorldModelError as error:
        send(error)
