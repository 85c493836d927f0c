"""These routes serve the overview and the versions, promote and roll back, and replay the agents' episodes."""

import base64
from functools import lru_cache
from typing import Any

import torch
from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from agents.imagination import Imagination
from infra.errors import NotFound
from infra.registry.tables import LogEntry, Version
from prowl.config.schema import COMPILED, NO_REFERENCE
from prowl.mining.confirmed.statuses import withdrawn_versions
from prowl.operations import decisions, trust
from prowl.operations.status import status
from prowl.operations.trust.imagining import time_limit
from prowl.promotion.matches import CANDIDATE
from prowl.web import replays
from prowl.web.console.source import Source, SourceArg, WorkspaceArg
from prowl.workspace import catalogue, models
from prowl.workspace.episode_log import EpisodeLog
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline

router = APIRouter(prefix="/api")
_VIA = "console"
_MAX_EPISODES = 100


class Decision(BaseModel):
    seen_champion: int
    reason: str = ""
    force: bool = False


@router.get("/overview")
def overview(workspace: WorkspaceArg) -> Response:
    withdrawn = {name: sorted(withdrawn_versions(workspace, name)) for name in (models.WORLD_MODEL, models.AGENTS)}
    return JSONResponse(status(workspace) | {"withdrawn": withdrawn})


@router.get("/trust")
def verdict(workspace: WorkspaceArg) -> Response:
    return JSONResponse(trust.assess(workspace))


@router.get("/models")
def versions(workspace: WorkspaceArg) -> Response:
    with workspace.registry.transaction() as tx:
        log = sorted(tx.all(LogEntry), key=lambda entry: entry.created, reverse=True)
    mode = workspace.plain_config.promotion.mode
    return JSONResponse(
        {"versions": models.listing(workspace), "log": list(map(models.log_document, log)), "mode": mode}
    )


@router.get("/models/{name}/{number}")
def version(workspace: WorkspaceArg, name: str, number: int) -> Response:
    if name.startswith(COMPILED):
        return JSONResponse(catalogue.show(workspace, models.numbered(workspace, name, number)))
    shown, champion = models.show(workspace, f"{name}@v{number}"), models.find(workspace, f"{name}@champion").version
    comparable = champion != number and not shown["pruned"]
    comparison = decisions.compare(workspace, f"{name}@v{number}", None) if comparable else None
    standing = {"champion": champion, "comparison": comparison, "restores": decisions.rollback_target(workspace, name)}
    return JSONResponse(shown | standing | {"has_reference": workspace.world_name != NO_REFERENCE})


@router.post("/models/{name}/{number}/promote")
def promote(workspace: WorkspaceArg, name: str, number: int, decision: Decision) -> dict[str, Any]:
    return decisions.promote(workspace, f"{name}@v{number}", **decision.model_dump(), via=_VIA)


@router.post("/models/{name}/rollback")
def roll_back(workspace: WorkspaceArg, name: str, decision: Decision) -> dict[str, Any]:
    return decisions.roll_back(workspace, name, decision.reason, seen_champion=decision.seen_champion, via=_VIA)


@router.get("/renderer/{number}/worst-frames")
def worst_frames(workspace: WorkspaceArg, number: int) -> list[dict[str, Any]]:
    if number in models.pruned(workspace, models.RENDERER):
        return []
    return [
        frame | {"picture": f"data:image/png;base64,{base64.b64encode(workspace.store.get(frame['picture'])).decode()}"}
        for frame in models.numbered(workspace, models.RENDERER, number).metrics["worst_frames"]
    ]


@router.get("/agents/{number}/episodes")
def episodes(source: SourceArg, number: int) -> Response:
    """Lists the version's own games in its evaluation, each with an imagined game from the same start."""
    agents, pairs = _games(source, number)
    teams = source.model(agents.lineage["world_model"]).spec.teams

    def returns(episode: Episode) -> dict[str, float]:
        return {team: episode.mean_return(slots) for team, slots in teams.items()}

    rows = [
        {
            "id": real.id,
            "steps": len(real),
            "imagined_steps": len(imagined),
            "real": returns(real),
            "imagined": returns(imagined),
            "infos": real.infos,
        }
        for real, imagined in pairs
    ]
    return JSONResponse({"teams": list(teams), "rows": rows})


@router.get("/agents/{number}/episodes/{episode}")
def watch(source: SourceArg, number: int, episode: int) -> Response:
    agents, pairs = _games(source, number)
    for real, imagined in pairs:
        if real.id == episode:
            labels = source.workspace().plain_config.mining.labels
            scene = replays.scene(source.model(agents.lineage["world_model"]).spec, real, labels)
            return JSONResponse({"scene": scene, "real": replays.track(real), "predicted": replays.track(imagined)})
    raise NotFound(f"{agents.ref} didn't play episode {episode}.")


def _played(source: Source, number: int) -> tuple[Version, list[Episode]]:
    workspace = source.workspace()
    agents = models.numbered(workspace, models.AGENTS, number)
    played = EpisodeLog(workspace).read(cycle=agents.cycle, purpose="evaluation")
    return agents, [episode for episode in played if episode.source == CANDIDATE][:_MAX_EPISODES]


def _games(source: Source, number: int) -> tuple[Version, list[tuple[Episode, Episode]]]:
    agents, real = _played(source, number)
    return agents, list(zip(real, _imagined(source, number, len(real)), strict=True)) if real else []


@lru_cache(maxsize=4)
def _imagined(source: Source, number: int, count: int) -> list[Episode]:
    """Imagines the games on demand, with a fixed seed, in the world that the version trained in.

    They run to the time limit however soon the real ones ended, as outliving the real game is the commonest exploit.
    """
    agents, real = _played(source, number)
    real = real[:count]
    model, team = source.model(agents.lineage["world_model"]), models.load_team(source.workspace(), agents)
    timeline, generator = Timeline(model.spec, real), torch.Generator().manual_seed(0)
    steps = time_limit(model.spec, real)
    rollout = Imagination(model).play(
        team.networks, timeline.states(timeline.firsts), steps, generator, explore=team.samples
    )
    return rollout.episodes()
