"""A cycle's search for failures in the reference."""

from collections.abc import Sequence

from infra.registry.tables import Cycle, Document, Version
from prowl.mining import exploits, failures, reported, scoring
from prowl.mining.failures import Failure
from prowl.mining.hunt import hunt
from prowl.mining.suspects import recent_episodes
from prowl.mining.yields import adversary_report
from prowl.stages.runtime import Runtime
from prowl.workspace import models
from prowl.workspace.staging import Draft
from world_model.episode import Episode
from world_model.model import SimulationModel
from world_model.regret import Comparison

# The episodes that were looked at, the failures among them, the threshold, and what else the stage reports.
Found = tuple[Sequence[Episode], list[tuple[Failure, Episode, Comparison]], float, Document]


def search(runtime: Runtime, cycle: Cycle, draft: Draft, version: Version, model: SimulationModel) -> Found:
    settings = runtime.config.mining
    team = runtime.team(models.numbered(runtime.workspace, models.AGENTS, cycle.plan["parents"][models.AGENTS]))
    reports = reported.replay(runtime, cycle, model, team)
    hunted, kl = hunt(runtime, cycle, version, model, team, sum(map(len, reports.played.values())))
    replayed = [*reports.played.values(), *hunted]

    episodes = [each for each in replayed if not each.validation]
    comparisons = scoring.compare(model, episodes, settings)
    usual = scoring.compare(model, runtime.episodes.recent_validation(), settings)
    threshold, replays = failures.threshold(settings, comparisons, usual), list(zip(episodes, comparisons, strict=True))
    limit, seed = settings.limit(model.spec.max_steps), runtime.seed(cycle.id, "exploits")
    overpaid = exploits.overpayments(model, team, replays, recent_episodes(runtime, cycle), limit, seed)
    found = failures.confirm(model.spec, settings, replays, overpaid, threshold, scoring.usual_chance(usual))
    failed = {each.episode for each, _, _ in found}
    notes = {
        "replayed": len(replayed),
        "adversary": None if kl is None else adversary_report(runtime.config, kl, comparisons, failed),
        "reports": reported.settle(draft, cycle.id, reports, failed),
    }
    return replayed, found, threshold, notes
