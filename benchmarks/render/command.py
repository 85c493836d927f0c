"""This benchmark measures how well the champion renderer draws maps that it has never seen."""

import itertools
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
import typer
from matplotlib.figure import Figure

from agents.imagination import Imagination
from benchmarks.common.reports import PlotOption, emit_figures, save_plot
from benchmarks.common.workspaces import trained
from benchmarks.render import agreement, video
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.stages.common import champion
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.training.renderer import fitting, scoring
from prowl.workspace import cycles, models
from prowl.workspace.models import AGENTS, RENDERER, WORLD_MODEL
from prowl.worlds.playing.players import TeamPlayer, fixed_player
from prowl.worlds.reference.reference import first_states
from world_model.data.timeline import Timeline
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.model import Renderer
from world_model.renderer.video.model import VideoRenderer

_CLIPS_EACH, _CLIP_FRAMES, _LONG_VIEWERS = 8, 24, 8
_SWITCHED_OFF: dict[str, dict[str, Any]] = {
    "no_history_dropout_": {"history_dropout": 0.0},
    "no_entity_weight_": {"entity_weight": 0.0},
}


def command(
    overrides: Overrides = None,
    preset: PresetOption = None,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes, each from a new seed.")] = 12,
    long_frames: Annotated[int, typer.Option(min=2, help="Frames in a row on its own history.")] = 1000,
    variants: Annotated[
        bool, typer.Option(help="Also train without history dropout, and without entity weight.")
    ] = True,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """The renderer's frames against the reference's: sharpness, drift, and agreement between views."""
    with trained(workspace, preset, overrides, needs_renderer=True) as runtime:
        figures, frames = measure(runtime, episodes, long_frames, variants)
    emit_figures("render", figures, as_json)
    if plot:
        save_plot(plot, lambda figure: _draw(figure, frames))


def _draw(figure: Figure, frames: Any) -> None:
    figure.set_size_inches(11, 4.4)
    rows = figure.subplots(2, len(frames[0]), squeeze=False)
    for row, pictures, label in zip(rows, frames, ("Drawn", "Generated"), strict=True):
        for axes, picture in zip(row, pictures, strict=True):
            axes.imshow(picture, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(label)


def measure(runtime: Runtime, count: int, long_frames: int, variants: bool) -> tuple[dict[str, float], np.ndarray]:
    """Returns the figures, and some frames with the shape [drawn or generated, examples, rows, columns, 3].

    Half of the episodes are the fixed players', and half the champion agents'.
    """
    version, cycle, reference = champion(runtime, RENDERER), cycles.completed(runtime.workspace), runtime.reference
    renderer, team = models.load_renderer(runtime.workspace, version), runtime.team(champion(runtime, AGENTS))
    if isinstance(renderer, VideoRenderer):
        figures, frames = video.measure(runtime, renderer, count)
        return {"renderer_version": version.version, **figures}, frames
    episodes = [
        *play_tests(runtime, cycle, fixed_player(reference)[1], count - count // 2, "render, fixed"),
        *play_tests(runtime, cycle, TeamPlayer(team), count // 2, "render, agents"),
    ]
    timeline, generator = Timeline(runtime.spec, episodes), torch.Generator().manual_seed(0)
    clips = Clips.random(timeline, _CLIPS_EACH * count, _CLIP_FRAMES, generator)
    own, repeated = scoring.score(renderer, reference, clips, runtime.progress)
    figures = {"renderer_version": version.version, "pixels": renderer.camera.size, **own.figures()}
    figures |= repeated.figures("last_frame_") | _long_run(runtime, renderer, long_frames)
    figures |= agreement.measure(runtime, renderer, timeline)
    for prefix, change in _SWITCHED_OFF.items() if variants else ():
        learned_from = runtime.episodes.training_sample(runtime.seed(version.cycle, "clips"))
        variant, _ = fitting.fit(runtime, version.cycle, replace(runtime.config.renderer, **change), learned_from)
        figures |= scoring.score(variant, reference, clips, runtime.progress)[0].figures(prefix)

    busiest = clips[own.entity_patches_BT[:, -1].nan_to_num().argsort(descending=True, stable=True)[:5]]
    *_, (_, drawn, generated) = scoring.frames(renderer, reference, busiest)
    return figures, torch.stack([drawn, generated]).numpy()


def _long_run(runtime: Runtime, renderer: Renderer, frames: int) -> dict[str, float]:
    """Plays one imagined episode, as in live play. The reference draws its states to compare with.

    Scenes differ, so the last tenth is also generated again from a history of only a few frames.
    """
    spec, world = runtime.spec, runtime.world(champion(runtime, WORLD_MODEL))
    start = first_states(spec, [runtime.reference.reset(runtime.seed(0, "render, long"))])
    networks = runtime.team(champion(runtime, AGENTS)).networks
    (episode,) = Imagination(world.model).play(networks, start, frames, torch.Generator().manual_seed(0)).episodes()
    timeline, tenth = Timeline(spec, [episode]), max(1, len(episode) // 10)
    lasting = np.flatnonzero(episode.alive[:-1, : len(spec.participants)].all(0)).tolist() or [0]
    viewer_B = torch.tensor(list(itertools.islice(lasting, 0, None, max(1, len(lasting) // _LONG_VIEWERS))))

    def errors(first: int) -> torch.Tensor:
        clips = Clips.starting(timeline, torch.full_like(viewer_B, first), viewer_B, len(episode) - first)
        return scoring.score(renderer, runtime.reference, clips, runtime.progress)[0].whole_BT

    long_BT, short_BT = errors(0), errors(len(episode) - tenth)
    early, late, afresh = (
        float(scoring.psnr(errors.nanmean())) for errors in (long_BT[:, :tenth], long_BT[:, -tenth:], short_BT)
    )
    return {"long_frames": len(episode), "drift_db": early - late, "drift_against_fresh_history_db": afresh - late}
