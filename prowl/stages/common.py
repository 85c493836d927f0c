"""The base stages and the stages of a cycle share these steps."""

from collections.abc import Callable, Sequence

import numpy as np

from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document, Version
from prowl.promotion import verdicts
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, models
from prowl.workspace.staging import StagedWrites
from prowl.worlds.failures import whole_if_any
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel
from world_model.scoring import regret

RULES = "promotion rules"  # the actor in the log when no person decided


def lineage(runtime: Runtime, cycle: Cycle, name: str, **sources: object) -> Document:
    """Records where a new version came from: its parent, its `sources` and the settings."""
    record = runtime.workspace.record
    return {
        "parent": cycle.plan["parents"].get(name),
        **sources,
        "config": {"preset": record.preset, **record.settings},
        "dagster_run": runtime.dagster_run,
    }


def by_variant(
    runtime: Runtime, episodes: Sequence[Episode], figures: Callable[[Sequence[Episode]], Document]
) -> Document:
    """Returns the field of a result that has each variant's figures, or nothing in a world without variants."""
    if not (variants := runtime.declared_spec.variants):
        return {}
    return {"by_variant": {name: figures(own) for name, own in variants.split(episodes).items()}}


def played_figures(runtime: Runtime, episodes: Sequence[Episode]) -> Document:
    return {"episodes": len(episodes), "real_return": team_returns(runtime, episodes)}


def error_figures(model: SimulationModel, episodes: Sequence[Episode]) -> Document:
    error = regret.mean_error(regret.compare(model, episodes)) if episodes else None
    return {"episodes": len(episodes), "error": error}


def team_returns(runtime: Runtime, episodes: Sequence[Episode]) -> dict[str, float] | None:
    """Returns each team's mean return over the episodes, or None if there are none."""
    teams = runtime.spec.teams.items()
    return (
        {
            name: float(np.mean([episode.mean_return(slots) for episode in whole_if_any(episodes)]))
            for name, slots in teams
        }
        if episodes
        else None
    )


def promote_first_version(draft: StagedWrites, name: str, finding: verdicts.Finding) -> None:
    """Makes version 1 the champion when the stage commits. A bad finding only flags it."""

    def promote(tx: Transaction) -> None:
        tx.add(verdicts.judgement(name, 1, None, [finding]))
        note = "" if finding.verdict == "passed" else f", flagged: {finding.rule} {finding.verdict}"
        versions.promote(tx, versions.resolve(tx, f"{name}@v1"), RULES, f"the first version{note}")

    draft.on_commit(promote)


def complete_cycle(draft: StagedWrites, cycle: Cycle) -> None:
    """Marks the cycle as complete when the stage commits."""

    def close(tx: Transaction) -> None:
        tx.all(Cycle, id=cycle.id)[0].state = cycles.COMPLETE

    draft.on_commit(close)


def champion(runtime: Runtime, name: str) -> Version:
    """Returns the champion version of the named model."""
    return models.find(runtime.workspace, f"{name}@{versions.CHAMPION}")
