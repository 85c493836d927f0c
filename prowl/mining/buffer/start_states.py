"""A world model imagines from a bank of real states. Its fidelity gate quarantines those that it predicts badly."""

from collections.abc import Sequence

import torch
from torch import Tensor

from infra.registry.tables import Document
from prowl.execution.context import HasSettings
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.networks.model import SimulationModel
from world_model.scoring import gate
from world_model.simulation.checkpoint import LearnedWorld
from world_model.simulation.coverage import Coverage

_RESETS, _OTHERS, _NUMBERS = 1024, 3072, 4_000_000
_DENSE_OTHERS = 8192  # value gradients take only a few steps from each start, so they need more of them


def with_start_states(
    runtime: HasSettings,
    cycle: int,
    model: SimulationModel,
    timeline: Timeline,
    episodes: Sequence[Episode],
    parent: LearnedWorld | None = None,
) -> tuple[LearnedWorld, Document]:
    """Returns the model with its start states and the coverage of its data, and its gate's counts.

    Starts that the parent quarantined are tried again.
    """
    others = _DENSE_OTHERS if runtime.config.dense else _OTHERS
    rows, config = _sample(timeline, episodes, runtime.seed(cycle, "starts"), others), runtime.config
    coverage = Coverage(model.spec).fit(timeline)
    if not config.gate.enabled:
        return LearnedWorld(model, timeline.states(rows), coverage=coverage), {}
    held = _quarantined_rows(parent, timeline, episodes)
    rows = torch.cat([held, rows[~torch.isin(rows, held)]])[: len(rows)]
    episode_B = torch.tensor([episode.id for episode in episodes])[timeline.episode[rows]]
    found = gate.inspect(model, timeline, rows, episode_B, config.gate, config.mining.forgive_chance)
    counts = {
        "starts": len(rows),
        "quarantined": int((~found.open_B).sum()),
        "returned": int(found.open_B[: len(held)].sum()),
    }
    return LearnedWorld(model, timeline.states(rows), found, coverage=coverage), counts


def quarantined_episodes(world: LearnedWorld) -> list[int]:
    """Returns the ids of the episodes with a quarantined start, worst first."""
    if world.gate is None:
        return []
    order = world.gate.regret_B.argsort(descending=True, stable=True)
    return list(dict.fromkeys(world.gate.episode_B[order][~world.gate.open_B[order]].tolist()))


def _quarantined_rows(world: LearnedWorld | None, timeline: Timeline, episodes: Sequence[Episode]) -> Tensor:
    if world is None or world.gate is None:
        return torch.zeros(0, dtype=torch.long)
    firsts = dict(zip((episode.id for episode in episodes), timeline.firsts.tolist(), strict=True))
    closed = zip(
        *(tensor[~world.gate.open_B].tolist() for tensor in (world.gate.episode_B, world.starts.step_B)), strict=True
    )
    return torch.tensor([firsts[episode] + step for episode, step in closed if episode in firsts], dtype=torch.long)


def _sample(timeline: Timeline, episodes: Sequence[Episode], seed: int, others: int) -> Tensor:
    """Picks first states, and then states from the middle of episodes."""
    generator = torch.Generator().manual_seed(seed)
    numbers = timeline.values[0].numel() * (1 + timeline.history)
    fit = min(1.0, _NUMBERS / (numbers * (_RESETS + others)))
    middles = timeline.transitions[timeline.step[timeline.transitions] > 0]
    pools = (
        (timeline.firsts[torch.tensor([not episode.restored for episode in episodes])], _RESETS),
        (middles, others),
    )
    return torch.cat(
        [pool[torch.randperm(len(pool), generator=generator)[: max(1, int(most * fit))]] for pool, most in pools]
    )
