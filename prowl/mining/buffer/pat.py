"""The PAT (Prioritized Adversarial Trajectory) buffer holds the failures that fine-tuning draws from."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from prowl.config.schema import BufferConfig
from world_model import formats


@dataclass(frozen=True)
class Entry:
    """An entry is one failed episode, with its latest scores."""

    episode: int
    failure_set: int
    regret: float
    motion: float
    previous_regret: float  # at the scoring before
    last_drawn: int  # a cycle
    kind: str = ""


@dataclass(frozen=True)
class PatBuffer:
    """The buffer is immutable, so each change returns a new one."""

    settings: BufferConfig
    entries: tuple[Entry, ...] = ()

    def scores(self) -> np.ndarray:
        """A score is z(regret) + weight * z(motion error) + the change in regret, with z-scores over the buffer."""
        if not self.entries:
            return np.zeros(0)
        regret, motion, previous = np.array(
            [(entry.regret, entry.motion, entry.previous_regret) for entry in self.entries]
        ).T
        return _z(regret) + self.settings.motion_weight * _z(motion) + (regret - previous)

    def priorities(self) -> np.ndarray:
        """A priority is the score minus a penalty that grows with the number of better failures of its kind."""
        scores, kinds = self.scores(), np.array([entry.kind for entry in self.entries])
        for kind in np.unique(kinds):
            scores[kinds == kind] -= self.settings.variety * np.log2(rankdata(-scores[kinds == kind], "ordinal"))
        return scores

    def admit(self, entries: Iterable[Entry]) -> "PatBuffer":
        """Adds entries, and evicts the lowest priorities if it is over capacity. An episode is held once."""
        held = {entry.episode: entry for entry in self.entries}
        for entry in entries:
            held.setdefault(entry.episode, entry)
        pooled = replace(self, entries=tuple(held.values()))
        kept = np.sort(np.argsort(-pooled.priorities(), kind="stable")[: self.settings.capacity])
        return replace(self, entries=tuple(pooled.entries[index] for index in kept))

    def without(self, episodes: Container[int]) -> "PatBuffer":
        return replace(self, entries=tuple(entry for entry in self.entries if entry.episode not in episodes))

    def rescore(self, measured: Mapping[int, tuple[float, float]]) -> "PatBuffer":
        """Takes each episode's regret and motion error under a new model, so that solved cases sink."""
        entries = (
            replace(
                entry,
                regret=measured[entry.episode][0],
                motion=measured[entry.episode][1],
                previous_regret=entry.regret,
            )
            for entry in self.entries
        )
        return replace(self, entries=tuple(entries))

    def chances(self, cycle: int) -> np.ndarray:
        """Chances go mostly by rank of priority, and partly by the cycles since a draw, so that none is starved."""
        by_score = rankdata(-self.priorities()) ** -0.5
        by_staleness = np.array([max(cycle - entry.last_drawn, 1) for entry in self.entries], dtype=float)
        mix = self.settings.staleness
        return (1 - mix) * by_score / by_score.sum() + mix * by_staleness / by_staleness.sum()

    def draw(self, cycle: int, seed: int) -> tuple[dict[int, int], "PatBuffer"]:
        """Returns how often each episode is drawn for one fine-tuning, and the buffer afterwards."""
        if not self.entries:
            return {}, self
        counts = np.random.default_rng(seed).multinomial(2 * len(self.entries), self.chances(cycle))
        pairs = list(zip(self.entries, counts.tolist(), strict=True))
        entries = tuple(replace(entry, last_drawn=cycle) if count else entry for entry, count in pairs)
        return {entry.episode: count for entry, count in pairs if count}, replace(self, entries=entries)

    def to_json(self) -> dict[str, Any]:
        return {"format": formats.current("pat_buffer"), "entries": [asdict(entry) for entry in self.entries]}

    @staticmethod
    def from_json(settings: BufferConfig, data: dict[str, Any]) -> "PatBuffer":
        formats.require_readable("pat_buffer", data["format"])
        return PatBuffer(settings, tuple(Entry(**entry) for entry in data["entries"]))


def _z(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-9)
