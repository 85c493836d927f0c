"""Each cycle searches for failures in the reference."""

from collections.abc import Sequence
from typing import NamedTuple

from agents.adversary import Adversary
from agents.team import ADVERSARY, Team
from infra.registry.tables import Cycle, Document
from prowl.execution.context import CanCollect
from prowl.mining.confirmed import exploits, failures, scoring
from prowl.mining.confirmed.failures import Failure
from prowl.mining.forks import changes
from prowl.mining.search import adversary_share, report_replay
from prowl.mining.search.real_rollouts import play_suspects
from prowl.mining.search.screens import STEERING
from prowl.mining.search.variant_shares import shares_of
from prowl.workspace import cycles, forks, models
from prowl.workspace.staging import StagedWrites
from prowl.worlds.reference.time_limits import is_whole
from world_model.data.episode import Episode
from world_model.scoring.regret import Comparison
from world_model.simulation.checkpoint import LearnedWorld


class Found(NamedTuple):
    """A search gives the episodes that it scored, and the failures among them. `notes` go in the stage's result."""

    scored: Sequence[Episode]
    failures: list[tuple[Failure, Episode, Comparison]]
    threshold: float
    notes: Document


def search(runtime: CanCollect, cycle: Cycle, draft: StagedWrites, world: LearnedWorld) -> Found:
    """Replays people's reports, plays suspect episodes, and confirms the failures among them."""
    settings, model = runtime.config.mining, world.model
    if cycles.is_paused(cycle):
        known = forks.changes(runtime.workspace)
        return Found([], [], settings.min_regret, {"changes": known} if known else {})
    agents = models.numbered(runtime.workspace, models.AGENTS, cycle.plan["parents"][models.AGENTS])
    team = runtime.team(agents)
    reports = report_replay.replay(runtime, cycle, model, team)
    spent = sum(map(len, reports.played.values()))
    hunt = changes.begin(runtime, cycle, model, team, cycle.plan["steps"]["mining"] - spent)
    shares = shares_of(runtime, cycle.id, model)
    share = min(agents.metrics.get("adversary_share", 0.0), runtime.config.adversary.share)
    adversary = Adversary.of(team) if share and settings.source == "screens" else None
    allowance = cycle.plan["steps"]["mining"] - spent - (hunt.spent if hunt else 0)
    mined = play_suspects(runtime, cycle, world, team, allowance, adversary.team if adversary else None, share, shares)
    replayed = [*reports.played.values(), *(hunt.played if hunt else ()), *mined]

    episodes = [episode for episode in replayed if not episode.validation]
    comparisons = scoring.compare(model, episodes, settings)
    usual = scoring.compare(model, runtime.episodes.recent_validation(), settings)
    threshold, replays = failures.threshold(settings, comparisons, usual), list(zip(episodes, comparisons, strict=True))
    limit, seed = settings.limit(model.spec.max_steps), runtime.seed(cycle.id, "exploits")
    overpaid = exploits.overpayments(model, team, replays, runtime.episodes.recent_play(cycle.id), limit, seed)
    found = failures.confirm(model.spec, settings, replays, overpaid, threshold, scoring.usual_chance(usual))
    failed = {failure.episode for failure, _, _ in found}
    kl, most_kl = agents.metrics.get("adversary_kl"), runtime.config.adversary.max_kl
    notes = {
        "replayed": len(replayed),
        "explored": {str(agents.version): _own_returns(runtime, team, mined)},
        "adversary": adversary and adversary_share.report(share, kl, most_kl, comparisons, failed),
        "reports": report_replay.settle(draft, cycle.id, reports, failed),
        **({"changes": changes.conclude(runtime, cycle.id, draft, hunt)} if hunt else {}),
        **({"by_variant": shares.report(replayed, failed)} if shares else {}),
    }
    return Found(replayed, found, threshold, notes)


def _own_returns(runtime: CanCollect, team: Team, mined: Sequence[Episode]) -> list[float]:
    """Returns what the agents earned in whole episodes of their own, which join the record that judges them."""
    config, spec = runtime.config.mining, runtime.declared_spec
    if team.mixed or spec.variants or config.source == "captures":
        return []
    steered = {screen.__name__ for screen in STEERING if config.futures(bool(spec.position))}
    own = (one for one in mined if one.source not in (ADVERSARY, *steered) and not one.restored)
    return [episode.mean_return() for episode in own if is_whole(episode, spec.max_steps)]
