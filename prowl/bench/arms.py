"""This module defines the ablation's arms as settings, and summarises their runs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from infra.registry.tables import Document
from prowl.config.schema import Config
from prowl.errors import ProwlError
from prowl.workspace import budget

if TYPE_CHECKING:
    from prowl.stages.runtime import Runtime

Opener = Callable[[Path, Sequence[str]], AbstractContextManager["Runtime"]]
EFFORT = (
    "world.name=mpe2.simple_tag_v4",
    "store.url=folder",
    "cycles=3",
    "budget.per_cycle=1000",
    "finetune.base_steps=1000",
    "finetune.steps=500",
    "agents.base_steps=300000",
    "agents.steps=150000",
    "adversary.steps=100000",
)
_ADVERSARY, _NO_ADVERSARY = "adversary.share=0.5", "adversary.share=0"
_GATE, _NO_GATE = "gate.enabled=true", "gate.enabled=false"
_CURRICULUM, _NO_CURRICULUM = "agents.curriculum=0.5", "agents.curriculum=0"
_MINING = ("mining.source=screens", "finetune.sampling=buffer", _CURRICULUM)
BASE = (_NO_ADVERSARY, _NO_GATE, _NO_CURRICULUM)
ARMS = {
    "passive": (*BASE, "mining.source=captures", "finetune.sampling=uniform"),
    "uniform": (*BASE, "mining.source=agents", "finetune.sampling=uniform"),
    "by_error": (*BASE, "mining.source=agents", "finetune.sampling=error"),
    "default": (_ADVERSARY, _NO_GATE, _NO_CURRICULUM, "mining.source=screens", "finetune.sampling=buffer"),
    "no_adversary": (*_MINING, _NO_ADVERSARY, _GATE),
    "no_gate": (*_MINING, _ADVERSARY, _NO_GATE),
    "full": (*_MINING, _ADVERSARY, _GATE),
}
STRANGERS = ARMS["by_error"]
_STRANGERS_BUDGET = 9000  # at most: their model needs only to be good enough to train in
_CONFIDENCE = 0.9


def stronger(config: Config) -> list[str]:
    """The strangers train for longer than any arm's agents, as those that a user goes on to train would."""
    scaled = {"base_steps": (config.agents.base_steps, 5 / 3), "steps": (config.agents.steps, 4)}
    real_steps = max(min(3 * budget.total(config), _STRANGERS_BUDGET), budget.minimum(config))
    return [
        f"budget.real_steps={real_steps}",
        *(f"agents.{name}={round(steps * times)}" for name, (steps, times) in scaled.items() if steps),
    ]


def require_fair(arms: Sequence[str], overrides: Sequence[str]) -> None:
    """A setting that the arms or seeds replace would be ignored."""
    if unknown := [arm for arm in arms if arm not in ARMS]:
        raise ProwlError(f"There is no arm {unknown[0]!r}. Arms: {', '.join(ARMS)}.")
    own = {"seed", "store.url", "registry.url", *(setting.partition("=")[0] for setting in ARMS["full"])}
    if clash := [key for override in overrides if (key := override.partition("=")[0].strip()) in own]:
        raise ProwlError(f"The ablation sets {clash[0]} itself. Choose runs with --seed and --arm.")


def summarise(runs: Mapping[str, Sequence[Mapping[str, float]]]) -> Document:
    """`runs` has each arm's scores, by seed. Reductions are of the full method's misses, paired by seed."""
    arms = {arm: {name: _interval([run[name] for run in scores]) for name in scores[0]} for arm, scores in runs.items()}
    figures = {f"{arm}_miss_rate": summary["miss_rate"]["mean"] for arm, summary in arms.items()}
    for name, rival in (("miss_reduction", "uniform"), ("miss_reduction_against_by_error", "by_error")):
        if {"full", rival} <= runs.keys() and (theirs := arms[rival]["miss_rate"]["mean"]):
            pairs = zip(runs["full"], runs[rival], strict=True)
            found = _interval([(other["miss_rate"] - own["miss_rate"]) / theirs for own, other in pairs])
            figures[name] = found["mean"]
            if found["margin"] is not None:
                figures[f"{name}_margin"] = found["margin"]
    return {"figures": figures, "arms": arms, "runs": dict(runs)}


def _interval(values: Sequence[float]) -> Document:
    """Returns the mean, and half the width of Student's 90% interval."""
    margin = float(stats.sem(values) * stats.t.ppf((1 + _CONFIDENCE) / 2, len(values) - 1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "margin": margin}
