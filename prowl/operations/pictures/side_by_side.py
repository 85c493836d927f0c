"""This module draws the reference beside the learned world, as a PNG or a GIF."""

import io
import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from prowl.mining.confirmed.failures import Fault
from prowl.operations.pictures.diagrams import SIZE, Draw, diagram
from prowl.worlds.adapter import entities_in
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.renderer.video.clips import real_and_predicted
from world_model.renderer.video.model import VideoRenderer

MAX_STEPS = 200
_STEP_MS = 210
_MARGIN, _HEADER, _FOOTER = 8, 28, 24


class SideBySide:
    def __init__(
        self,
        world: str,
        spec: WorldSpec,
        real: Episode,
        predicted: Episode,
        model_ref: str,
        renderer: VideoRenderer | None = None,
        fault: Fault | None = None,
    ) -> None:
        """With a renderer it shows frames, and otherwise diagrams. One without positions plots the `fault`."""
        self._episodes, self._titles = (real, predicted), ("Reference", f"Learned world ({model_ref})")
        if renderer:
            self._draw = _frames(renderer, real, predicted)
            self._titles = ("Reference" if real.frames else "Reference (generated from its states)", self._titles[1])
        else:
            self._draw = _arena(spec, real) if world == "arena" else diagram(spec, self._episodes, fault)

    def png(self, step: int, caption: str) -> bytes:
        """Draws both worlds at the end of the step from state `step`."""
        data = io.BytesIO()
        self._frame(step, 1.0, caption).quantize(128).save(data, "PNG")
        return data.getvalue()

    def gif(self, caption: Callable[[int], str], frames_per_step: int = 1) -> bytes:
        """Animates the first `MAX_STEPS` steps. All frames share a palette, so that only what moves is stored."""
        steps = range(min(len(self._episodes[0]), MAX_STEPS))
        frames = [
            self._frame(step, (part + 1) / frames_per_step, caption(step))
            for step in steps
            for part in range(frames_per_step)
        ]
        samples = np.concatenate([np.asarray(frame) for frame in frames[:: max(1, len(frames) // 6)]])
        palette = Image.fromarray(samples).quantize(127, Image.Quantize.MAXCOVERAGE)
        first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
        data = io.BytesIO()
        first.save(
            data, "GIF", save_all=True, append_images=rest, duration=_STEP_MS // frames_per_step, loop=0, optimize=True
        )
        return data.getvalue()

    def _frame(self, step: int, moment: float, caption: str) -> Image.Image:
        panels: Sequence[Image.Image] = [self._draw(episode, step, moment) for episode in self._episodes]
        width, height = panels[0].size
        frame = Image.new("RGB", (_MARGIN + len(panels) * (width + _MARGIN), _HEADER + height + _FOOTER), "#14161a")
        pen = ImageDraw.Draw(frame)
        for index, (panel, title) in enumerate(zip(panels, self._titles, strict=True)):
            left = _MARGIN + index * (width + _MARGIN)
            frame.paste(panel, (left, _HEADER))
            pen.text((left, 5), title, "#ffffff", ImageFont.load_default(15))
        pen.text((_MARGIN, _HEADER + height + 5), caption, "#b9c0cc", ImageFont.load_default(12))
        return frame


def _frames(renderer: VideoRenderer, real: Episode, predicted: Episode) -> Draw:
    """Only the first `MAX_STEPS` steps have frames. They are enlarged by a whole number, to keep them sharp."""
    frames = dict(zip((real, predicted), real_and_predicted(renderer, real, predicted, 0, MAX_STEPS), strict=True))
    rows, columns = renderer.shape
    scale = math.ceil(min(SIZE / columns, 2 * SIZE / rows))

    def draw(episode: Episode, step: int, moment: float) -> Image.Image:
        picture = Image.fromarray(frames[episode][step + 1])
        return picture.resize((scale * columns, scale * rows), Image.Resampling.NEAREST)

    return draw


def _arena(spec: WorldSpec, real: Episode) -> Draw:
    from prowl.worlds.arena.drawing import Painter

    painter = Painter(real.tiles)

    def draw(episode: Episode, step: int, moment: float) -> Image.Image:
        actions = {
            participant.name: int(action)
            for participant, action in zip(spec.participants, episode.actions[step, :, 0], strict=True)
        }
        before, after = (
            entities_in(spec, episode.values[moment], episode.alive[moment]) for moment in (step, step + 1)
        )
        return painter.paint(before, after, actions, moment)

    return draw
