"""If the renderer is switched on, this stage follows each cycle."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from infra.errors import Refused
from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document
from prowl.promotion import renderer_rules, verdicts
from prowl.stages import common
from prowl.stages.once import stage
from prowl.stages.runtime import Runtime
from prowl.training.renderer import fitting, worst_frames
from prowl.workspace import cycles, models
from prowl.workspace.models import RENDERER
from prowl.workspace.results import CapturesResult, RendererResult
from prowl.workspace.staging import StagedWrites
from prowl.worlds.drawn_frames import require_camera


@stage
def renderer(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> RendererResult | Callable[[], RendererResult]:
    """Trains, judges and promotes a renderer. It learns from stored episodes, and takes no real step."""
    workspace = runtime.workspace
    require_camera(runtime.reference)
    CapturesResult.of(workspace, cycles.BASE)
    parent, champion = (models.aliased(workspace, RENDERER, alias) for alias in (versions.LATEST, versions.CHAMPION))
    old, rival = (models.load_renderer(workspace, stored) if stored else None for stored in (parent, champion))
    hard = parent.metrics["worst_frames"] if parent else []
    episodes = runtime.episodes.training_sample(runtime.seed(cycle.id, "clips"), {frame["episode"] for frame in hard})

    model, metrics = fitting.fit(runtime, cycle.id, runtime.config.renderer, episodes, old, hard)
    findings, scores = renderer_rules.judge(runtime, model, rival)
    metrics |= scores | {"flagged": not champion and findings[0].verdict != "passed"}
    mined = {"worst_frames": worst_frames.mine(runtime, cycle.id, draft, model, episodes)}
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
