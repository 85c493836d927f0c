"""This benchmark measures how well the champion video renderer draws episodes that it has never seen."""

import time

import numpy as np
import torch

from prowl.stages.common import champion
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import TeamPlayer, fixed_player
from world_model.data.timeline import Timeline
from world_model.renderer.video import scoring
from world_model.renderer.video.footage import Cues, Footage, as_pictures
from world_model.renderer.video.model import VideoRenderer
from world_model.renderer.video.scoring import CLIP_FRAMES
from world_model.scoring import regret

_MOST_STEPS = 4 * CLIP_FRAMES  # of a test episode
_EXAMPLES, _LATE = 5, 10


def measure(runtime: Runtime, renderer: VideoRenderer, count: int) -> tuple[dict[str, float], np.ndarray]:
    """Returns the figures, and some frames with the shape [real or generated, examples, rows, columns, 3].

    Half of the episodes are the fixed players', and half the champion agents'. They are cut into clips.
    """
    cycle, side = cycles.completed(runtime.workspace), runtime.config.renderer.frame_side
    fixed, agents = fixed_player(runtime.reference)[1], TeamPlayer(runtime.team(champion(runtime, AGENTS)))
    episodes = [
        *play_tests(runtime, cycle, fixed, count - count // 2, "render, fixed", side, _MOST_STEPS),
        *play_tests(runtime, cycle, agents, count // 2, "render, agents", side, _MOST_STEPS),
    ]
    footage = Footage(runtime.spec, episodes, renderer.shape)
    starts_B = scoring.clip_starts(footage)
    own, repeated = scoring.score(renderer, footage, starts_B)
    figures = own.figures() | repeated.figures("last_frame_")
    figures["changed_gain_db"] = figures["changed_psnr_db"] - figures["last_frame_changed_psnr_db"]

    lengths_B = own.whole_BT.isfinite().sum(1)
    longest = int(lengths_B.max())
    figures["last_ten_psnr_db"] = float(scoring.psnr(own.whole_BT[:, max(0, longest - _LATE) :].nanmean()))
    comparisons = regret.compare(runtime.world(champion(runtime, WORLD_MODEL)).model, episodes, CLIP_FRAMES)
    predicted = Cues.of(Timeline(runtime.spec, [comparison.predicted for comparison in comparisons]))
    figures |= scoring.score(renderer, footage, starts_B, cues=predicted)[0].figures("predicted_states_")

    began = time.process_time()
    rows, generated_TCYX = scoring.play_clip(renderer, footage, int(starts_B[lengths_B.argmax()]), CLIP_FRAMES)
    seconds = time.process_time() - began
    filmed = runtime.episodes.filmed()
    figures |= {
        "frame_cpu_ms": 1000 * seconds / longest,
        "clips": len(starts_B),
        "mean_clip_frames": float(lengths_B.float().mean()),
        "longest_clip_frames": longest,
        "rows": renderer.shape[0],
        "columns": renderer.shape[1],
        "stored_frames": sum(len(episode) + 1 for episode in filmed),
        "stored_megabytes": sum(len(episode.frames) for episode in filmed) / 2**20,
    }
    shown_B = torch.linspace(0, longest - 1, _EXAMPLES).long()
    sides = (footage.bytes_BCYX[rows][shown_B], generated_TCYX[shown_B])
    return figures, np.stack([as_pictures(frames_BCYX) for frames_BCYX in sides])
