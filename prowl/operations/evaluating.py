"""`prowl evaluate` scores a version or a user's policy on test episodes, which are outside the budget."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.stats import sem

from agents.team import Team
from infra.registry.tables import Document, Version
from prowl.errors import ReferenceFault
from prowl.operations.trust.evidence import worst_first
from prowl.operations.trust.imagining import replay_player, replay_team, time_limit
from prowl.stages import common
from prowl.stages.report import failed, play_tests
from prowl.stages.runtime import Runtime
from prowl.training.renderer import scoring
from prowl.training.renderer.fitting import CLIP_FRAMES
from prowl.workspace import cycles, models
from prowl.worlds.failures import whole_if_any
from prowl.worlds.playing.players import Lineup, TeamPlayer
from prowl.worlds.playing.policies import OwnPlayer, chosen_player, try_out
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.video import scoring as video_scoring
from world_model.renderer.video.footage import Footage
from world_model.renderer.video.model import VideoRenderer
from world_model.scoring import regret


def evaluate(runtime: Runtime, ref: str, count: int) -> Document:
    """A world model or a renderer is scored on the champion agents' play. Everything gets the same seeds."""
    if "@" not in ref or Path(ref).exists():
        return {"name": ref, "version": None} | _score_agents(runtime, own_player(runtime, ref), count)
    version = models.find(runtime.workspace, ref)
    result: Document = {"name": version.name, "version": version.version, "episodes": count}
    if version.name == models.AGENTS:
        return result | _score_agents(runtime, runtime.team(version), count)
    spec, player = runtime.spec, TeamPlayer(runtime.team(common.champion(runtime, models.AGENTS)))
    renderer = models.load_renderer(runtime.workspace, version) if version.name == models.RENDERER else None
    side = runtime.config.renderer.frame_side if isinstance(renderer, VideoRenderer) else 0
    episodes = play_tests(runtime, cycles.completed(runtime.workspace), player, count, "evaluate", side)
    result["played"] = worst_first(episodes)
    if isinstance(renderer, VideoRenderer):
        footage = Footage(spec, episodes, renderer.shape)
        starts_B = video_scoring.clip_starts(footage, most=4 * count)
        return result | video_scoring.score(renderer, footage, starts_B)[0].figures()
    if renderer:
        clips = Clips.random(Timeline(spec, episodes), 4 * count, CLIP_FRAMES, torch.Generator().manual_seed(0))
        return result | scoring.score(renderer, runtime.reference, clips, runtime.progress)[0].figures()
    comparisons = regret.compare(runtime.world(version).model, episodes)
    return result | {
        "error": regret.mean_error(comparisons),
        "miss_rate": regret.miss_rate(comparisons, runtime.config.mining.tolerance),
        **common.by_variant(runtime, episodes, partial(common.error_figures, runtime.world(version).model)),
    }


def own_player(runtime: Runtime, policy: str) -> OwnPlayer:
    """Tries the policy out, and names it among this runtime's own so that its code reaches any workers."""
    name = str(path.resolve()) if (path := Path(policy).expanduser()).exists() else policy
    try_out(runtime.reference, name)
    runtime.config = replace(runtime.config, policies=replace(runtime.config.policies, captures=name))
    return OwnPlayer(runtime.reference, name)


def in_the_copy(runtime: Runtime, world: Version, agents: Team | OwnPlayer, real: Sequence[Episode]) -> Document:
    """Returns each team's `imagined_return` from the starts of these episodes, and its `gap` to the real one."""
    learned, sound = runtime.world(world), whole_if_any(real)
    limit, teams = time_limit(learned.model.spec, sound), runtime.spec.teams.items()
    try:
        if isinstance(agents, Team):
            replays = replay_team(learned, agents, sound, limit)
        else:
            replays = replay_player(learned, agents, sound, limit)
    except ReferenceFault as fault:  # It may need an info that the copy doesn't give.
        return {"world_model": world.version, "imagined_return": None, "gap": None, "not_imagined": str(fault)}
    return {
        "world_model": world.version,
        "imagined_return": {team: float(replays.imagined_EK(slots).mean()) for team, slots in teams},
        "gap": {team: asdict(replays.gap(slots)) for team, slots in teams},
    }


def _score_agents(runtime: Runtime, agents: Team | OwnPlayer, count: int) -> Document:
    spec, cycle = runtime.spec, cycles.completed(runtime.workspace)
    player = TeamPlayer(agents) if isinstance(agents, Team) else agents
    episodes = play_tests(runtime, cycle, player, count, "evaluate")
    returns = {team: [one.mean_return(slots) for one in whole_if_any(episodes)] for team, slots in spec.teams.items()}
    result = {
        "episodes": count,
        "return": common.team_returns(runtime, episodes),
        "standard_error": {team: float(sem(own)) if len(own) > 1 else None for team, own in returns.items()},
        "failed_share": failed(episodes),
        **in_the_copy(runtime, common.champion(runtime, models.WORLD_MODEL), agents, episodes),
        **common.by_variant(runtime, episodes, partial(common.played_figures, runtime)),
        "played": worst_first(episodes),
    }
    if len(spec.teams) > 1:
        name, fixed = chosen_player(runtime.reference, runtime.config.policies.opponent)
        games = {
            team: play_tests(runtime, cycle, Lineup(spec, slots, player, fixed), count, "evaluate")
            for team, slots in spec.teams.items()
        }
        result[f"return_against_{name}"] = {
            team: float(np.mean([episode.mean_return(spec.teams[team]) for episode in played]))
            for team, played in games.items()
        }
    return result
