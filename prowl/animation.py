"""An animation of the arena beside its learned copy."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from prowl import cycles, ledger
from prowl.models import AGENTS, WORLD_MODEL
from prowl.runtime import Runtime
from prowl.stages.common import champion
from prowl.worlds.arena.drawing import Painter
from prowl.worlds.players import TeamPlayer
from prowl.worlds.recording import record
from world_model import regret
from world_model.episode import Episode
from world_model.spec import WorldSpec

_MOMENTS, _FRAME_MS = (1 / 3, 2 / 3, 1.0), 70
_MARGIN, _HEADER, _FOOTER = 8, 28, 24


@torch.no_grad()
def animate(runtime: Runtime, seed: int, steps: int) -> bytes:
    """A GIF. The champion agents play a new map in the reference. The model gets its start and their actions."""
    version, player = champion(runtime, WORLD_MODEL), TeamPlayer(runtime.team(champion(runtime, AGENTS)))
    with ledger.metered(runtime.workspace, cycles.completed(runtime.workspace), ledger.TEST, None) as meter:
        real = record(runtime.reference, player, runtime.seed(0, "animation", seed), steps, meter.count)
    (comparison,) = regret.compare(runtime.world(version).model, [real], horizon=len(real))
    spec, painter, frames = runtime.spec, Painter(real.tiles), []
    for step in range(len(real)):
        runtime.progress("Steps drawn", step, len(real))
        actions = {
            each.name: int(action) for each, action in zip(spec.participants, real.actions[step, :, 0], strict=True)
        }
        sides = [
            (_entities(spec, each, step), _entities(spec, each, step + 1)) for each in (real, comparison.predicted)
        ]
        right = int((comparison.errors[step, : len(actions), :-1] == 0).all(-1).sum())
        caption = (
            f"Step {step + 1}, from the same start and actions. Fighters predicted exactly: {right} of {len(actions)}."
        )
        for moment in _MOMENTS:
            panels = [painter.paint(before, after, actions, moment) for before, after in sides]
            frames.append(_framed(panels, ("Reference", f"Learned world ({version.ref})"), caption))
    return _gif(frames)


def _entities(spec: WorldSpec, episode: Episode, step: int) -> dict[Any, dict[str, Any]]:
    return {
        entity.name: {
            each.name: row[spec.span(entity.kind, each.name)].squeeze() for each in spec.kind(entity.kind).properties
        }
        for entity, row, alive in zip(spec.entities, episode.values[step], episode.alive[step], strict=True)
        if alive
    }


def _framed(panels: Sequence[Image.Image], titles: Sequence[str], caption: str) -> Image.Image:
    width, height = panels[0].size
    frame = Image.new("RGB", (_MARGIN + len(panels) * (width + _MARGIN), _HEADER + height + _FOOTER), "#14161a")
    pen = ImageDraw.Draw(frame)
    for index, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        left = _MARGIN + index * (width + _MARGIN)
        frame.paste(panel, (left, _HEADER))
        pen.text((left, 5), title, "#ffffff", ImageFont.load_default(15))
    pen.text((_MARGIN, _HEADER + height + 5), caption, "#b9c0cc", ImageFont.load_default(12))
    return frame


def _gif(frames: Sequence[Image.Image]) -> bytes:
    """One palette for all frames, so that only what moves is stored."""
    samples = np.concatenate([np.asarray(each) for each in frames[:: max(1, len(frames) // 6)]])
    palette = Image.fromarray(samples).quantize(127, Image.Quantize.MAXCOVERAGE)
    first, *rest = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in frames)
    data = io.BytesIO()
    first.save(data, "GIF", save_all=True, append_images=rest, duration=_FRAME_MS, loop=0, optimize=True)
    return data.getvalue()
