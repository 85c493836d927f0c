"""Training on the DeepSpeed engine. One function serves one rank or many, on CPU or GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from world_model.data.spec import WorldSpec
from world_model.data.timeline import Timeline, Windows
from world_model.errors import NotFinite
from world_model.networks.loss import MultiStepLoss
from world_model.networks.model import SimulationModel
from world_model.settings import FinetuneConfig, ModelSize
from world_model.simulation.checkpoint import load_model, pack
from world_model.training.engine import Engine, join_process_group
from world_model.training.resuming import Checkpointer, Timer, freeze, thaw
from world_model.training.smoothness import SmoothedLoss

_REPORT_EVERY = 50
_WARM_UP, _REWARM = 50, 10  # gradient steps, for a new optimizer and for one that carries on
_UNROLL_EVERY = 4  # single steps in between are cheaper, and teach contacts faster
_LATEST_STEPS = 2000  # of which a trained model takes stock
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
    optimizer: bytes | None = None  # as the parent version's training left it


@dataclass(frozen=True)
class TrainingResult:
    weights: bytes
    losses: list[float]  # the mean of every `_REPORT_EVERY` steps
    device: str
    ranks: int
    zero_stage: int
    bf16: bool = False
    optimizer: bytes | None = None  # for the next training to go on from, where the descent keeps it


@dataclass(frozen=True)
class Descent:
    steps: int
    learning_rate: float
    weight_decay: float
    zero_stage: int
    seed: int
    rate_setting: str  # what to lower if it diverges
    bf16: bool = False
    keeps_optimizer: bool = False
    optimizer: bytes | None = None  # an earlier descent's


def train(
    job: TrainingJob, device: torch.device, report: Callable[[int], None], keeper: Checkpointer | None = None
) -> TrainingResult:
    """Trains the simulation model."""
    model, settings = load_model(job.spec, job.size, job.weights).to(device), job.settings
    cumulative = job.chances.double().cumsum(0)
    loss = (SmoothedLoss if job.spec.variants and job.spec.variants.arguments else MultiStepLoss)(model)
    if settings.compile:
        loss.compile(dynamic=False, mode="reduce-overhead" if device.type == "cuda" else None)  # as CUDA graphs

    def draw(step: int, generator: torch.Generator) -> Windows:
        horizon = settings.horizon if model.regresses and step % _UNROLL_EVERY == _UNROLL_EVERY - 1 else 1
        batch_size = math.ceil(settings.batch_size / (model.rows_per_state * dist.get_world_size()))
        draws = torch.rand(math.ceil(batch_size / horizon), generator=generator, dtype=torch.float64) * cumulative[-1]
        return job.timeline.windows(job.timeline.transitions[torch.searchsorted(cumulative, draws)], horizon).to(device)

    # A classifier soon memorises its rare cases, while a regression needs large weights for sharp contacts.
    decay = max(settings.weight_decay, 0 if model.regresses else settings.discrete_weight_decay)
    descent = Descent(
        job.steps, settings.learning_rate, decay, settings.zero_stage, job.seed, "finetune.learning_rate", settings.bf16
    )
    descent = replace(descent, keeps_optimizer=True, optimizer=job.optimizer)
    result = descend(model, loss, draw, descent, device, report, keeper)
    trained = load_model(job.spec, job.size, result.weights)
    _mark_random_columns(trained, job.timeline)
    latest = job.timeline.windows(job.timeline.transitions[-_LATEST_STEPS:], 1)
    trained.take_stock(latest, torch.Generator().manual_seed(job.seed))
    return replace(result, weights=pack(trained.state_dict()))


def descend(
    model: nn.Module,
    loss: nn.Module,
    draw: Callable[[int, torch.Generator], Any],
    descent: Descent,
    device: torch.device,
    report: Callable[[int], None],
    keeper: Checkpointer | None = None,
) -> TrainingResult:
    """Runs on every rank of the current process group, or alone when there is none.

    `loss` holds the model, and takes this rank's batch, which `draw` gives for each step.
    """
    join_process_group(device)
    rank, layout = dist.get_rank(), [dist.get_world_size(), descent.zero_stage]
    saved: dict[str, Any] = thaw(keeper.saved) if keeper and keeper.saved else {"step": 0, "losses": [], "layout": None}
    if saved["step"]:
        model.load_state_dict(saved["weights"])
    engine = Engine(model, loss, descent.weight_decay, descent.zero_stage, descent.bf16)
    generator = torch.Generator().manual_seed(descent.seed + rank + (saved["step"] << 32))
    if saved["layout"] == layout:  # with another, only the weights carry over
        engine.restore(saved["ranks"][rank]["optimizer"])
        generator.set_state(saved["ranks"][rank]["generator"])
    elif descent.optimizer and (carried := thaw(descent.optimizer))["layout"] == layout:
        engine.restore(carried["ranks"][rank])
    losses, recent, timer = saved["losses"], [], Timer(keeper.every_s if keeper else math.inf)
    advice = f"Try a lower {descent.rate_setting}."
    try:
        report(saved["step"])
        for step in range(saved["step"], descent.steps):
            rate = descent.learning_rate * _schedule(step, descent.steps, _REWARM if descent.optimizer else _WARM_UP)
            recent.append(engine.step(draw(step, generator), rate))
            last = step == descent.steps - 1
            if len(recent) < _REPORT_EVERY and not last:
                continue
            losses.append(_mean_over_ranks(recent))
            if not math.isfinite(losses[-1]):
                raise NotFinite(f"The training loss became {losses[-1]} by step {step + 1}. {advice}")
            if keeper and _mean_over_ranks([torch.tensor(float(timer.due(last) and not rank), device=device)]):
                own = {"optimizer": engine.optimizer_state(), "generator": generator.get_state()}
                state = {"step": step + 1, "losses": losses, "layout": layout, "weights": engine.weights(advice)}
                if ranks := _gathered(own):
                    keeper.save(freeze(state | {"ranks": ranks}))
            report(step + 1)
            recent = []
        weights = pack(engine.weights(advice))
        states = _gathered(engine.optimizer_state()) if descent.keeps_optimizer else []
        kept = freeze({"layout": layout, "ranks": states}) if states else None
        return TrainingResult(weights, losses, engine.device.type, layout[0], engine.zero_stage, descent.bf16, kept)
    finally:
        engine.close()


def _gathered(own: Any) -> list[Any]:
    """Every rank's, on the first. The others get nothing."""
    if dist.get_world_size() == 1:
        return [own]
    found: list[Any] | None = None if dist.get_rank() else [None] * dist.get_world_size()
    dist.gather_object(freeze(own), found)
    return [thaw(frozen) for frozen in found or ()]


