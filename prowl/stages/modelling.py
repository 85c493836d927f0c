"""A new version of the world model takes four steps: gather, fine-tune, score and register."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from infra.registry.tables import Document
from prowl.mining.buffer.start_states import start_states
from prowl.mining.confirmed import cases
from prowl.mining.forks.contradictions import without_contradicted
from prowl.promotion import world_rules
from prowl.stages import common
from prowl.stages.runtime import Runtime
from prowl.training import finetuning
from prowl.workspace import forks, models
from prowl.workspace.models import WORLD_MODEL
from prowl.worlds.reference import describing
from prowl.worlds.reference.time_limits import with_time_limit
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.networks.calibration import calibration_rows
from world_model.networks.infos import fit_infos, info_errors, require_recorded
from world_model.networks.model import SimulationModel
from world_model.scoring import regret
from world_model.simulation.checkpoint import LearnedWorld
from world_model.simulation.coverage import Coverage
from world_model.training.trainer import TrainingResult


@dataclass(frozen=True)
class TrainingData:
    episodes: Sequence[Episode]
    fresh: Sequence[Episode]  # those of them that the parent hasn't trained on
    timeline: Timeline
    chances: Tensor  # of each of the timeline's transitions


def gather(
    runtime: Runtime, cycle: int, parent: SimulationModel, fresh: Container[int], drawn: Mapping[int, int]
) -> TrainingData:
    """Loads the episodes to train on. Those that are `fresh`, or were `drawn` from the PAT buffer, are favoured."""
    dismissed = cases.marked(runtime.workspace, "dismissed")
    loaded = runtime.episodes.training_sample(runtime.seed(cycle, "episodes"), including=drawn)
    episodes = [episode for episode in loaded if episode.id not in dismissed]
    require_recorded(episodes, runtime.config.world.info_names)
    timeline = Timeline(parent.spec, episodes)
    chances = finetuning.chances(runtime.config, parent, timeline, episodes, drawn, fresh)
    newest = [episode for episode in episodes if episode.id in fresh]
    contradictions, horizon = forks.contradictions(runtime.workspace), runtime.config.finetune.horizon
    chances = without_contradicted(contradictions, runtime.spec, episodes, chances, horizon)
    return TrainingData(episodes, newest, timeline, chances)


def finetune(
    runtime: Runtime, cycle: int, parent: LearnedWorld, data: TrainingData
) -> tuple[LearnedWorld, TrainingResult]:
    declared = runtime.declared_spec
    spec = replace(
        describing.follow(parent.model.spec, data.fresh), variants=declared.variants
    )  # A fork may list others.
    if not runtime.config.offline:
        spec = with_time_limit(spec, data.episodes, declared.max_steps)
    model = finetuning.following(parent.model, spec, data.timeline)
    if data.fresh:
        unseen = Timeline(spec, data.fresh)
        model.weigh_heads(unseen.windows(calibration_rows(unseen), 1))
    steps = runtime.config.finetune.steps
    model, training = finetuning.fit(runtime, cycle, model, data.timeline, data.chances, steps, parent.training_state)
    return as_world(runtime, cycle, model, training, data.timeline, data.episodes), training


def as_world(
    runtime: Runtime,
    cycle: int,
    model: SimulationModel,
    training: TrainingResult,
    timeline: Timeline,
    episodes: Sequence[Episode],
) -> LearnedWorld:
    """Gives a trained model its start states, the coverage of its data, and a model of the fields in `world.infos`."""
    starts = start_states(timeline, episodes, model.middle_starts, runtime.seed(cycle, "starts"))
    names = runtime.config.world.info_names
    infos = fit_infos(model.spec, episodes, names, runtime.seed(cycle, "infos")) if names else None
    return LearnedWorld(model, starts, training.optimizer, infos, Coverage(model.spec).fit(timeline))


def score(runtime: Runtime, world: LearnedWorld, training: TrainingResult, parent: int | None = None) -> Document:
    """Returns the figures that are stored with a version, which a later one has beside its parent's and the base's.

    Validation episodes grow harder as the agents improve, so only errors that were measured together can be compared.
    """
    workspace, model, episodes = runtime.workspace, world.model, runtime.episodes.recent_validation()
    comparisons = dict(zip(episodes, regret.compare(model, episodes), strict=True))

    def figures(some: Sequence[Episode]) -> Document:
        own = [comparisons[episode] for episode in some]
        return {
            "error": regret.mean_error(own) if own else None,
            "miss_rate": regret.miss_rate(own, runtime.config.mining.tolerance) if own else None,
            "validation_episodes": len(own),
        }

    metrics = {
        **figures(episodes),
        **common.by_variant(runtime, episodes, figures),
        **{name: getattr(training, name) for name in ("losses", "device", "ranks", "zero_stage", "bf16")},
        "info_errors": info_errors(world.infos, model.spec, episodes) if world.infos else {},
        "regressed": False,
    }
    if parent is None:
        return metrics
    before = runtime.world(models.newest_sound_world(workspace, parent)).model
    base = runtime.world(models.numbered(workspace, WORLD_MODEL, 1)).model
    return metrics | {
        "regressed": world_rules.regressed(world_rules.Contest(model, before, runtime.episodes, workspace)),
        "base_error": regret.mean_error(regret.compare(base, episodes, units=model)) if episodes else None,
    }
