"""These rules judge a renderer. A sample is one clip of a validation episode, and a gain is in decibels."""

import numpy as np
import torch

from prowl.execution.context import HasReference
from prowl.promotion.verdicts import Finding, not_worse, paired
from prowl.training.renderer.fitting import CLIP_FRAMES
from prowl.training.renderer.scoring import Errors, psnr, score
from prowl.training.renderer.video import validation_episodes
from world_model.data.timeline import Timeline
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.model import Renderer
from world_model.renderer.kinds import AnyRenderer
from world_model.renderer.video import scoring as video_scoring
from world_model.renderer.video.footage import Footage
from world_model.renderer.video.model import VideoRenderer

_CLIPS, _VIDEO_FRAMES = 48, 16


def judge(
    runtime: HasReference, candidate: AnyRenderer, champion: AnyRenderer | None
) -> tuple[list[Finding], dict[str, float]]:
    """Returns the findings, and the candidate's scores.

    Without a champion, or if that was made for another camera, the rival is repeating the last frame.
    """
    if isinstance(candidate, VideoRenderer):
        return _judge_video(runtime, candidate, champion)
    episodes, settings = runtime.episodes.recent_validation(), runtime.config.promotion
    if not episodes:
        return [Finding("sharper_overall" if champion else "beats_last_frame", "inconclusive", 0)], {}
    generator = torch.Generator().manual_seed(runtime.seed(0, "renderer rules"))
    clips = Clips.random(Timeline(runtime.spec, episodes), _CLIPS, CLIP_FRAMES, generator)
    own, repeated = score(candidate, runtime.reference, clips, runtime.progress)
    if not isinstance(champion, Renderer) or champion.camera != candidate.camera:
        whole, _ = _gains(own, repeated)
        return [paired("beats_last_frame", whole, settings.confidence, settings.min_pairs)], own.figures()
    whole, entity = _gains(own, score(champion, runtime.reference, clips, runtime.progress)[0])
    return [
        paired("sharper_overall", whole, settings.confidence, settings.min_pairs),
        not_worse("keeps_entities", entity.tolist(), settings.confidence, settings.min_pairs),
    ], own.figures()


def _judge_video(
    runtime: HasReference, candidate: VideoRenderer, champion: AnyRenderer | None
) -> tuple[list[Finding], dict[str, float]]:
    """Most of a recorded frame stands still, so it must beat the last frame on the pixels that change."""
    episodes, settings = validation_episodes(runtime), runtime.config.promotion
    if not episodes:
        return [Finding("sharper_overall" if champion else "beats_last_frame", "inconclusive", 0)], {}
    footage = Footage(runtime.spec, episodes, candidate.shape)
    starts_B = footage.timeline.spread(_CLIPS)
    own, repeated = video_scoring.score(candidate, footage, starts_B, _VIDEO_FRAMES)
    if not isinstance(champion, VideoRenderer) or champion.shape != candidate.shape:
        _, changed = own.gains_over(repeated)
        return [paired("beats_last_frame", changed, settings.confidence, settings.min_pairs)], own.figures()
    whole, changed = own.gains_over(video_scoring.score(champion, footage, starts_B, _VIDEO_FRAMES)[0])
    return [
        paired("sharper_overall", whole, settings.confidence, settings.min_pairs),
        not_worse("keeps_entities", changed.tolist(), settings.confidence, settings.min_pairs),
    ], own.figures()


def _gains(own: Errors, rival: Errors) -> tuple[np.ndarray, np.ndarray]:
    pairs = ((own.whole_BT, rival.whole_BT), (own.entity_BT, rival.entity_BT))
    whole, entity = ((psnr(first.nanmean(1)) - psnr(second.nanmean(1))).numpy() for first, second in pairs)
    return whole[np.isfinite(whole)], entity[np.isfinite(entity)]
