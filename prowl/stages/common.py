"""The base stages and the stages of a cycle share these steps."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch

from agents.imagination import imagine_on
from agents.team import Team
from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document, Version
from prowl.promotion import verdicts
from prowl.promotion.agent_rules import MatchResult
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, models
from prowl.workspace.staging import StagedWrites
from prowl.worlds.failures import whole_if_any
from prowl.worlds.loading import extensions
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.devices import CPU, imagining_device
from world_model.networks.infos import fit_infos, info_errors
from world_model.networks.model import SimulationModel
from world_model.scoring import regret
from world_model.simulation.checkpoint import LearnedWorld
from world_model.training.trainer import TrainingResult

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


def validation_error(runtime: Runtime, model: SimulationModel, units: SimulationModel | None = None) -> float | None:
    """Measures a model on the recent validation episodes.

    Those grow harder as the agents improve, so only errors that were measured together can be compared.
    """
    episodes = runtime.episodes.recent_validation()
    return regret.mean_error(regret.compare(model, episodes, units=units)) if episodes else None


def model_metrics(runtime: Runtime, model: SimulationModel, training: TrainingResult) -> Document:
    """Returns the validation and training figures that are stored with a world model."""
    episodes = runtime.episodes.recent_validation()
    comparisons = dict(zip(episodes, regret.compare(model, episodes), strict=True))

    def figures(some: Sequence[Episode]) -> Document:
        own = [comparisons[episode] for episode in some]
        return {
            "error": regret.mean_error(own) if own else None,
            "miss_rate": regret.miss_rate(own, runtime.config.mining.tolerance) if own else None,
            "validation_episodes": len(own),
        }

    return {
        **figures(episodes),
        **by_variant(runtime, episodes, figures),
        "losses": training.losses,
        "device": training.device,
        "ranks": training.ranks,
        "zero_stage": training.zero_stage,
        "bf16": training.bf16,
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


def with_infos(
    runtime: Runtime, cycle: Cycle, world: LearnedWorld, episodes: Sequence[Episode]
) -> tuple[LearnedWorld, Document]:
    """Returns the world with a model of the fields in `world.infos`, and that model's errors on validation episodes."""
    if not (names := runtime.config.world.info_names):
        return world, {}
    infos = fit_infos(world.model.spec, episodes, names, runtime.seed(cycle.id, "infos"))
    errors = info_errors(infos, world.model.spec, runtime.episodes.recent_validation())
    return replace(world, infos=infos), {"info_errors": errors}


def returns(runtime: Runtime, cycle: Cycle, team: Team, world: Version, duel: MatchResult) -> Document:
    """Measures each team's return in the reference, and in the learned world from the same starts."""
    imagined, fields = duel.imagined_return, sorted({name for episode in duel.own_play for name in episode.infos})
    if duel.own_play:
        seed = runtime.seed(cycle.id, "imagined return")
        device = imagining_device(runtime.config.finetune.gpu)
        imagined = imagined_returns(runtime.world(world).model, team, duel.own_play, duel.limit, seed, device)
    return {
        "episodes": len(duel.own_play),
        "episode_limit": duel.limit,
        "real_return": team_returns(runtime, duel.own_play),
        "imagined_return": imagined,
        "infos": {name: float(np.mean([episode.infos.get(name, 0) for episode in duel.own_play])) for name in fields},
        "own_metrics": extensions.measure(runtime.workspace, duel.own_play, runtime.spec),
        "agents_findings": [
            asdict(finding) for finding in dict.fromkeys(filter(None, (*duel.findings, duel.baseline)))
        ],
        **({"baseline_return": team_returns(runtime, duel.baseline_play)} if duel.baseline else {}),
        **by_variant(runtime, duel.own_play, partial(played_figures, runtime)),
    }


def imagined_returns(
    model: SimulationModel, team: Team, real: Sequence[Episode], limit: int, seed: int, device: torch.device = CPU
) -> dict[str, float]:
    """Returns each team's return in the learned world, from the real episodes' starts and up to their time limit."""
    timeouts = [len(episode) for episode in whole_if_any(real) if episode.truncated[-1].any()]
    steps, timeline = max(timeouts, default=min(limit, model.spec.max_steps)), Timeline(model.spec, real)
    starts, generator = timeline.states(timeline.firsts), torch.Generator().manual_seed(seed)
    rewards_TBP = imagine_on(device, model, team.networks, starts, steps, generator, explore=team.mixed).rewards_TBP
    return {name: float(rewards_TBP[..., slots].sum(0).mean()) for name, slots in model.spec.teams.items()}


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
