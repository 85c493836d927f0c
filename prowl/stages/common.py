"""Steps that the base and the cycles share."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch

from agents.imagination import Imagination
from agents.team import Team
from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document, Version
from prowl.errors import ProwlError
from prowl.execution.collecting import cycle_name
from prowl.promotion import verdicts
from prowl.promotion.agent_rules import Duel
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, models
from prowl.workspace.staging import Draft
from world_model import regret
from world_model.episode import Episode
from world_model.model import SimulationModel
from world_model.timeline import Timeline
from world_model.trainer import TrainingResult

RULES = "promotion rules"  # the actor in the log when no person decided


def earlier(runtime: Runtime, cycle: int, stage: str) -> Document:
    """The result of a stage that must have run already."""
    result = cycles.result_of(runtime.workspace, cycle, stage)
    if result is None:
        raise ProwlError(f"{cycle_name(cycle)} hasn't reached {stage} yet. Run the whole cycle job.")
    return result


def lineage(runtime: Runtime, cycle: Cycle, name: str, **sources: object) -> Document:
    record = runtime.workspace.record
    return {
        "parent": cycle.plan["parents"].get(name),
        **sources,
        "config": {"preset": record.preset, **record.settings},
        "dagster_run": runtime.dagster_run,
    }


def validation_error(runtime: Runtime, model: SimulationModel) -> float | None:
    """Validation episodes grow harder as the agents improve, so only errors measured together can be compared."""
    episodes = runtime.episodes.recent_validation()
    return regret.mean_error(regret.compare(model, episodes)) if episodes else None


def model_metrics(runtime: Runtime, model: SimulationModel, training: TrainingResult) -> Document:
    comparisons = regret.compare(model, runtime.episodes.recent_validation())
    return {
        "error": regret.mean_error(comparisons) if comparisons else None,
        "miss_rate": regret.miss_rate(comparisons, runtime.config.mining.tolerance) if comparisons else None,
        "validation_episodes": len(comparisons),
        "losses": training.losses,
        "device": training.device,
        "ranks": training.ranks,
        "zero_stage": training.zero_stage,
        "bf16": training.bf16,
    }


def returns(runtime: Runtime, cycle: Cycle, team: Team, world: Version, duel: Duel) -> Document:
    """Each team's return in the reference, and in the learned world from the same starts."""
    spec, imagined, fields = (
        runtime.spec,
        duel.imagined_return,
        sorted({name for each in duel.own_play for name in each.infos}),
    )
    if duel.own_play:
        timeline = Timeline(spec, duel.own_play)
        generator = torch.Generator().manual_seed(runtime.seed(cycle.id, "imagined return"))
        imagination = Imagination(runtime.world(world).model)
        rollout = imagination.play(
            team.networks, timeline.states(timeline.firsts), duel.limit, generator, explore=team.mixed
        )
        imagined = {name: float(rollout.rewards_TBP[..., slots].sum(0).mean()) for name, slots in spec.teams.items()}
    return {
        "episodes": len(duel.own_play),
        "episode_limit": duel.limit,
        "real_return": team_returns(runtime, duel.own_play),
        "imagined_return": imagined,
        "infos": {name: float(np.mean([each.infos.get(name, 0) for each in duel.own_play])) for name in fields},
        "agents_findings": [asdict(each) for each in dict.fromkeys(filter(None, (*duel.findings, duel.baseline)))],
        **({"baseline_return": team_returns(runtime, duel.baseline_play)} if duel.baseline else {}),
    }


def team_returns(runtime: Runtime, episodes: Sequence[Episode]) -> dict[str, float] | None:
    teams = runtime.spec.teams.items()
    return (
        {name: float(np.mean([each.mean_return(slots) for each in episodes])) for name, slots in teams}
        if episodes
        else None
    )


def crown_first(draft: Draft, name: str, finding: verdicts.Finding) -> None:
    def crown(tx: Transaction) -> None:
        tx.add(verdicts.judgement(name, 1, None, [finding]))
        note = "" if finding.verdict == "passed" else f", flagged: {finding.rule} {finding.verdict}"
        versions.promote(tx, versions.resolve(tx, f"{name}@v1"), RULES, f"the first version{note}")

    draft.on_commit(crown)


def finish(draft: Draft, cycle: Cycle) -> None:
    def close(tx: Transaction) -> None:
        tx.all(Cycle, id=cycle.id)[0].state = cycles.COMPLETE

    draft.on_commit(close)


def champion(runtime: Runtime, name: str) -> Version:
    return models.find(runtime.workspace, f"{name}@{versions.CHAMPION}")
