"""Inherited steps that the present simulator contradicts aren't trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from infra.registry.tables import Document
from prowl.mining.patterns.steps import Condition, step_tables
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec


@dataclass(frozen=True)
class Contradiction:
    """This says which steps are out of date, among the episodes whose ids are below `before`."""

    before: int
    everything: bool = False
    episodes: list[int] = field(default_factory=list)
    regions: list[Document] = field(default_factory=list)  # each has a `kind` and its `conditions`

    def steps(self, spec: WorldSpec, episodes: Sequence[Episode]) -> np.ndarray:
        """Returns, for each step of the episodes in turn, whether it is contradicted."""
        ids_S = np.repeat([episode.id for episode in episodes], [len(episode) for episode in episodes])
        if self.everything:
            return ids_S < self.before
        return (ids_S < self.before) & (np.isin(ids_S, self.episodes) | in_regions(spec, episodes, self.regions))


def in_regions(spec: WorldSpec, episodes: Sequence[Episode], regions: Sequence[Document]) -> np.ndarray:
    """Returns, for each step of the episodes in turn, whether some entity is in one of the regions."""
    found_S = np.zeros(sum(map(len, episodes)), bool)
    tables = step_tables(spec, episodes, infos=False) if regions and episodes else {}
    for region in regions:
        if table := tables.get(region["kind"]):
            found_S[table.step_R[table.matches([Condition(**bounds) for bounds in region["conditions"]])]] = True
    return found_S


def without_contradicted(
    stored: Sequence[Document], spec: WorldSpec, episodes: Sequence[Episode], chances: Tensor, horizon: int
) -> Tensor:
    """Takes away the chance of drawing a contradicted step, or a window of the loss that runs into one."""
    if not stored:
        return chances
    wrong_S = np.any([Contradiction(**document).steps(spec, episodes) for document in stored], 0)
    continues_S = np.concatenate([np.arange(len(episode)) < len(episode) - 1 for episode in episodes])
    for _ in range(horizon - 1):
        wrong_S |= np.roll(wrong_S, -1) & continues_S
    kept = chances * torch.from_numpy(~wrong_S)
    return kept / kept.sum()
