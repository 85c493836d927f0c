"""This module chooses the transitions that the world model learns from, and runs its training."""

import itertools
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from prowl.config.schema import Config
from prowl.execution.context import CanTrain
from prowl.execution.ranks import run_on_ranks
from prowl.workspace.cycles import cycle_name
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.data.timeline import Timeline
from world_model.networks.calibration import calibrate, calibration_rows
from world_model.networks.model import SimulationModel
from world_model.networks.numbers import with_numbers
from world_model.scoring import regret
from world_model.simulation.checkpoint import load_model, pack
from world_model.training.trainer import TrainingJob, TrainingResult, train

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
    """Returns each transition's chance of being drawn.

    A `share` of it follows the model's one-step error, and the rest goes to all play evenly.

    That share is for the drawn failures and the `new` episodes, and each draw adds to an episode's weight. The buffer
    has already dropped what was chance, so only the other episodes need it forgiven.
    """
    even = torch.full((len(timeline.transitions),), 1 / len(timeline.transitions))
    failures = [1.0 + drawn[episode.id] if episode.id in drawn else 0.0 for episode in episodes]
    others = [float(episode.id in new and episode.id not in drawn) for episode in episodes]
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
    config: Config,
    model: SimulationModel,
    timeline: Timeline,
    episodes: Sequence[Episode],
    drawn: Mapping[int, int],
    new: Container[int] = (),
) -> Tensor:
    """Returns how likely each transition is to be trained on, by the rule that `finetune.sampling` names."""
    settings = config.finetune
    if settings.sampling == "buffer":
        forgive = config.mining.forgive_chance
        return mixture(model, timeline, episodes, drawn, settings.failure_share, new, forgive)
    even = torch.full((len(timeline.transitions),), 1 / len(timeline.transitions))
    if settings.sampling == "uniform":
        return even
    errors = regret.from_starts(model, timeline, timeline.transitions, 1) + 1e-9
    return (1 - settings.failure_share) * even + settings.failure_share * errors / errors.sum()


def following(model: SimulationModel, spec: WorldSpec, timeline: Timeline) -> SimulationModel:
    """Returns a copy of the model with another spec of the same layout, and with its scales fitted to all the data."""
    spec = with_numbers(spec, timeline.windows(calibration_rows(timeline), 1))
    moved = load_model(spec, model.size, pack(model.state_dict()))
    calibrate(moved, timeline)
    return moved


def fit(
    runtime: CanTrain,
    cycle: int,
    model: SimulationModel,
    timeline: Timeline,
    chances: Tensor,
    steps: int,
    optimizer: bytes | None = None,
) -> tuple[SimulationModel, TrainingResult]:
    """Trains a copy of the model on the configured ranks, resuming from a checkpoint if there is one.

    `optimizer` is the state that its last training kept.
    """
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
        optimizer,
    )
    report = partial(runtime.progress, f"{cycle_name(cycle)}: gradient steps for the world model", total=steps)
    # Ranks and devices are left out: with others, the weights still carry over.
    recipe = replace(settings, ranks=1, zero_stage=0, gpu=False, bf16=False, compile=False)
    keeper = runtime.training_states.checkpointer(
        cycle, "fine-tuning", job.weights, len(chances), recipe, steps, job.seed
    )
    result = run_on_ranks(runtime, partial(train, job), report, keeper)
    return load_model(model.spec, model.size, result.weights), result
