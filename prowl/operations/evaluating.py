"""`prowl evaluate` scores one version on test episodes, which are outside the budget and steer nothing."""

from functools import partial

import numpy as np
import torch

from infra.registry.tables import Document
from prowl.stages import common
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.training.renderer import scoring
from prowl.training.renderer.fitting import CLIP_FRAMES
from prowl.workspace import cycles, models
from prowl.worlds.playing.players import Lineup, TeamPlayer
from prowl.worlds.playing.policies import chosen_player
from world_model.data.timeline import Timeline
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.video import scoring as video_scoring
from world_model.renderer.video.footage import Footage
from world_model.renderer.video.model import VideoRenderer
from world_model.scoring import regret


def evaluate(runtime: Runtime, ref: str, count: int) -> Document:
    """A world model or a renderer is scored on the champion agents' play. Every version gets the same seeds."""
    version, spec, cycle = models.find(runtime.workspace, ref), runtime.spec, cycles.completed(runtime.workspace)
    is_agents = version.name == models.AGENTS
    player = TeamPlayer(runtime.team(version if is_agents else common.champion(runtime, models.AGENTS)))
    renderer = models.load_renderer(runtime.workspace, version) if version.name == models.RENDERER else None
    side = runtime.config.renderer.frame_side if isinstance(renderer, VideoRenderer) else 0
    episodes = play_tests(runtime, cycle, player, count, "evaluate", side)
    result: Document = {"name": version.name, "version": version.version, "episodes": count}
    if isinstance(renderer, VideoRenderer):
        footage = Footage(spec, episodes, renderer.shape)
        starts_B = video_scoring.clip_starts(footage, most=4 * count)
        return result | video_scoring.score(renderer, footage, starts_B)[0].figures()
    if renderer:
        clips = Clips.random(Timeline(spec, episodes), 4 * count, CLIP_FRAMES, torch.Generator().manual_seed(0))
        return result | scoring.score(renderer, runtime.reference, clips, runtime.progress)[0].figures()
    if not is_agents:
        comparisons = regret.compare(runtime.world(version).model, episodes)
        return result | {
            "error": regret.mean_error(comparisons),
            "miss_rate": regret.miss_rate(comparisons, runtime.config.mining.tolerance),
            **common.by_variant(runtime, episodes, partial(common.error_figures, runtime.world(version).model)),
        }
    result |= common.by_variant(runtime, episodes, partial(common.played_figures, runtime))
    result["return"] = common.team_returns(runtime, episodes)
    result["standard_error"] = {
        team: float(np.std([episode.mean_return(slots) for episode in episodes], ddof=1) / np.sqrt(count))
        for team, slots in spec.teams.items()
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
