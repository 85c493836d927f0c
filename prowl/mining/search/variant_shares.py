"""Mining shares its real steps among a world's variants, with more for those that the model predicts worse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from infra.registry.tables import Document
from prowl.execution.context import HasReference
from prowl.mining.confirmed import scoring
from world_model.data.episode import Episode
from world_model.data.variants import Variants
from world_model.networks.model import SimulationModel

_EVEN_SHARE = 0.25  # of the steps, so that no variant's regret goes unmeasured
_CYCLES, _EPISODES = 3, 24  # Regret is measured on so many of each variant's newest episodes, from so many cycles.
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Shares:
    """Each list has an entry for each variant. A regret is None where the variant hasn't been played lately."""

    variants: Variants
    regrets: list[float | None]
    lengths: list[float]  # of a mined episode

    @property
    def of_steps(self) -> np.ndarray:
        worst = max(filter(None, self.regrets), default=1.0)
        weights = np.array([worst if regret is None else regret for regret in self.regrets]) + 1e-12
        return _EVEN_SHARE / len(weights) + (1 - _EVEN_SHARE) * weights / weights.sum()

    def turns(self, episodes: int, generator: torch.Generator, from_resets: bool) -> list[int]:
        """Returns the variant of each episode. The steps of the golden ratio keep even a few close to the shares."""
        ends = np.cumsum(self.of_steps / (self.lengths if from_resets else 1))
        places = (float(torch.rand((), generator=generator)) + _GOLDEN * np.arange(episodes)) % 1
        return np.searchsorted(ends, places * ends[-1]).tolist()

    def report(self, played: Sequence[Episode], failed: set[int]) -> Document:
        """Says for each variant what it was due, what it got and what that found."""
        rows = zip(self.variants.split(played).items(), self.regrets, self.of_steps.tolist(), strict=True)
        return {
            name: {
                "regret": regret,
                "share": share,
                "mining_steps": sum(map(len, own)),
                "failures": sum(episode.id in failed for episode in own),
            }
            for (name, own), regret, share in rows
        }


def shares_of(runtime: HasReference, cycle: int, model: SimulationModel) -> Shares | None:
    """Measures the model on episodes from before this cycle, so that a resumed stage shares its steps alike."""
    if not (variants := runtime.reference.spec.variants):
        return None
    settings = runtime.config.mining
    limit = settings.limit(runtime.spec.max_steps)
    recent = [episode for number in range(cycle - _CYCLES, cycle) for episode in runtime.episodes.read(cycle=number)]
    regrets, lengths = list[float | None](), []
    for own in variants.split(recent).values():
        errors = [comparison.step_error for comparison in scoring.compare(model, own[-_EPISODES:], settings)]
        regrets.append(float(np.concatenate(errors).mean()) if errors else None)
        whole = [min(limit, len(episode)) for episode in own if not episode.restored]
        lengths.append(float(np.mean(whole[-_EPISODES:] or [limit])))
    return Shares(variants, regrets, lengths)
