"""A DeepSpeed training function runs in this process if it has one local rank, and otherwise under Ray Train."""

import logging
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, replace
from typing import Any

import torch

from infra import ray_cluster
from infra.errors import Interrupted, ServiceError
from prowl.execution import ray_resources
from prowl.execution.context import HasRay
from world_model.errors import WorldModelError
from world_model.training.resuming import Checkpointer
from world_model.training.trainer import TrainingResult

_LOG = logging.getLogger(__name__)
Report = Callable[[int], None]
Training = Callable[..., TrainingResult]  # takes a device, a `Report`, and a `Checkpointer` if there is one


def run_on_ranks(
    runtime: HasRay, training: Training, report: Report, keeper: Checkpointer | None = None
) -> TrainingResult:
    """Runs a training on the configured ranks, and returns the first rank's result."""
    config = runtime.config
    report(0)
    if not config.ray.address and ray_resources.ranks(config) == 1:
        try:
            return training(torch.device("cuda" if config.finetune.gpu else "cpu"), report, *filter(None, [keeper]))
        finally:
            torch.cuda.empty_cache()  # self-play takes the GPU next
    runtime.require_ray("Fine-tuning", 0, 0)  # the number of ranks may depend on the cluster
    need = ray_resources.finetuning(config)
    runtime.require_ray(*astuple(need))
    with ray_cluster.remote_errors("Fine-tuning"):
        return _train_on_ray(training, int(need.cpus), config.finetune.gpu, report, keeper)


def _train_on_ray(
    training: Training, ranks: int, gpu: bool, report: Report, keeper: Checkpointer | None
) -> TrainingResult:
    """Data goes out through Ray's object store, and checkpoints and weights come back through a queue.

    So ranks need neither shared files nor credentials, and nothing is written to Ray Train's own storage.
    """
    import ray
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer
    from ray.util.queue import Queue

    here = ray_cluster.on_node(ray.get_runtime_context().get_node_id())
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})

    def listen() -> TrainingResult | Exception | None:
        """A checkpoint that can't be stored doesn't stop training: a later one may be."""
        outcome = None
        while (message := queue.get()) is not None:
            if isinstance(message, int):
                report(message)
            elif not isinstance(message, bytes):
                outcome = message
            elif keeper:
                try:
                    keeper.save(message)
                except ServiceError as error:
                    _LOG.warning("A checkpoint was not stored. %s", error)
        return outcome

    job = ray.put((training, keeper and replace(keeper, save=queue.put)))
    try:
        with ThreadPoolExecutor(1) as thread:
            listener = thread.submit(listen)
            try:
                with tempfile.TemporaryDirectory(prefix="prowl-train-") as scratch, _own_ctrl_c():
                    TorchTrainer(
                        _rank,
                        train_loop_config={"job": job, "queue": queue},
                        scaling_config=ScalingConfig(num_workers=ranks, use_gpu=gpu),
                        run_config=RunConfig(
                            storage_path=scratch, failure_config=FailureConfig(controller_failure_limit=0)
                        ),
                    ).fit()
            finally:
                queue.put(None)
    except TrainingFailedError as error:
        raise Interrupted(f"A DeepSpeed rank failed: {_cause(str(error))}") from error
    finally:
        queue.shutdown(force=True)
    if isinstance(outcome := listener.result(), Exception):
        raise outcome
    assert outcome is not None, "the first rank sends its result"
    return outcome


def _cause(report: str) -> str:
    if "ActorDied" in report or "health check" in report or "died" in report:
        return "its process was lost."
    return report.strip().splitlines()[-1]


@contextmanager
def _own_ctrl_c() -> Iterator[None]:
    """Ray Train takes over Ctrl-C for good, and answers it by exiting with 0."""
    before = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, before)


def _rank(config: dict[str, Any]) -> None:
    import ray
    import ray.train.torch

    send = config["queue"].put if ray.train.get_context().get_world_rank() == 0 else lambda message: None
    training, keeper = ray.get(config["job"])
    try:
        send(training(ray.train.torch.get_device(), send, *filter(None, [keeper])))
    except WorldModelError as error:
        send(error)
