"""After a cycle, where it is switched on: a version of the renderer, judged and promoted by its own rules."""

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
from prowl.workspace.staging import Draft
from prowl.worlds.drawn_frames import require_camera


@stage
def renderer(runtime: Runtime, cycle: Cycle, draft: Draft) -> Document:
    """It learns from the real episodes that are already stored, and takes no real step."""
    workspace = runtime.workspace
    require_camera(runtime.reference)
    common.earlier(runtime, cycles.BASE, "captures")
    parent, champion = (models.aliased(workspace, RENDERER, each) for each in (versions.LATEST, versions.CHAMPION))
    old, rival = (models.load_renderer(workspace, each) if each else None for each in (parent, champion))
    hard = parent.metrics["worst_frames"] if parent else []
    episodes = runtime.episodes.training_sample(runtime.seed(cycle.id, "clips"), {each["episode"] for each in hard})

    model, metrics = fitting.fit(runtime, cycle.id, runtime.config.renderer, episodes, old, hard)
    findings, scores = renderer_rules.judge(runtime, model, rival)
    metrics |= scores | {"flagged": not champion and findings[0].verdict != "passed"}
    mined = {"worst_frames": worst_frames.mine(runtime, cycle.id, draft, model, episodes)}
    lineage = common.lineage(runtime, cycle, RENDERER, parent=parent and parent.version)
    version = models.register(draft, RENDERER, cycle.id, model.to_checkpoint(), metrics | mined, lineage)
    result = {"version": version, **metrics, "renderer_findings": [asdict(each) for each in findings]}
    if not champion:
        common.crown_first(draft, RENDERER, findings[0])
        return result | {"outcome": "flagged" if metrics["flagged"] else "promoted"}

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
    return result
