"""Finds the numbers of the state that say where something is in the picture, by a Hough transform.

Gradient descent can't find a small object from far away. So each sprite starts on a straight line from one number to
the picture's columns, and from another to its rows, along which much differs from the usual picture.
"""

import torch
from torch import Tensor

from world_model.renderer.video.footage import Footage

_FRAMES, _BINS, _SLOPES = 3000, 96, 80
_SPAN = 3.0  # Only values within this many standard deviations vote.
_STRIP = 2  # These columns on each side of an object are searched for its row.


def find_anchors(footage: Footage, numbers_BD: Tensor, count: int) -> Tensor:
    """Returns [K, 2, D + 1] affine maps from the standardised numbers of each row to a column and a row of pixels."""
    rows_B = footage.timeline.spread(_FRAMES)
    numbers_BD, unusual_BYX = numbers_BD[rows_B], _unusual(footage, rows_B)
    _, height, width = unusual_BYX.shape
    maps_K2D = torch.zeros(count, 2, numbers_BD.shape[1] + 1)
    maps_K2D[..., -1] = torch.tensor([width / 2, height / 2])
    across = _lines(numbers_BD, unusual_BYX.mean(1))
    for sprite, (_, number, slope, offset) in enumerate(across[:count]):
        columns_BS = (slope * numbers_BD[:, number, None] + offset).round().long() + torch.arange(-_STRIP, _STRIP + 1)
        inside_B = ((columns_BS >= 0) & (columns_BS < width)).all(1)
        strips_BYS = unusual_BYX.gather(2, columns_BS.clamp(0, width - 1)[:, None].expand(-1, height, -1))
        strips_BY = (strips_BYS.mean(2) - unusual_BYX.mean(2))[inside_B]
        _, other, rise, level = _lines(numbers_BD[inside_B], strips_BY, centred=False)[0]
        maps_K2D[sprite, 0, [number, -1]] = torch.tensor([slope, offset])
        maps_K2D[sprite, 1, [other, -1]] = torch.tensor([rise, level])
    return maps_K2D


def _unusual(footage: Footage, rows_B: Tensor) -> Tensor:
    """Returns how far each pixel is from the median of its episode."""
    timeline, parts = footage.timeline, []
    for episode in timeline.episode[rows_B].unique().tolist():
        first = int(timeline.firsts[episode])
        spread = torch.linspace(first, first + int(timeline.remaining[first]), 9).long()
        own_BCYX = footage.frames(rows_B[timeline.episode[rows_B] == episode])
        parts.append((own_BCYX - footage.frames(spread).median(0).values).square().mean(1))
    return torch.cat(parts)


def _lines(numbers_BD: Tensor, profiles_BX: Tensor, centred: bool = True) -> list[tuple[float, int, float, float]]:
    """Returns each number's best line through the profiles as (votes, number, slope, offset), with the best first."""
    length = profiles_BX.shape[1]
    if centred:  # What is always at one place needs no sprite.
        profiles_BX = profiles_BX - profiles_BX.mean(0)
    steep_S = torch.logspace(-2, 0, _SLOPES) * length
    slopes_S, offsets_O = torch.cat([torch.zeros(1), steep_S, -steep_S]), torch.arange(-length, 2 * length)
    levels_L = torch.linspace(-_SPAN, _SPAN, _BINS)
    starts_SL = (slopes_S[:, None] * levels_L).round().long() + 3 * length
    found = []
    for number, values_B in enumerate(numbers_BD.T):
        bins_B = ((values_B + _SPAN) / (2 * _SPAN) * (_BINS - 1)).round().long()
        voting_B = (bins_B >= 0) & (bins_B < _BINS)
        sums_LX = torch.zeros(_BINS, length).index_add_(0, bins_B[voting_B], profiles_BX[voting_B])
        windows_LWO = torch.nn.functional.pad(sums_LX, (4 * length, 4 * length)).unfold(1, len(offsets_O), 1)
        votes_SO = windows_LWO[torch.arange(_BINS), starts_SL].sum(1)
        slope, offset = divmod(int(votes_SO.argmax()), len(offsets_O))
        found.append((float(votes_SO.max()), number, float(slopes_S[slope]), float(offsets_O[offset])))
    return sorted(found, reverse=True)
