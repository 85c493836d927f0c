"""A run closes with test episodes of the champions. Their results are for people, and steer nothing."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing

from infra.registry.tables import Cycle, Document
from prowl.execution.instances.scheduling import play
from prowl.stages import common
from prowl.stages.once import stage
from prowl.stages.runtime import Runtime
from prowl.workspace import budget, ledger, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.workspace.results import TestReportResult
from prowl.workspace.staging import StagedWrites
from prowl.worlds.failures import is_cut
from prowl.worlds.playing.players import Player, TeamPlayer
from prowl.worlds.playing.policies import OwnPlayer
from prowl.worlds.playing.recording import Game
from prowl.worlds.reference.time_limits import is_whole
from world_model.data.episode import Episode, episodes_to_parquet
from world_model.scoring import regret


@stage
def test_report(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> TestReportResult:
    """Plays the champion agents in the reference, and measures the champion world model on those episodes."""
    agents, world = (common.champion(runtime, name) for name in (AGENTS, WORLD_MODEL))
    named, count = runtime.config.policies.baseline, runtime.config.test.episodes
    share = budget.TEST_SHARE / (2 if named else 1) * budget.total(runtime.config, cycle.id)
    steps = int(share) if count is None else math.inf
    episodes = _whole_tests(runtime, cycle.id, TeamPlayer(runtime.team(agents)), count or budget.MOST_TESTS, steps)
    model, base = runtime.world(world).model, models.numbered(runtime.workspace, WORLD_MODEL, 1)
    compared: Document = {}
    if named:
        theirs = _whole_tests(runtime, cycle.id, OwnPlayer(runtime.reference, named), len(episodes), steps)
        pairs = [pair for pair in zip(episodes, theirs, strict=False) if not any(map(is_cut, pair))]
        compared = {"baseline_return": common.team_returns(runtime, theirs), "baseline_failed_share": failed(theirs)}
        if len(runtime.spec.teams) == 1:  # Otherwise each has played against itself.
            compared["baseline_gains"] = [own.mean_return() - other.mean_return() for own, other in pairs]

    def figures(some: Sequence[Episode]) -> Document:
        return common.played_figures(runtime, some) | common.error_figures(model, some)

    return TestReportResult(
        **compared,
        **common.by_variant(runtime, episodes, figures),
        episodes=len(episodes),
        failed_share=failed(episodes),
        agents=agents.version,
        world_model=world.version,
        real_return=common.team_returns(runtime, episodes),
        error=regret.mean_error(regret.compare(model, episodes)),
        base_error=regret.mean_error(regret.compare(runtime.world(base).model, episodes, units=model)),
        recorded=draft.put(episodes_to_parquet(episodes), f"test episodes after cycle {cycle.id}"),
    )


def failed(episodes: Sequence[Episode]) -> float:
    """Returns the share of the episodes in which the simulator failed."""
    return sum(map(is_cut, episodes)) / len(episodes)


def play_tests(
    runtime: Runtime, cycle: int, player: Player, count: int, series: str, frame_side: int = 0, limit: int | None = None
) -> list[Episode]:
    """Plays test episodes, on seeds that nothing else uses. The ledger counts their steps apart from the budget."""
    most = runtime.declared_spec.max_steps
    seeds = (runtime.seed(cycle, series, index) for index in range(count))
    games = (Game(player, seed, min(limit or most, most), series, frame_side=frame_side) for seed in seeds)
    return _play(runtime, cycle, games, count, math.inf)


def _whole_tests(runtime: Runtime, cycle: int, player: Player, count: int, steps: float) -> list[Episode]:
    """Plays one episode whatever it costs, and then up to `count` in all while the steps last."""
    if steps == math.inf:
        return play_tests(runtime, cycle, player, count, "test")
    (first,) = play_tests(runtime, cycle, player, 1, "test")
    seeds, limit = (runtime.seed(cycle, "test", index) for index in range(1, count)), runtime.declared_spec.max_steps
    games = (Game(player, seed, limit, "test", needs=len(first)) for seed in seeds)
    later = _play(runtime, cycle, games, count - 1, steps - len(first))
    return [first, *(episode for episode in later if is_cut(episode) or is_whole(episode, limit))]


def _play(runtime: Runtime, cycle: int, games: Iterable[Game], count: int, steps: float) -> list[Episode]:
    episodes: list[Episode] = []
    runtime.progress("Test episodes", 0, count)
    with (
        ledger.metered(runtime.workspace, cycle, ledger.TEST, None) as meter,
        closing(play(runtime.instances, games, meter, steps)) as played,
    ):
        for _, episode in played:
            episodes.append(episode)
            runtime.progress("Test episodes", len(episodes), count)
    return episodes
