"""Training on the DeepSpeed engine. One function serves one rank or many, on CPU or GPU."""

import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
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


class _Unit(nn.Module):
    """ZeRO 3 follows the backward pass by the tensors that modules take and return, and ours pass dataclasses.

    So it gathers the weights all at once, and keeps them until the gradient reaches `anchor`.
    """

    def __init__(self, loss: MultiStepLoss) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, windows: Windows, anchor: Tensor) -> Tensor:
        start = anchor.clone()  # made before the loss, so that the backward pass reaches it last
        return self.loss(windows) + start


def train(job: TrainingJob, device: torch.device, report: Callable[[int], None]) -> TrainingResult:
    """Runs on every rank of the current process group, or alone when there is none."""
    _join_process_group(device)
    model = load_model(job.spec, job.size, job.weights).to(device)
    ranks = dist.get_world_size()
    batch_size = math.ceil(job.settings.batch_size / (len(job.spec.entities) * ranks))
    engine = _engine(model, job, batch_size)
    generator = torch.Generator().manual_seed(job.seed + dist.get_rank())
    cumulative = job.chances.double().cumsum(0)
    losses, recent = [], []
    try:
        for step in range(job.steps):
            for group in engine.optimizer.param_groups:
                group["lr"] = job.settings.learning_rate * _schedule(step, job.steps)
            horizon = job.settings.horizon if model.regresses and step % _UNROLL_EVERY == _UNROLL_EVERY - 1 else 1
            draws = (
                torch.rand(math.ceil(batch_size / horizon), generator=generator, dtype=torch.float64) * cumulative[-1]
            )
            rows = job.timeline.transitions[torch.searchsorted(cumulative, draws)]
            loss = engine(
                job.timeline.windows(rows, horizon).to(device), torch.zeros((), device=device, requires_grad=True)
            )
            engine.backward(loss)
            engine.step()
            recent.append(loss.detach())
            if len(recent) == _REPORT_EVERY or step == job.steps - 1:
                losses.append(_mean_over_ranks(recent))
                if not math.isfinite(losses[-1]):
                    raise NotFinite(
                        f"The training loss became {losses[-1]} by step {step + 1}. Try a lower finetune.learning_rate."
                    )
                report(step + 1)
                recent = []
        trained = load_model(job.spec, job.size, _gathered_weights(model))
        _mark_random_columns(trained, job.timeline)
        return TrainingResult(pack(trained.state_dict()), losses, device.type, ranks, engine.zero_optimization_stage())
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


def _engine(model: SimulationModel, job: TrainingJob, batch_size: int) -> Any:
    import deepspeed

    # This op takes a compiler and 50 seconds to build, and gloo does its work.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    # A classifier soon memorises its rare cases, while a regression needs large weights for sharp contacts.
    weight_decay = max(job.settings.weight_decay, 0 if model.regresses else job.settings.discrete_weight_decay)
    decayed = {name for name, each in model.named_parameters() if each.ndim > 1}
    groups = [
        {
            "params": [each for name, each in model.named_parameters() if (name in decayed) == decays],
            "weight_decay": decay,
        }
        for decays, decay in ((True, weight_decay), (False, 0.0))
    ]
    optimizer = Soap(groups, job.settings.learning_rate)
    config = {
        "train_micro_batch_size_per_gpu": batch_size,
        "gradient_clipping": 1.0,
        "zero_optimization": {
            "stage": job.settings.zero_stage,
            "reduce_bucket_size": 4_000_000,
            "allgather_bucket_size": 4_000_000,
        },
        "zero_allow_untested_optimizer": True,
        "steps_per_print": 10**9,
    }
    loss = _Unit(MultiStepLoss(model))
    if job.settings.compile:
        loss.loss.compile(dynamic=False)
    deepspeed.utils.set_z3_leaf_modules(loss, [_Unit])
    return deepspeed.initialize(model=loss, optimizer=optimizer, config=config, dist_init_required=False)[0]


def _gathered_weights(model: SimulationModel) -> bytes:
    import deepspeed

    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        weights = model.state_dict()
        if not all(each.isfinite().all() for each in weights.values()):
            raise NotFinite("Training left NaN or infinity in the weights. Try a lower finetune.learning_rate.")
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
