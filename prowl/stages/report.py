"""A run closes with test episodes of the champions. Their results are for people, and steer nothing."""

import math
from collections.abc import Sequence
from contextlib import closing

from infra.registry.tables import Cycle, Document
from prowl.execution.instances.scheduling import play
from prowl.stages import common
from prowl.stages.once import stage
from prowl.stages.runtime import Runtime
from prowl.workspace import ledger, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.workspace.results import TestReportResult
from prowl.workspace.staging import StagedWrites
from prowl.worlds.playing.players import Player, TeamPlayer
from prowl.worlds.playing.policies import OwnPlayer
from prowl.worlds.playing.recording import Game
from world_model.data.episode import Episode, episodes_to_parquet
from world_model.scoring import regret


@stage
def test_report(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> TestReportResult:
    """Plays the champion agents in the reference, and measures the champion world model on those episodes."""
    agents, world = (common.champion(runtime, name) for name in (AGENTS, WORLD_MODEL))
    episodes = play_tests(runtime, cycle.id, TeamPlayer(runtime.team(agents)), runtime.config.test.episodes, "test")
    model, base = runtime.world(world).model, models.numbered(runtime.workspace, WORLD_MODEL, 1)
    compared: Document = {}
    if named := runtime.config.policies.baseline:
        theirs = play_tests(runtime, cycle.id, OwnPlayer(runtime.reference, named), len(episodes), "test")
        compared["baseline_return"] = common.team_returns(runtime, theirs)

    def figures(some: Sequence[Episode]) -> Document:
        return common.played_figures(runtime, some) | common.error_figures(model, some)

    return TestReportResult(
        **compared,
        **common.by_variant(runtime, episodes, figures),
        episodes=len(episodes),
        agents=agents.version,
        world_model=world.version,
        real_return=common.team_returns(runtime, episodes),
        error=regret.mean_error(regret.compare(model, episodes)),
        base_error=regret.mean_error(regret.compare(runtime.world(base).model, episodes, units=model)),
        recorded=draft.put(episodes_to_parquet(episodes), f"test episodes after cycle {cycle.id}"),
    )


def play_tests(
    runtime: Runtime, cycle: int, player: Player, count: int, series: str, frame_side: int = 0, limit: int | None = None
) -> list[Episode]:
    """Plays test episodes, on seeds that nothing else uses. The ledger counts their steps apart from the budget."""
    seeds, limit = (runtime.seed(cycle, series, index) for index in range(count)), limit or runtime.spec.max_steps
    games = (Game(player, seed, min(limit, runtime.spec.max_steps), series, frame_side=frame_side) for seed in seeds)
    episodes: list[Episode] = []
    runtime.progress("Test episodes", 0, count)
    with (
        ledger.metered(runtime.workspace, cycle, ledger.TEST, None) as meter,
        closing(play(runtime.instances, games, meter, math.inf)) as played,
    ):
        for _, episode in played:
            episodes.append(episode)
            runtime.progress("Test episodes", len(episodes), count)
    return episodes
