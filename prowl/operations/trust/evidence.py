"""This module gathers the real play that a verdict rests on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from infra.registry.tables import Cycle, Document, StageResult, Version
from prowl.operations.trust.imagining import Replays, replay_player, replay_team, time_limit
from prowl.workspace import Workspace, cycles, forks, models
from prowl.workspace.episode_log import EpisodeLog
from prowl.workspace.models import AGENTS
from prowl.workspace.results import TestReportResult
from prowl.worlds.failures import is_cut
from prowl.worlds.playing.players import RandomPlayer
from world_model.data.episode import Episode, episodes_from_parquet
from world_model.networks.model import SimulationModel

_CYCLES = 30  # Evaluation episodes are read from so many of the last cycles.
_ENOUGH_TESTS = 5  # Fewer are eked out with evaluation episodes, which flatter the agents that they got promoted.
_MOST_EPISODES, _MOST_VERSIONS = 64, 4  # These bound how much is imagined.
_RANDOM = 0  # This stands for random play, among the versions of the agents.


@dataclass(frozen=True)
class Evidence:
    model: SimulationModel
    held_out: list[Episode]  # any real play that the model wasn't trained on, the agents' own first
    reward_range: tuple[float, float]  # of all real play
    agents: int | None  # the version whose returns are compared
    played: list[Episode]  # by that version and held out, with those in which the simulator failed
    replays: dict[int, Replays]  # of its whole episodes, and those of some other versions
    random_returns: list[float]
    random_is_real: bool  # If no random play was recorded in this simulator, it is imagined.
    matches: list[tuple[int, Document]]  # a version's finding against random play or the baseline, in paired play
    test: Document | None  # the newest test report of the agents that were asked about


def gather(workspace: Workspace, world: Version, agents: Version | None) -> Evidence:
    """If these agents have no held-out episode, the newest version that has some stands in for them."""
    learned, log = models.load_world(workspace, world), EpisodeLog(workspace)
    spec, inherited = learned.model.spec, forks.inherited_episodes(workspace)
    with workspace.registry.transaction() as tx:
        rows = sorted(tx.all(StageResult, stage=TestReportResult.stage), key=lambda row: -row.cycle)
    reports = [TestReportResult.from_document(row.result) for row in rows]
    tests: dict[int, list[Episode]] = defaultdict(list)
    for report in (report for report in reports[:_CYCLES] if report.recorded):
        tests[report.agents] += episodes_from_parquet(workspace.store.get(report.recorded))
    limit = time_limit(spec, [episode for episodes in tests.values() for episode in episodes])

    # A cycle evaluates after it has trained its model. A repair comes later still.
    first_unseen = world.cycle + ("repair" in world.lineage)
    evaluated: dict[int, list[Episode]] = defaultdict(list)
    unseen = defaultdict(list, {version: list(episodes) for version, episodes in tests.items()})
    random = [episode for episode in log.read(purpose="captures") if episode.source == "random"]
    for cycle, version, episodes in _evaluations(workspace, log, inherited):
        if version == _RANDOM:
            random += episodes
        elif whole := _whole(episodes, limit):
            evaluated[version] += whole
            if cycle >= first_unseen and len(tests[version]) < _ENOUGH_TESTS:
                unseen[version] += whole

    removed = models.pruned(workspace, AGENTS)
    usable = sorted(version for version, episodes in unseen.items() if episodes and version not in removed)
    judged = agents.version if agents and agents.version in usable else max(usable, default=None)
    others = sorted(set(evaluated) - removed - {judged}) if judged and len(spec.teams) == 1 else []
    spread = np.linspace(0, len(others) - 1, min(len(others), _MOST_VERSIONS)).round().astype(int)
    compared = {others[index]: evaluated[others[index]] for index in spread} | (
        {judged: unseen[judged]} if judged else {}
    )
    replays = {}
    for version, episodes in compared.items():
        if sound := [episode for episode in episodes if not is_cut(episode)][:_MOST_EPISODES]:
            team = models.load_team(workspace, models.numbered(workspace, AGENTS, version))
            replays[version] = replay_team(learned, team, sound, limit)

    held_out = [episode for version in sorted(unseen, key=lambda own: own != judged) for episode in unseen[version]]
    held_out += [episode for episode in log.recent_validation() if episode.id >= inherited and episode not in held_out]
    random = [episode for episode in random if episode.id >= inherited]
    random_returns = _whole_returns(random, limit)
    if judged in replays and not random and len(spec.teams) == 1:
        imagined = replay_player(learned, RandomPlayer(spec), replays[judged].real[:_ENOUGH_TESTS], limit)
        random_returns = imagined.imagined_EK(range(len(spec.participants)))[:, 0].tolist()
    rewards = [_paid(episode) for episode in (*log.training_sample(0), *held_out)]
    return Evidence(
        model=learned.model,
        held_out=held_out,
        reward_range=(float(min(map(np.min, rewards))), float(max(map(np.max, rewards)))),
        agents=judged,
        played=unseen[judged] if judged else [],
        replays=replays,
        random_returns=random_returns,
        random_is_real=bool(random),
        matches=_matches(workspace, agents) if agents else [],
        test=next((report.to_document() for report in reports if agents and report.agents == agents.version), None),
    )


def worst_first(episodes: Sequence[Episode]) -> list[Document]:
    """Lists episodes so that a user can repeat them. Those in which the simulator failed lead."""
    return [
        {"seed": episode.seed, "return": episode.mean_return(), "steps": len(episode), "ending": _ending(episode)}
        for episode in sorted(episodes, key=lambda episode: (not is_cut(episode), episode.mean_return()))
    ]


def _ending(episode: Episode) -> str:
    return "failed" if is_cut(episode) else "truncated" if episode.truncated[-1].any() else "terminated"


def _evaluations(workspace: Workspace, log: EpisodeLog, first_id: int) -> Iterator[tuple[int, int, list[Episode]]]:
    """Yields a cycle, a version of the agents, and the evaluation episodes in which it held every seat."""
    with workspace.registry.transaction() as tx:
        rows = tx.all(Cycle)
    for cycle in rows[:1] + rows[1:][-_CYCLES:]:
        if trained := cycles.result_of(workspace, cycle.id, "agents" if cycle.id else "base_agents"):
            episodes = [episode for episode in log.read(cycle=cycle.id, purpose="evaluation") if episode.id >= first_id]
            rival = cycle.plan["champions"][AGENTS] if cycle.id else _RANDOM
            for source, version in (("candidate", trained.get("version", 0)), ("rival", rival)):
                if own := [episode for episode in episodes if episode.source == source]:
                    yield cycle.id, version, own


def _matches(workspace: Workspace, agents: Version) -> list[tuple[int, Document]]:
    """Only the first agents meet random play."""
    base = cycles.result_of(workspace, cycles.BASE, "base_agents") or {}
    own = cycles.result_of(workspace, agents.cycle, "evaluation") or base
    return [
        (version, finding)
        for rule, version, result in (("beats_random", 1, base), ("beats_baseline", agents.version, own))
        for finding in result.get("agents_findings", [])
        if finding["rule"] == rule and finding["gain"] is not None
    ]


def _is_unfinished(episode: Episode, limit: int) -> bool:
    return len(episode) < limit and bool(episode.truncated[-1].any())


def _whole(episodes: Sequence[Episode], limit: int) -> list[Episode]:
    """Drops a last episode that the allowance cut off. If others were cut off too, the rest are only the short ones."""
    cut_off = [_is_unfinished(episode, limit) and not is_cut(episode) for episode in episodes]
    return [] if any(cut_off[:-1]) else list(episodes[: len(episodes) - cut_off[-1]])


def _whole_returns(episodes: Sequence[Episode], limit: int) -> list[float]:
    """An episode that was cut off is taken to earn at its own rate for as long as such play goes on."""
    endings = sum(bool(episode.terminated[-1].any()) for episode in episodes)
    survival = 1 - endings / max(1, sum(map(len, episodes)))
    steps_left = [(limit - len(episode)) * _is_unfinished(episode, limit) for episode in episodes]
    return [
        episode.mean_return() * (1 + float((survival ** np.arange(left)).sum()) / len(episode))
        for episode, left in zip(episodes, steps_left, strict=True)
    ]


def _paid(episode: Episode) -> np.ndarray:
    return episode.rewards[episode.alive[:-1, : episode.rewards.shape[1]]]
