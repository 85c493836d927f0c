"""These routes list, replay, mark and export failures."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from infra.errors import NotFound
from prowl.mining.confirmed import cases, failures, remaining_faults, scoring
from prowl.mining.confirmed.statuses import withdrawn_versions
from prowl.operations import episode_tables, failure_sets, suspects
from prowl.operations.pictures.side_by_side import SideBySide
from prowl.web import replays
from prowl.web.console.source import Source, SourceArg, WorkspaceArg
from prowl.workspace import Workspace, models
from prowl.workspace.episode_log import EpisodeLog
from world_model.data.episode import Episode
from world_model.scoring import regret

router = APIRouter(prefix="/api")
Number = Annotated[int | None, Query(ge=0, le=10**9)]
_MEDIA = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet", "gif": "image/gif"}


class Marks(BaseModel):
    """A failure's marks. Those that are left out stay as they are."""

    pinned: bool | None = None
    dismissed: bool | None = None
    note: str | None = None


class MarksChange(Marks):
    """New marks, with those that the page showed, so that a stale page can't replace someone else's."""

    seen: Marks = Marks()


@router.get("/failures")
def search(
    workspace: WorkspaceArg,
    cycle: Number = None,
    finder: str | None = None,
    kind: str | None = None,
    status: str | None = None,
    sort: cases.Sort = "regret",
    descending: bool = True,
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> Response:
    return JSONResponse(cases.search(workspace, cases.Filter(cycle, finder, kind, status), sort, descending, page))


@router.get("/suspects")
def unconfirmed(workspace: WorkspaceArg, cycle: Number = None) -> Response:
    return JSONResponse(suspects.listing(workspace, cycle))


@router.get("/suspects/export.{suffix}")
def export_suspects(workspace: WorkspaceArg, suffix: Literal["csv", "parquet"], cycle: Number = None) -> Response:
    with tempfile.TemporaryDirectory(prefix="prowl-suspects-") as folder:
        suspects.export(workspace, cycle, path := Path(folder, f"suspects.{suffix}"))
        return _download(path.read_bytes(), "suspects", suffix)


@router.get("/failures/{episode}")
def replay(source: SourceArg, workspace: WorkspaceArg, episode: int, version: Number = None) -> Response:
    """Returns a failure as `version` of the world model predicts it. The default is the version that failed."""
    case = cases.show(workspace, episode)
    real, comparison, chosen, found_in = _predict(source, episode, version)
    model, settings = source.model(chosen), workspace.plain_config.mining
    spec, tolerance, labels = model.spec, settings.tolerance, settings.labels
    diagnosis = failures.diagnose(spec, real, comparison, tolerance, labels)
    filed = remaining_faults.as_filed(workspace, [cases.find(workspace, episode)])[episode]
    outcomes = remaining_faults.outcomes(filed, comparison, tolerance)
    return JSONResponse(
        {
            "case": case,
            "found_in": found_in,
            "version": chosen,
            "versions": sorted({chosen, *failure_sets.versions_from(workspace, found_in)}),
            "withdrawn": sorted(withdrawn_versions(workspace, models.WORLD_MODEL)),
            "diagnosis": asdict(diagnosis),
            "fault_values": replays.fault_values(spec, real, comparison, diagnosis, tolerance, labels),
            "filed_faults": [fault | {"outcome": now} for fault, now in zip(filed["faults"], outcomes, strict=True)],
            "faults_remain": outcomes[0] == remaining_faults.REMAINS,
            "overpaid": filed.get("overpaid"),
            "missed_ending": filed.get("ending") == "missed",
            "wrong_endings": replays.wrong_endings(spec, real, comparison),
            "returns": {
                team: {"real": real.mean_return(slots), "predicted": comparison.predicted.mean_return(slots)}
                for team, slots in spec.teams.items()
            },
            "diverged": bool(comparison.errors.max() >= tolerance),
            "horizon": regret.HORIZON,
            "error": replays.rounded(comparison.step_error),
            "wrong": replays.wrong_entities(comparison, tolerance),
            "frames": replays.film_facts(*champion, real) if (champion := models.video_champion(workspace)) else None,
            "scene": replays.scene(spec, real, labels),
            "real": replays.track(real),
            "predicted": replays.track(comparison.predicted),
            # The prediction above takes the real value of whatever was put down to chance. This one doesn't.
            "unaided": replays.track(regret.compare(model, [real])[0].predicted) if comparison.chance else None,
        }
    )


@router.get("/failures/{episode}/frames")
def frames(
    source: SourceArg, workspace: WorkspaceArg, episode: int, version: Number = None, first: Number = None
) -> Response:
    """Returns a stretch of a failure's real frames from the state `first`, and those of its prediction."""
    real, comparison, _, _ = _predict(source, episode, version)
    if not (champion := models.video_champion(workspace)):
        raise NotFound("There is no renderer that learned from recorded frames.")
    if (first or 0) >= len(real):
        raise NotFound(f"Episode {episode} has only {len(real)} steps.")
    return JSONResponse(replays.film(champion[1], real, comparison.predicted, first or 0))


@router.post("/failures/{episode}/marks")
def mark(workspace: WorkspaceArg, episode: int, marks: MarksChange) -> dict[str, Any]:
    return cases.mark(workspace, episode, **marks.model_dump(exclude_none=True))


@router.get("/failures/{episode}/export.{suffix}")
def export(
    source: SourceArg,
    workspace: WorkspaceArg,
    episode: int,
    suffix: Literal["csv", "parquet", "gif"],
    version: Number = None,
) -> Response:
    real, comparison, chosen, _ = _predict(source, episode, version)
    spec, sides = comparison.model.spec, scoring.as_exported([real], [comparison])
    if suffix == "gif":
        (_, renderer), ref = models.video_champion(workspace) or (None, None), f"{models.WORLD_MODEL}@v{chosen}"
        fault = remaining_faults.as_filed(workspace, [cases.find(workspace, episode)])[episode]["faults"][0]
        picture = SideBySide(
            workspace.world_name, spec, real, sides["predicted"][0], ref, renderer, failures.Fault(**fault)
        )
        data = picture.gif(
            lambda step: f"Episode {episode}, step {step + 1}. The prediction restarts every {regret.HORIZON} steps."
        )
    else:
        facts = {episode: failure_sets.facts_of(cases.find(workspace, episode), chosen)}
        data = episode_tables.encoded(spec, sides, suffix, facts)
    return _download(data, f"failure-{episode}-v{chosen}", suffix)


@router.get("/failure-sets/{set_id}/export.{suffix}")
def export_set(workspace: WorkspaceArg, set_id: int, suffix: Literal["csv", "parquet"]) -> Response:
    return _download(failure_sets.as_table(workspace, set_id, suffix), f"failure-set-{set_id}", suffix)


def _predict(source: Source, episode: int, version: int | None) -> tuple[Episode, regret.Comparison, int, int]:
    """Returns the real episode, its prediction, the version that made it, and the version that failed."""
    workspace = source.workspace()
    found_in = failure_sets.failing_version(workspace, cases.find(workspace, episode).cycle)
    real = EpisodeLog(workspace).one(episode)
    chosen = version or min(failure_sets.versions_from(workspace, found_in), default=None) or _latest(workspace)
    (comparison,) = scoring.compare(source.model(chosen), [real], workspace.plain_config.mining)
    return real, comparison, chosen, found_in


def _latest(workspace: Workspace) -> int:
    return models.find(workspace, f"{models.WORLD_MODEL}@latest").version


def _download(data: bytes, stem: str, suffix: str) -> Response:
    return Response(
        data, media_type=_MEDIA[suffix], headers={"content-disposition": f'attachment; filename="{stem}.{suffix}"'}
    )
