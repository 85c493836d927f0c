"""This checks whether a model is uncertain when it meets an action that it was never shown.

A model like the base one is trained on scripted play in which nobody moves left, and tested on ordinary play.
"""

from collections.abc import Mapping
from typing import Any

import torch

from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.training import finetuning
from prowl.worlds.arena import pieces
from prowl.worlds.playing.players import ScriptedPlayer
from prowl.worlds.reference.reference import Frame
from world_model.data.spec import AgentId
from world_model.data.timeline import Timeline
from world_model.networks.calibration import calibrate
from world_model.simulation.checkpoint import new_model, spec_for
from world_model.simulation.coverage import Coverage
from world_model.simulation.server import WorldServer

WITHHELD = pieces.MOVE + pieces.DIRECTIONS.index((-1, 0))
_TRAINING_EPISODES, _TEST_EPISODES, _MOST_STEPS = 20, 4, 600


class _NeverLeft(ScriptedPlayer):
    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        return {name: pieces.WAIT if action == WITHHELD else action for name, action in super().act(frame).items()}


def measure(runtime: Runtime, cycle: int) -> dict[str, float]:
    spec, reference = spec_for(runtime.spec, runtime.config.model), runtime.reference
    timeline = Timeline(
        spec, play_tests(runtime, cycle, _NeverLeft(reference), _TRAINING_EPISODES, "withheld, training")
    )
    model = new_model(spec, runtime.config.model, seed=0)
    calibrate(model, timeline.windows(timeline.transitions, 1))
    steps = min(_MOST_STEPS, runtime.training_length.base_gradient_steps)
    model = finetuning.fit(runtime, 0, model, timeline, torch.ones(len(timeline.transitions)), steps)[0]

    tests = Timeline(spec, play_tests(runtime, cycle, ScriptedPlayer(reference), _TEST_EPISODES, "withheld, test"))
    real, fighters = tests.windows(tests.transitions, 1), len(spec.participants)
    step = WorldServer(model, Coverage(spec).fit(timeline)).step(real.start, real.actions_BTPA[:, 0], uncertainty=True)
    assert step.disagreement_BN is not None and step.expected_error_BN is not None
    error_BP = (step.state.values_BNF - real.values_BTNF[:, 0])[:, :fighters, spec.position_columns].norm(dim=-1)
    uncertainty_BP = (step.disagreement_BN + step.expected_error_BN)[:, :fighters]
    action_BP, before_BPF = real.actions_BTPA[:, 0, :, 0], real.start.values_BNF[:, :fighters]
    free_BP = (before_BPF[..., spec.span("hero", "health")[0]] > 0) & (
        before_BPF[..., spec.span("hero", "forced")[0]] == pieces.FREE
    )
    moves_BP = free_BP & (action_BP >= pieces.MOVE) & (action_BP < pieces.SWING)
    groups = {"withheld_move": moves_BP & (action_BP == WITHHELD), "known_move": moves_BP & (action_BP != WITHHELD)}
    figures = {"error": error_BP, "uncertainty": uncertainty_BP}
    return {
        f"{group}_{name}": float(values[mask].mean())
        for group, mask in groups.items()
        for name, values in figures.items()
    }
