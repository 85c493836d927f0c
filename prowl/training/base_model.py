"""The first world model is trained on the captures, which also decide how much of the past it sees."""

import logging
from dataclasses import replace

import numpy as np
import torch

from prowl.execution.context import TrainingContext
from prowl.training import finetuning
from prowl.workspace.cycles import BASE
from world_model.data.state import ALIVE
from world_model.data.timeline import Timeline
from world_model.networks.calibration import calibration_rows
from world_model.networks.comparisons import comparable
from world_model.networks.model import SimulationModel
from world_model.scoring import hidden_state, regret
from world_model.simulation.checkpoint import load_model, new_model, pack, spec_for
from world_model.training.trainer import TrainingResult

_LOG = logging.getLogger(__name__)
_GAIN_FROM_THE_PAST = 0.6  # Seeing more of the past must cut the error to this share.
_LEAST_STEPS = 100  # With fewer gradient steps, a model's misses are no sign of hidden state.

Trained = tuple[SimulationModel, TrainingResult]


def train_base(runtime: TrainingContext, steps: int) -> Trained:
    """Trains a first model. Unless `model.memory` is set, it sees more of the past only if that makes it far better.

    Where the present state is enough, a model that sees the past leans on it, and then strays sooner in imagination.
    """
    spec, memory = runtime.spec, runtime.config.model.memory
    best, held_out = _trained(runtime, steps, spec.history, memory), runtime.episodes.captures_validation()
    if memory or not held_out:
        return best
    decides = memory is None and steps >= _LEAST_STEPS
    if runtime.config.family.doubts_the_past and spec.history:
        without = _trained(runtime, steps, 0, memory)
        error, plain_error = (
            np.mean([one.regret for one in regret.compare(model, held_out, horizon=1)]) for model, _ in (best, without)
        )
        if not error < _GAIN_FROM_THE_PAST * plain_error:
            best = without
        elif decides and spec.history == 1:  # It is the same network. The size tells that the agents need the past too.
            best = load_model(best[0].spec, replace(best[0].size, memory=1), best[1].weights), best[1]
    return _with_memory_if_better(runtime, steps, best) if decides else best


def _with_memory_if_better(runtime: TrainingContext, steps: int, plain: Trained) -> Trained:
    captures, held_out = runtime.episodes.captures(), runtime.episodes.captures_validation()
    evidence = hidden_state.search(plain[0], captures, held_out)
    if not evidence or evidence.delay <= runtime.spec.history:  # A model that sees so far back has been tried already.
        return plain
    _LOG.info("Some outcomes seem to depend on what happened %d steps before, so a memory is tried.", evidence.delay)
    remembering = _trained(runtime, steps, runtime.spec.history, evidence.window, evidence.delay)
    error_Y, plain_error_Y = (
        hidden_state.unexplained(model, captures, held_out)[evidence.outcomes] for model, _ in (remembering, plain)
    )
    if not (error_Y < _GAIN_FROM_THE_PAST * plain_error_Y).any():
        _LOG.info("The memory didn't make the model far better, so it is left out.")
        return plain
    _LOG.info("The model has a memory of %d steps.", evidence.window)
    return remembering


def _trained(runtime: TrainingContext, steps: int, history: int, memory: int | None, delay: int = 0) -> Trained:
    spec, size = replace(runtime.spec, history=history), replace(runtime.config.model, memory=memory)
    timeline = Timeline(spec_for(spec, size), runtime.episodes.captures())
    if not spec.position:  # An adapter's positions are compared by attention.
        dynamic = [
            index
            for index, column in enumerate(spec.columns)
            if not column.classes and spec.column_mask(dynamic=True)[:, index].all()
        ]
        spec = replace(spec, compared_columns=comparable(timeline.values[timeline.status == ALIVE], dynamic))
    model = new_model(spec, size, runtime.seed(BASE, "weights"))
    if model.memory and delay:
        model.memory.attention.focus(delay)
    model = finetuning.following(model, model.spec, timeline)
    model, training = finetuning.fit(runtime, BASE, model, timeline, torch.ones(len(timeline.transitions)), steps)
    if held_out := runtime.episodes.captures_validation():
        unseen = Timeline(model.spec, held_out)
        model.weigh_heads(unseen.windows(calibration_rows(unseen), 1))
    return model, replace(training, weights=pack(model.state_dict()))