def _schedule(step: int, steps: int, warm_up: int) -> float:
    """A short warm-up, then a straight line to zero."""
    return min((step + 1) / min(warm_up, steps), 1.0) * (1 - step / steps)


def _mean_over_ranks(losses: list[Tensor]) -> float:
    total = torch.stack(losses).mean()
    dist.all_reduce(total)
    return float(total) / dist.get_world_size()


@torch.no_grad()
def _mark_random_columns(model: SimulationModel, timeline: Timeline) -> None:
    """Adding noise to a column that the model nearly always gets right would only make it worse."""
    stride = max(1, len(timeline.transitions) * len(model.spec.entities) // 16_384)
    steps = timeline.windows(timeline.transitions[::stride], 1)
    predicted_BNC = model(steps.start, steps.actions_BTPA[:, 0]).continuous_BNC
    real_BNC = model.numbers.nearest(steps.values_BTNF[:, 0][..., model.encoder.continuous], predicted_BNC)
    error_BNC = (
        model.numbers.nearest(model.numbers.settled(predicted_BNC), real_BNC) - real_BNC
    ).abs() / model.change_scale
    error_BNC[~(steps.start.alive_BN[..., None] & model.regressed_NC)] = torch.nan
    if error_BNC.numel():
        model.random_C = (error_BNC.flatten(0, 1).nanmedian(0).values > _NOISY_SHARE).float()
