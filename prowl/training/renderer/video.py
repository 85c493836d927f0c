"""This module trains one version of the video renderer on the recorded frames, and finds its worst ones."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from infra.registry.tables import Document
from prowl.errors import ProwlError
from prowl.execution.context import HasData, TrainingContext
from prowl.execution.ranks import run_on_ranks
from prowl.training.renderer.worst_frames import KEPT, beside
from prowl.workspace.staging import StagedWrites
from world_model.data.episode import Episode
from world_model.data.frames import frame_shape
from world_model.renderer.job import RendererJob
from world_model.renderer.kinds import AnyRenderer
from world_model.renderer.video import scoring
from world_model.renderer.video.footage import Footage, as_pictures
from world_model.renderer.video.model import VideoRenderer
from world_model.renderer.video.training import train_video
from world_model.simulation.checkpoint import unpack

NO_FRAMES = (
    "No training episode has frames yet. They are recorded during the cycles that run with renderer.enabled=true, "
    "while renderer.megabytes has room for them."
)
_SEARCHED_CLIPS, _SEARCHED_FRAMES = 96, 8
_EPISODES_AT_HAND = 2000  # frames, for work that needs only a sample


def training_episodes(runtime: HasData, seed: int, including: Iterable[int] = ()) -> list[Episode]:
    """Returns filmed episodes in the order played: those named, and then random ones up to `renderer.frames`."""
    filmed = [episode for episode in runtime.episodes.filmed() if not episode.validation]
    if not filmed:
        raise ProwlError(NO_FRAMES)
    wanted, shuffled = set(including), [filmed[index] for index in np.random.default_rng(seed).permutation(len(filmed))]
    shuffled.sort(key=lambda episode: episode.id not in wanted)
    return sorted(_up_to(shuffled, runtime.config.renderer.frames), key=lambda episode: episode.id)


def validation_episodes(runtime: HasData) -> list[Episode]:
    """Returns the newest validation episodes that have frames."""
    return _up_to([episode for episode in runtime.episodes.filmed()[::-1] if episode.validation], _EPISODES_AT_HAND)


def fit(
    runtime: TrainingContext,
    cycle: int,
    episodes: Sequence[Episode],
    parent: AnyRenderer | None = None,
    worst: Sequence[Document] = (),
) -> tuple[VideoRenderer, Document]:
    """Trains a renderer for frames like the newest episode's, continuing from a parent of the same size.

    `worst` lists the parent's worst frames.
    """
    settings, seed, shape = runtime.config.renderer, runtime.seed(cycle, "renderer"), frame_shape(episodes[-1].frames)
    renderer = VideoRenderer(runtime.spec, shape, settings.width, seed)
    if isinstance(parent, VideoRenderer) and (parent.shape, parent.width) == (shape, settings.width):
        renderer.load_state_dict(parent.state_dict())
        steps = settings.steps
    else:
        renderer.prepare(Footage(runtime.spec, episodes, shape))
        steps = settings.base_steps
    job = RendererJob(renderer.to_checkpoint(), steps, settings, runtime.config.finetune.zero_stage, seed)
    index_of = {episode.id: index for index, episode in enumerate(episodes)}
    hard = [
        (index_of[frame["episode"]], frame["step"]) for frame in worst if frame["episode"] in index_of and frame["step"]
    ]
    identity = (job.checkpoint.files["weights"], sum(map(len, episodes)), settings, steps, seed)
    result = run_on_ranks(
        runtime,
        partial(train_video, job, episodes, hard),
        partial(runtime.progress, "Renderer: gradient steps", total=steps),
        runtime.training_states.checkpointer(cycle, "renderer", *identity),
    )
    renderer.load_state_dict(unpack(result.weights))
    facts = {"losses": result.losses, "device": result.device, "ranks": result.ranks, "zero_stage": result.zero_stage}
    return renderer, facts


def mine(
    runtime: HasData, cycle: int, draft: StagedWrites, renderer: VideoRenderer, episodes: Sequence[Episode]
) -> list[Document]:
    """Returns the worst frames, worst first, with at most one from a clip. Each has a picture from `beside`."""
    order = np.random.default_rng(runtime.seed(cycle, "worst frames")).permutation(len(episodes))
    searched = _up_to([episodes[index] for index in order], _EPISODES_AT_HAND)
    footage = Footage(runtime.spec, searched, renderer.shape)
    starts_B = scoring.clip_starts(footage, _SEARCHED_FRAMES, _SEARCHED_CLIPS)
    error_B, frame_B = scoring.score(renderer, footage, starts_B, _SEARCHED_FRAMES)[0].whole_BT.nan_to_num().max(1)
    timeline, found = footage.timeline, []
    for clip in error_B.argsort(descending=True, stable=True)[:KEPT].tolist():
        # It is generated again, because the search keeps no pixels.
        rows, generated_TCYX = scoring.play_clip(renderer, footage, int(starts_B[clip]), int(frame_B[clip]) + 1)
        episode, step = searched[int(timeline.episode[rows][-1])].id, int(timeline.step[rows][-1])
        picture = beside(as_pictures(footage.bytes_BCYX[rows])[-1], as_pictures(generated_TCYX)[-1])
        found.append(
            {
                "episode": episode,
                "step": step,
                "psnr_db": float(scoring.psnr(error_B[clip])),
                "picture": draft.put(picture, f"a worst frame of the renderer, in episode {episode} at step {step}"),
            }
        )
    return found


def _up_to(episodes: Sequence[Episode], frames: int) -> list[Episode]:
    """Returns the first episodes, as far as the one that reaches so many frames."""
    return list(episodes[: int(np.searchsorted(np.cumsum([len(one) + 1 for one in episodes]), frames)) + 1])
