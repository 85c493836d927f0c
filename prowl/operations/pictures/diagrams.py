"""This module draws an episode of any world: entities as discs where there are positions, and otherwise a trace."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from prowl.mining.confirmed.column_names import exported_names
from prowl.mining.confirmed.failures import REWARD, STATUS, Fault
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

SIZE = 360
_MARGIN, _TRAIL = 24, 6
_BACKGROUND, _KINDS = "#20242b", ("#ffd95e", "#e5484d", "#b678f0", "#5ec8ff", "#4dea8a", "#ff9d5e")

# Draws one of the episodes at a moment, from 0 to 1, of the step from state t to state t + 1.
Draw = Callable[[Episode, int, float], Image.Image]


def diagram(spec: WorldSpec, episodes: Sequence[Episode], fault: Fault | None = None) -> Draw:
    """All the episodes are drawn to one scale."""
    return _discs(spec, episodes) if len(spec.position_columns) >= 2 else _trace(spec, episodes, fault)


def _scaler(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    low, span = values.min(), max(float(np.ptp(values)), 1e-9)
    return lambda point: _MARGIN + (point - low) / span * (SIZE - 2 * _MARGIN)


def _discs(spec: WorldSpec, episodes: Sequence[Episode]) -> Draw:
    columns, font = spec.position_columns[:2], ImageFont.load_default(22)
    scale = _scaler(np.concatenate([episode.values[episode.alive][:, columns] for episode in episodes]))

    def draw(episode: Episode, step: int, moment: float) -> Image.Image:
        image = Image.new("RGB", (2 * SIZE, 2 * SIZE), _BACKGROUND)
        pen, points = ImageDraw.Draw(image), 2 * scale(episode.values[..., columns])
        for slot in np.flatnonzero(episode.alive[step + 1]):
            colour = _KINDS[spec.kind_indices[slot] % len(_KINDS)]
            trail = [
                points[earlier, slot]
                for earlier in range(max(0, step - _TRAIL), step + 1)
                if episode.alive[earlier, slot]
            ]
            start = trail[-1] if trail else points[step + 1, slot]
            now = start + (points[step + 1, slot] - start) * moment
            pen.line([tuple(point) for point in (*trail, now, now)], colour, 2)
            pen.circle(tuple(now), 12, colour)
            if slot < len(spec.participants):
                pen.text((now[0], now[1] - 16), str(spec.entities[slot].name), colour, font, anchor="ms")
        return image.reduce(2)

    return draw


def _trace(spec: WorldSpec, episodes: Sequence[Episode], fault: Fault | None) -> Draw:
    title, read = _plotted(spec, episodes, fault)
    scale = _scaler(np.concatenate([read(episode) for episode in episodes]))

    def draw(episode: Episode, step: int, moment: float) -> Image.Image:
        image = Image.new("RGB", (SIZE, SIZE), _BACKGROUND)
        pen, across = ImageDraw.Draw(image), np.linspace(_MARGIN, SIZE - _MARGIN, len(episode) + 1)
        pen.line(list(zip(across, SIZE - scale(read(episode)[: step + 2]), strict=False)), _KINDS[3], 2)
        pen.text((6, 4), title, "#b9c0cc", ImageFont.load_default(12))
        return image

    return draw


def _plotted(
    spec: WorldSpec, episodes: Sequence[Episode], fault: Fault | None
) -> tuple[str, Callable[[Episode], np.ndarray]]:
    """Names and reads what is at fault, or else the number in which the first two episodes differ most."""
    names = exported_names(spec)
    if fault and (fault.column or fault.property in (REWARD, STATUS)):
        slot = [entity.name for entity in spec.entities].index(fault.entity)
        if not fault.column and fault.property == REWARD:
            return f"reward of {fault.entity}", lambda episode: episode.rewards[:, slot]
        if not fault.column:
            return f"whether {fault.entity} goes on", lambda episode: episode.alive[:, slot].astype(float)
        column, name = names.index(fault.column), fault.name
    else:
        gaps = np.abs(episodes[0].values - episodes[1].values).max(0) / (episodes[0].values.std(0) + 1e-3)
        slot, column = map(int, np.unravel_index(gaps.argmax(), gaps.shape))
        name = names[column]
    return f"{name} of {spec.entities[slot].name}", lambda episode: episode.values[:, slot, column]
