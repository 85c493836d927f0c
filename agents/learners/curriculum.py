"""The start-state curriculum: agents practise most where they can learn most."""

import torch
from torch import Tensor

_MEMORY = 0.5  # of a start's last potential


class Curriculum:
    """A start's potential is how much better than the critic expected its episodes went."""

    def __init__(self, reset_B: Tensor, open_B: Tensor, reset_share: float, ranked_share: float) -> None:
        """Only starts in `open_B` are drawn: `ranked_share` of them by potential, and the rest evenly."""
        self._open, self._resets = torch.nonzero(open_B)[:, 0], torch.nonzero(open_B & reset_B)[:, 0]
        self._reset_share, self._ranked_share = reset_share * bool(len(self._resets)), ranked_share
        self.potential_B = torch.full(open_B.shape, torch.nan, device=open_B.device)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        fresh = round(count * self._reset_share)
        pools = ((self._resets, fresh), (self._open, count - fresh))
        return torch.cat(
            [
                pool[torch.multinomial(self._chances(pool), wanted, replacement=True, generator=generator)]
                for pool, wanted in pools
                if wanted
            ]
        )

    def record(self, rows_B: Tensor, potential_B: Tensor) -> None:
        sums, counts = (
            torch.zeros_like(self.potential_B).index_add(0, rows_B, addend_B)
            for addend_B in (potential_B, torch.ones_like(potential_B))
        )
        before, now = self.potential_B, sums / counts
        blended = torch.where(before.isnan(), now, _MEMORY * before + (1 - _MEMORY) * now)
        self.potential_B = torch.where(counts > 0, blended, before)

    def _chances(self, pool: Tensor) -> Tensor:
        """By rank among the starts that have been tried. The even share is what tries new ones."""
        potential = self.potential_B[pool]
        tried = ~potential.isnan()
        even = torch.full_like(potential, 1 / len(pool))
        if not tried.any():
            return even
        ranks = potential.nan_to_num(-1).argsort(descending=True, stable=True).argsort() + 1.0
        ranked = tried * ranks**-0.5
        return (1 - self._ranked_share) * even + self._ranked_share * ranked / ranked.sum()
