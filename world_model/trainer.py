"""Training on the DeepSpeed engine. One function serves one rank or many, on CPU or GPU."""

import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from world_model.checkpoint import load_model, pack
from world_model.errors import NotFinite
from world_model.loss import MultiStepLoss
from world_model.model import SimulationModel
from world_model.optimizer import Soap
from world_model.settings import FinetuneConfig, ModelSize
from world_model.spec import WorldSpec
from world_model.timeline import Timeline, Windows

_REPORT_EVERY = 50
_UNROLL_EVERY = 4  # single steps in between are cheaper, and teach contacts faster
_NOISY_SHARE = 0.15  # of a typical change: a column whose median error stays above it is sampled


@dataclass(frozen=True)
class TrainingJob:
    spec: WorldSpec
    size: ModelSize
    weights: bytes
    timeline: Timeline
    chances: Tensor  # how likely a window is to start at each of `timeline.transitions`
    steps: int
    settings: FinetuneConfig
    seed: int


@dataclass(frozen=True)
class TrainingResult:
    weights: bytes
    losses: list[float]  # the mean of every `_REPORT_EVERY` steps
    device: str
    ranks: int
    zero_stage: int


@dataclass(frozen=True)
class Descent:
    steps: int
    learning_rate: float
    weight_decay: float
    zero_stage: int
    seed: int
    rate_setting: str  # what to lower if it diverges


class _Unit(nn.Module):
    """ZeRO 3 follows the backward pass by the tensors that modules take and return, and ours pass dataclasses.

    So it gathers the weights all at once, and keeps them until the gradient reaches `anchor`.
    """

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, batch: Any, anchor: Tensor) -> Tensor:
        start = anchor.clone()  # made before the loss, so that the backward pass reaches it last
        return self.loss(batch) + start


def train(job: TrainingJob, device: torch.device, report: Callable[[int], None]) -> TrainingResult:
    """Trains the simulation model."""
    model, settings = load_model(job.spec, job.size, job.weights).to(device), job.settings
    cumulative, loss = job.chances.double().cumsum(0), MultiStepLoss(model)
    if settings.compile:
        loss.compile(dynamic=False)

    def draw(step: int, generator: torch.Generator) -> Windows:
        horizon = settings.horizon if model.regresses and step % _UNROLL_EVERY == _UNROLL_EVERY - 1 else 1
        batch_size = math.ceil(settings.batch_size / (len(job.spec.entities) * dist.get_world_size()))
        draws = torch.rand(math.ceil(batch_size / horizon), generator=generator, dtype=torch.float64) * cumulative[-1]
        return job.timeline.windows(job.timeline.transitions[torch.searchsorted(cumulative, draws)], horizon).to(device)

    # A classifier soon memorises its rare cases, while a regression needs large weights for sharp contacts.
    decay = max(settings.weight_decay, 0 if model.regresses else settings.discrete_weight_decay)
    descent = Descent(job.steps, settings.learning_rate, decay, settings.zero_stage, job.seed, "finetune.learning_rate")
    result = descend(model, loss, draw, descent, device, report)
    trained = load_model(job.spec, job.size, result.weights)
    _mark_random_columns(trained, job.timeline)
    return replace(result, weights=pack(trained.state_dict()))


def descend(
    model: nn.Module,
    loss: nn.Module,
    draw: Callable[[int, torch.Generator], Any],
    descent: Descent,
    device: torch.device,
    report: Callable[[int], None],
) -> TrainingResult:
    """Runs on every rank of the current process group, or alone when there is none.

    `loss` holds the model, and takes this rank's batch, which `draw` gives for each step.
    """
    _join_process_group(device)
    engine, advice = _engine(model, loss, descent), f"Try a lower {descent.rate_setting}."
    generator = torch.Generator().manual_seed(descent.seed + dist.get_rank())
    losses, recent = [], []
    try:
        for step in range(descent.steps):
            for group in engine.optimizer.param_groups:
                group["lr"] = descent.learning_rate * _schedule(step, descent.steps)
            value = engine(draw(step, generator), torch.zeros((), device=device, requires_grad=True))
            engine.backward(value)
            engine.step()
            recent.append(value.detach())
            if len(recent) == _REPORT_EVERY or step == descent.steps - 1:
                losses.append(_mean_over_ranks(recent))
                if not math.isfinite(losses[-1]):
                    raise NotFinite(f"The training loss became {losses[-1]} by step {step + 1}. {advice}")
                report(step + 1)
                recent = []
        weights = _gathered_weights(model, advice)
        return TrainingResult(weights, losses, device.type, dist.get_world_size(), engine.zero_optimization_stage())
    finally:
        engine.destroy()


def _schedule(step: int, steps: int) -> float:
    """A short warm-up, then a straight line to zero."""
    return min((step + 1) / min(50, steps), 1.0) * (1 - step / steps)


def _mean_over_ranks(losses: list[Tensor]) -> float:
    total = torch.stack(losses).mean()
    dist.all_reduce(total)
    return float(total) / dist.get_world_size()


def _join_process_group(device: torch.device) -> None:
    """A lone rank gets a group with an in-memory store. It lasts, as DeepSpeed keeps hold of it."""
    if not dist.is_initialized():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    os.environ.setdefault("LOCAL_RANK", "0")
    os.environ.setdefault("DS_ACCELERATOR", device.type)


def _engine(model: nn.Module, loss: nn.Module, descent: Descent) -> Any:
    import deepspeed

    # This op takes a compiler and 50 seconds to build, and gloo does its work.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    decayed = {name for name, each in model.named_parameters() if each.ndim > 1}
    groups = [
        {
            "params": [each for name, each in model.named_parameters() if (name in decayed) == decays],
            "weight_decay": decay,
        }
        for decays, decay in ((True, descent.weight_decay), (False, 0.0))
    ]
    optimizer = Soap(groups, descent.learning_rate)
    config = {
        "train_micro_batch_size_per_gpu": 1,  # DeepSpeed is handed whole batches, and only counts them
        "gradient_clipping": 1.0,
        "zero_optimization": {
            "stage": descent.zero_stage,
            "reduce_bucket_size": 4_000_000,
            "allgather_bucket_size": 4_000_000,
        },
        "zero_allow_untested_optimizer": True,
        "steps_per_print": 10**9,
    }
    unit = _Unit(loss)
    deepspeed.utils.set_z3_leaf_modules(unit, [_Unit])
    return deepspeed.initialize(model=unit, optimizer=optimizer, config=config, dist_init_required=False)[0]


def _gathered_weights(model: nn.Module, advice: str) -> bytes:
    import deepspeed

    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        weights = model.state_dict()
        if not all(each.isfinite().all() for each in weights.values()):
            raise NotFinite(f"Training left NaN or infinity in the weights. {advice}")
        return pack(weights)


@torch.no_grad()
def _mark_random_columns(model: SimulationModel, timeline: Timeline) -> None:
    """Adding noise to a column that the model nearly always gets right would only make it worse."""
    stride = max(1, len(timeline.transitions) * len(model.spec.entities) // 16_384)
    steps = timeline.windows(timeline.transitions[::stride], 1)
    predicted_BNC = model(steps.start, steps.actions_BTPA[:, 0]).continuous_BNC
    error_BNC = (predicted_BNC - steps.values_BTNF[:, 0][..., model.encoder.continuous]).abs() / model.change_scale
    error_BNC[~(steps.start.alive_BN[..., None] & model.regressed_NC)] = torch.nan
    if error_BNC.numel():
        model.random_C = (error_BNC.flatten(0, 1).nanmedian(0).values > _NOISY_SHARE).float()
