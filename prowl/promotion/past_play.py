"""Judges any two versions of the agents by the whole episodes that their cycles played, at no cost in real steps."""

from collections import defaultdict

from infra.registry.tables import StageResult, Version
from prowl.promotion import own_rules
from prowl.promotion.agent_rules import CANDIDATE
from prowl.promotion.history import against_record
from prowl.promotion.verdicts import Finding
from prowl.workspace import Workspace, cycles
from prowl.workspace.episode_log import EpisodeLog
from prowl.workspace.results import CapturesResult, EvaluationResult
from world_model.data.spec import WorldSpec

_NEIGHBOURS, _EPISODES = 15, 12  # The record takes so many versions on each side, and so many episodes of each.


def judge(workspace: Workspace, candidate: Version, champion: Version) -> list[Finding]:
    """Returns nothing where agents are judged in pairs. Returns are compared only if they had the same step limit."""
    config, pair = workspace.plain_config, (candidate.version, champion.version)
    with workspace.registry.transaction() as tx:
        rows = sorted(tx.all(StageResult, stage=EvaluationResult.stage), key=lambda row: -row.cycle)
    results = [result for row in rows if (result := EvaluationResult.from_document(row.result)).returns]
    if not results or config.promotion.evidence != "history" or config.policies.baseline:
        return []
    by_limit: dict[int | None, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    played_in: dict[int | None, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for number, returns in result.returns.items():
            if min(abs(int(number) - version) for version in pair) <= _NEIGHBOURS:
                by_limit[result.episode_limit][int(number)] += returns[:_EPISODES]
                played_in[result.episode_limit][int(number)] += result.variants_played.get(number, [])[:_EPISODES]
    limit = next((limit for limit, record in by_limit.items() if all(map(record.get, pair))), 0)
    variants = played_in[limit] if any(result.variants_played for result in results) else None
    played = EpisodeLog(workspace).read(cycle=candidate.cycle, purpose="evaluation")
    spec = WorldSpec.from_json(CapturesResult.of(workspace, cycles.BASE).spec)
    return [
        against_record("beats_champion", by_limit[limit], *pair, config.promotion.agents_confidence, variants),
        *own_rules.for_episodes(workspace, [episode for episode in played if episode.source == CANDIDATE], spec),
    ]
