"""If the renderer is switched on, this stage follows each cycle."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from infra.errors import Refused
from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document
from prowl.execution.frame_allowance import records_frames
from prowl.promotion import renderer_rules, verdicts
from prowl.stages import common
from prowl.stages.once import stage
from prowl.stages.runtime import Runtime
from prowl.training.renderer import fitting, video, worst_frames
from prowl.workspace import cycles, models
from prowl.workspace.models import RENDERER
from prowl.workspace.results import CapturesResult, RendererResult
from prowl.workspace.staging import StagedWrites
from prowl.worlds.playing.drawn_frames import require_camera
from world_model.renderer.kinds import AnyRenderer


@stage
def renderer(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> RendererResult | Callable[[], RendererResult]:
    """Trains, judges and promotes a renderer. It learns from stored episodes, and takes no real step."""
    workspace = runtime.workspace
    if not records_frames(runtime) and not runtime.episodes.filmed():
        require_camera(runtime.reference)
    CapturesResult.of(workspace, cycles.BASE)
    parent, champion = (models.aliased(workspace, RENDERER, alias) for alias in (versions.LATEST, versions.CHAMPION))
    old, rival = (models.load_renderer(workspace, stored) if stored else None for stored in (parent, champion))
    hard = parent.metrics["worst_frames"] if parent else []
    model, metrics, worst = _train(runtime, cycle.id, draft, old, hard)
    findings, scores = renderer_rules.judge(runtime, model, rival)
    metrics |= scores | {"flagged": not champion and findings[0].verdict != "passed"}
    mined = {"worst_frames": worst}
    lineage = common.lineage(runtime, cycle, RENDERER, parent=parent and parent.version)
    version = models.register(draft, RENDERER, cycle.id, model.to_checkpoint(), metrics | mined, lineage)
    result: Document = {"version": version, **metrics, "renderer_findings": [asdict(finding) for finding in findings]}
    if not champion:
        common.promote_first_version(draft, RENDERER, findings[0])
        return RendererResult(**result, outcome="flagged" if metrics["flagged"] else "promoted")

    judgement = verdicts.judgement(RENDERER, version, champion.version, findings)
    result["outcome"] = "held" if judgement.verdict == "passed" else judgement.verdict

    def decide(tx: Transaction) -> None:
        versions.record_judgement(tx, judgement)
        if runtime.config.promotion.mode == "auto" and versions.aliased(tx, RENDERER, versions.LATEST) == version:
            with suppress(Refused):  # it didn't pass, or a person has moved the champion
                versions.promote(
                    tx, versions.resolve(tx, f"{RENDERER}@v{version}"), common.RULES, f"passed after cycle {cycle.id}"
                )
                result["outcome"] = "promoted"

    draft.on_commit(decide)
    return lambda: RendererResult(**result)


def _train(
    runtime: Runtime, cycle: int, draft: StagedWrites, parent: AnyRenderer | None, hard: list[Document]
) -> tuple[AnyRenderer, Document, list[Document]]:
    """Returns the kind of renderer that suits the world, with its training's figures and its worst frames."""
    seed, including = runtime.seed(cycle, "clips"), {frame["episode"] for frame in hard}
    if runtime.reference.camera:
        episodes, hard = runtime.episodes.training_sample(seed, including), [frame for frame in hard if "slot" in frame]
        model, metrics = fitting.fit(runtime, cycle, runtime.config.renderer, episodes, parent, hard)
        return model, metrics, worst_frames.mine(runtime, cycle, draft, model, episodes)
    episodes = video.training_episodes(runtime, seed, including)
    video_model, metrics = video.fit(runtime, cycle, episodes, parent, hard)
    return video_model, metrics, video.mine(runtime, cycle, draft, video_model, episodes)
