"""Each cycle searches for failures in the reference."""

from collections.abc import Sequence
from typing import NamedTuple

from infra.registry.tables import Cycle, Document, Version
from prowl.execution.context import MiningContext
from prowl.mining.confirmed import exploits, failures, scoring
from prowl.mining.confirmed.failures import Failure
from prowl.mining.forks import changes
from prowl.mining.search import report_replay
from prowl.mining.search.adversary_yield import adversary_report
from prowl.mining.search.real_rollouts import play_suspects
from prowl.mining.search.suspects import recent_episodes
from prowl.mining.search.variant_shares import shares_of
from prowl.workspace import cycles, forks, models
from prowl.workspace.staging import StagedWrites
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel
from world_model.scoring.regret import Comparison


class Found(NamedTuple):
    """A search gives the episodes that it scored, and the failures among them. `notes` go in the stage's result."""

    scored: Sequence[Episode]
    failures: list[tuple[Failure, Episode, Comparison]]
    threshold: float
    notes: Document


def search(
    runtime: MiningContext, cycle: Cycle, draft: StagedWrites, version: Version, model: SimulationModel
) -> Found:
    """Replays people's reports, plays suspect episodes, and confirms the failures among them."""
    settings = runtime.config.mining
    if cycles.is_paused(cycle):
        known = forks.changes(runtime.workspace)
        return Found([], [], settings.min_regret, {"changes": known} if known else {})
    team = runtime.team(models.numbered(runtime.workspace, models.AGENTS, cycle.plan["parents"][models.AGENTS]))
    reports = report_replay.replay(runtime, cycle, model, team)
    spent = sum(map(len, reports.played.values()))
    hunt = changes.begin(runtime, cycle, model, team, cycle.plan["steps"]["mining"] - spent)
    shares = shares_of(runtime, cycle.id, model)
    mined, kl = play_suspects(runtime, cycle, version, model, team, spent + (hunt.spent if hunt else 0), shares)
    replayed = [*reports.played.values(), *(hunt.played if hunt else ()), *mined]

    episodes = [episode for episode in replayed if not episode.validation]
    comparisons = scoring.compare(model, episodes, settings)
    usual = scoring.compare(model, runtime.episodes.recent_validation(), settings)
    threshold, replays = failures.threshold(settings, comparisons, usual), list(zip(episodes, comparisons, strict=True))
    limit, seed = settings.limit(model.spec.max_steps), runtime.seed(cycle.id, "exploits")
    overpaid = exploits.overpayments(model, team, replays, recent_episodes(runtime, cycle), limit, seed)
    found = failures.confirm(model.spec, settings, replays, overpaid, threshold, scoring.usual_chance(usual))
    failed = {failure.episode for failure, _, _ in found}
    notes = {
        "replayed": len(replayed),
        "adversary": None if kl is None else adversary_report(runtime.config, kl, comparisons, failed),
        "reports": report_replay.settle(draft, cycle.id, reports, failed),
        **({"changes": changes.conclude(runtime, cycle.id, draft, hunt)} if hunt else {}),
        **({"by_variant": shares.report(replayed, failed)} if shares else {}),
    }
    return Found(replayed, found, threshold, notes)
