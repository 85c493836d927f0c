"""Where a DeepSpeed training function runs: in this process for one rank, and under Ray Train for more."""

import tempfile
import threading
from collections.abc import Callable
from typing import Any

import torch

from infra.errors import ServiceError
from prowl.runtime import Runtime
from world_model.errors import WorldModelError
from world_model.trainer import TrainingResult

Report = Callable[[int], None]
Training = Callable[[torch.device, Report], TrainingResult]


def run_on_ranks(runtime: Runtime, training: Training, report: Report) -> TrainingResult:
    settings = runtime.config.finetune
    report(0)
    if settings.ranks == 1:
        return training(torch.device("cuda" if settings.gpu else "cpu"), report)
    runtime.need_ray("finetune.ranks", cpus=settings.ranks, gpus=settings.ranks * settings.gpu)
    return _train_on_ray(training, settings.ranks, settings.gpu, report)


def _train_on_ray(training: Training, ranks: int, gpu: bool, report: Report) -> TrainingResult:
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
                train_loop_config={"training": ray.put(training), "queue": queue},
                scaling_config=ScalingConfig(num_workers=ranks, use_gpu=gpu),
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
        send(ray.get(config["training"])(ray.train.torch.get_device(), send))
    except WorldModelError as error:
        send(error)
