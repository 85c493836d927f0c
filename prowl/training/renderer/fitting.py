"""This module trains one version of the renderer: first its autoencoder, and then its flow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from infra.registry.tables import Document
from prowl.execution.context import HasReference, TrainingContext
from prowl.execution.ranks import run_on_ranks
from prowl.worlds.playing.drawn_frames import draw_shots, every_frame, require_camera
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.framing import Shots, to_patches
from world_model.renderer.drawn.model import Renderer, RendererSize
from world_model.renderer.drawn.training import train_autoencoder, train_flow
from world_model.renderer.job import RendererJob
from world_model.renderer.kinds import AnyRenderer
from world_model.settings import RendererConfig
from world_model.simulation.checkpoint import unpack
from world_model.training.resuming import Checkpointer

CLIP_FRAMES = 8
_CHUNK = 16  # clips drawn at a time
_PATCHES_KEPT = 48  # of each frame that the autoencoder learns from, which is one in four
_WORST_SHARE = 0.1


def fit(
    runtime: TrainingContext,
    cycle: int,
    settings: RendererConfig,
    episodes: Sequence[Episode],
    parent: AnyRenderer | None = None,
    worst: Sequence[Document] = (),
) -> tuple[Renderer, Document]:
    """Trains a renderer, continuing from a parent of the same size and camera.

    `worst` lists the parent's worst frames, which are in `episodes`.
    """
    seed, timeline = runtime.seed(cycle, "renderer"), Timeline(runtime.spec, episodes)
    generator = torch.Generator().manual_seed(seed)
    renderer, steps = _starting_point(
        runtime, settings, timeline, parent if isinstance(parent, Renderer) else None, seed
    )
    clips = _clips(timeline, episodes, math.ceil(settings.frames / CLIP_FRAMES), worst, generator)
    job = RendererJob(
        renderer.to_checkpoint(), math.ceil(steps / 2), settings, runtime.config.finetune.zero_stage, seed
    )

    def checkpointer(part: str, job: RendererJob) -> Checkpointer:
        identity = (job.checkpoint.files["weights"], len(timeline.transitions), settings, job.steps, seed)
        return runtime.training_states.checkpointer(cycle, f"renderer's {part}", *identity)

    patches = []
    for shots, patches_BSD in _drawn(runtime, clips[::4], "Renderer: frames drawn for the autoencoder"):
        weights_BS = renderer.framing.weights(shots, settings.entity_weight)
        kept = torch.multinomial(weights_BS.flatten(), len(weights_BS) * _PATCHES_KEPT, True, generator=generator)
        patches.append(patches_BSD.flatten(0, 1)[kept])
    report = partial(runtime.progress, "Renderer: gradient steps for the autoencoder", total=job.steps)
    first = run_on_ranks(
        runtime, partial(train_autoencoder, job, torch.cat(patches)), report, checkpointer("autoencoder", job)
    )
    renderer.autoencoder.load_state_dict(unpack(first.weights))
    patches.clear()

    with torch.no_grad():
        drawn = _drawn(runtime, clips, "Renderer: frames drawn for the flow")
        latents_BTSL = torch.cat([renderer.autoencoder.encode(pixels).half() for _, pixels in drawn])
    job = replace(job, checkpoint=renderer.to_checkpoint(), steps=steps)
    report = partial(runtime.progress, "Renderer: gradient steps for the flow", total=steps)
    training = partial(train_flow, job, clips, latents_BTSL.unflatten(0, (len(clips), -1)))
    second = run_on_ranks(runtime, training, report, checkpointer("flow", job))
    renderer.flow.load_state_dict(unpack(second.weights))
    return renderer, {
        "losses": second.losses,
        "autoencoder_loss": first.losses[-1],
        "device": second.device,
        "ranks": second.ranks,
        "zero_stage": second.zero_stage,
    }


def _starting_point(
    runtime: HasReference, settings: RendererConfig, timeline: Timeline, parent: Renderer | None, seed: int
) -> tuple[Renderer, int]:
    size = RendererSize(settings.width, settings.latent, settings.sampling_steps)
    renderer = Renderer(runtime.spec, require_camera(runtime.reference), size, seed)
    if parent and (parent.camera, parent.size.width, parent.size.latent) == (renderer.camera, size.width, size.latent):
        renderer.load_state_dict(parent.state_dict())
        return renderer, settings.steps
    states = timeline.states(timeline.transitions[:: 1 + len(timeline.transitions) // 2000])
    has_BNF = states.alive_BN[..., None] & torch.from_numpy(runtime.spec.column_mask())
    renderer.flow.scene.columns.fit(states.values_BNF.flatten(0, 1), has_BNF.flatten(0, 1))
    return renderer, settings.base_steps


def _clips(
    timeline: Timeline, episodes: Sequence[Episode], count: int, worst: Sequence[Document], generator: torch.Generator
) -> Clips:
    repeats = int(_WORST_SHARE * count) if worst else 0
    clips = Clips.random(timeline, count - repeats, CLIP_FRAMES, generator)
    if not repeats:
        return clips
    firsts = dict(zip((episode.id for episode in episodes), timeline.firsts.tolist(), strict=True))
    places = torch.tensor([(firsts[frame["episode"]] + frame["clip_start"], frame["slot"]) for frame in worst])
    rows_B, viewer_B = places[(torch.arange(repeats) % len(places)).sort().values].T
    again = Clips.starting(timeline, rows_B, viewer_B, CLIP_FRAMES)
    return Clips(timeline, torch.cat([clips.rows_BT, again.rows_BT]), torch.cat([clips.viewer_B, again.viewer_B]))


def _drawn(runtime: HasReference, clips: Clips, task: str) -> Iterator[tuple[Shots, Tensor]]:
    for start in range(0, len(clips), _CHUNK):
        runtime.progress(task, start * CLIP_FRAMES, len(clips) * CLIP_FRAMES)
        shots = every_frame(clips[start : start + _CHUNK])
        yield shots, to_patches(draw_shots(runtime.reference, shots), require_camera(runtime.reference))
