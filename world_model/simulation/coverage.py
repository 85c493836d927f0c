"""This counts where a model's training data lie, so that it can tell a step that it has never seen.

A network's heads often agree on an input that none of them was trained on, so their disagreement doesn't tell.
"""

import torch
from torch import Tensor, nn

from world_model.data.spec import WorldSpec
from world_model.data.state import ALIVE
from world_model.data.timeline import Timeline, batches
from world_model.networks.calibration import calibration_rows
from world_model.networks.encoding import columns_at, constant, indices, masked_moments

_BINS, _PAIR_BINS = 64, 16  # over the range that was seen. One more on each side takes what lies beyond it.
_MOST_PAIRS = 256
_PLENTY = 255  # steps in a bin, after which it is wholly familiar
_MARGIN = 1e-3  # Rounding mustn't carry the least or the greatest value out of the range.


class Coverage(nn.Module):
    """Each kind has a histogram of each of its properties and action columns, and of pairs of them.

    An entity is counted alone, so a new arrangement of familiar entities isn't novel. D counts the columns.
    """

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        count, kinds = len(spec.columns) + spec.action_width, len(spec.kinds)
        pairs = min(_MOST_PAIRS, count * (count - 1) // 2)
        sizes = indices([_BINS + 2] * count + [(_PAIR_BINS + 2) ** 2] * pairs)
        self.passive, self.splits = len(spec.entities) - len(spec.participants), [count, pairs]
        self.offsets_NK = constant(indices(spec.kind_indices)[:, None] * sizes.sum() + sizes.cumsum(0) - sizes)
        self.changing_N = constant(torch.from_numpy(spec.column_mask(dynamic=True)).sum(-1).float())
        self.pairs_2K: Tensor = nn.Buffer(_some_pairs(count, pairs))
        self.moments_2D: Tensor = nn.Buffer(torch.ones(2, count))
        self.range_2D: Tensor = nn.Buffer(torch.ones(2, count))
        self.counts: Tensor = nn.Buffer(torch.zeros(kinds * int(sizes.sum()), dtype=torch.uint8))

    def forward(self, values_BNF: Tensor, actions_BPA: Tensor) -> Tensor:
        """Returns each entity's novelty, as [B, N]. It is in typical changes, as the model's other doubts are.

        One empty bin stands for knowing nothing, which is an error of a typical change in every column.
        """
        bins_BNK = self._bins(self._rows(values_BNF, actions_BPA))
        counts_BNK = self.counts.index_select(0, bins_BNK.flatten()).view(bins_BNK.shape).float()
        alone_BND, paired_BNK = (1 / (1 + counts_BNK) - 1 / (1 + _PLENTY)).split(self.splits, -1)
        return (alone_BND.sum(-1) + paired_BNK.amax(-1)) * self.changing_N

    @torch.no_grad()
    def fit(self, timeline: Timeline) -> "Coverage":
        """Counts the steps whose outcome was recorded, and returns itself."""
        rows_B = calibration_rows(timeline)
        counted_BN = (timeline.status[rows_B] == ALIVE) & timeline.observed[rows_B + 1]
        rows_BND = self._rows(timeline.values[rows_B], timeline.actions[rows_B])
        seen_RD = rows_BND[counted_BN]
        self.moments_2D = torch.stack(masked_moments(seen_RD, torch.ones_like(seen_RD, dtype=torch.bool)))
        low_D, high_D = self._compressed(seen_RD).aminmax(dim=0)
        self.range_2D = torch.stack([low_D - _MARGIN, high_D + 2 * _MARGIN])
        counts = torch.zeros(len(self.counts), dtype=torch.long)
        for part in batches(torch.arange(len(rows_B)), rows_BND.shape[1]):
            counts += self._bins(rows_BND[part])[counted_BN[part]].flatten().bincount(minlength=len(counts))
        self.counts = counts.clamp(max=_PLENTY).byte()
        return self

    def _rows(self, values_BNF: Tensor, actions_BPA: Tensor) -> Tensor:
        return torch.cat([values_BNF, nn.functional.pad(actions_BPA, (0, 0, 0, self.passive))], -1)

    def _compressed(self, rows: Tensor) -> Tensor:
        """Long tails would otherwise leave few bins for the ordinary values."""
        return ((rows - self.moments_2D[0]) / self.moments_2D[1]).asinh()

    def _bins(self, rows_BND: Tensor) -> Tensor:
        """Returns the place in `counts` of each entity's bin in each histogram."""
        low_D, high_D = self.range_2D[0], self.range_2D[1]
        share_BND = (self._compressed(rows_BND) - low_D) / (high_D - low_D)
        fine_BND, coarse_BND = ((share_BND * bins + 1).clamp(0, bins + 1).long() for bins in (_BINS, _PAIR_BINS))
        first_BNK, second_BNK = (columns_at(coarse_BND, self.pairs_2K[side]) for side in (0, 1))
        return torch.cat([fine_BND, first_BNK * (_PAIR_BINS + 2) + second_BNK], -1) + self.offsets_NK


def _some_pairs(columns: int, pairs: int) -> Tensor:
    """Returns the pairs of columns that lie closest together, as the parts of one position or velocity do."""
    every_2K = torch.triu_indices(columns, columns, 1)
    return every_2K[:, (every_2K[1] - every_2K[0]).argsort(stable=True)[:pairs]]
