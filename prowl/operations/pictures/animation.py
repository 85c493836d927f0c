"""`prowl animate` shows the champions in the reference and in the learned world."""

from prowl.operations.pictures.side_by_side import SideBySide
from prowl.stages.common import champion
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import record
from world_model.scoring import regret


def animate(runtime: Runtime, seed: int, steps: int) -> bytes:
    """Returns a GIF of a new episode in the reference. The model gets only its start and the agents' actions."""
    version, player = champion(runtime, WORLD_MODEL), TeamPlayer(runtime.team(champion(runtime, AGENTS)))
    _, renderer = models.video_champion(runtime.workspace) or (None, None)
    side = runtime.config.renderer.frame_side if renderer else 0
    with ledger.metered(runtime.workspace, cycles.completed(runtime.workspace), ledger.TEST, None) as meter:
        real = record(runtime.reference, player, runtime.seed(0, "animation", seed), steps, meter.count, None, side)
    (comparison,) = regret.compare(runtime.world(version).model, [real], horizon=len(real))
    agents = len(runtime.spec.participants)

    def caption(step: int) -> str:
        runtime.progress("Steps drawn", step, len(real))
        right = int((comparison.errors[step, :agents, :-1] <= runtime.config.mining.tolerance).all(-1).sum())
        return f"Step {step + 1}, from the same start and actions. Agents predicted right: {right} of {agents}."

    picture = SideBySide(runtime.config.world.name, runtime.spec, real, comparison.predicted, version.ref, renderer)
    return picture.gif(caption, frames_per_step=1 if renderer else 3)
