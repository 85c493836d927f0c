"""The ablation's arms are settings, and this module also sums up their runs."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from agents.settings import AdversaryConfig
from infra.registry.tables import Document
from prowl.config.schema import Config
from prowl.errors import ProwlError
from prowl.workspace import budget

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
_NO_ADVERSARY = "adversary.share=0"
# Only the screens and the adversary can begin at restored states, which would credit them with what restoring gains.
_FROM_RESETS = "mining.snapshot_share=0"
_MINING = ("mining.source=screens", "finetune.sampling=buffer", _FROM_RESETS)
BASE = (_NO_ADVERSARY, _FROM_RESETS)
ARMS = {
    "passive": (*BASE, "mining.source=captures", "finetune.sampling=uniform"),
    "uniform": (*BASE, "mining.source=agents", "finetune.sampling=uniform"),
    "by_error": (*BASE, "mining.source=agents", "finetune.sampling=error"),
    "screens": (*_MINING, _NO_ADVERSARY),
    "default": (*_MINING, f"adversary.share={AdversaryConfig.share}"),
}
# Each of these adds one thing to the one before it.
DEFAULT_ARMS = ("uniform", "by_error", "screens", "default")
DEFAULT_SEEDS = (101, 102, 103, 104, 105)  # With fewer, even a win on every seed could well be chance.
STRANGERS = ARMS["by_error"]
_STRANGERS_BUDGET = 9000  # at most: their model needs only to be good enough to practise in
_CONFIDENCE = 0.9


def stronger(config: Config) -> list[str]:
    """The strangers practise for longer than any arm's agents, as those that a user goes on to train would."""
    scaled = {"base_steps": (config.agents.base_steps, 5 / 3), "steps": (config.agents.steps, 4)}
    real_steps = max(min(3 * budget.total(config), _STRANGERS_BUDGET), budget.total(config))
    return [
        f"budget.real_steps={real_steps}",
        f"budget.per_cycle={real_steps // config.cycles}",
        *(f"agents.{name}={round(steps * times)}" for name, (steps, times) in scaled.items() if steps),
    ]


def require_fair(arms: Sequence[str], overrides: Sequence[str]) -> None:
    """Refuses an unknown arm, and a setting that the arms or seeds would replace."""
    if unknown := [arm for arm in arms if arm not in ARMS]:
        raise ProwlError(f"There is no arm {unknown[0]!r}. Arms: {', '.join(ARMS)}.")
    own = {"seed", "store.url", "registry.url", *(setting.partition("=")[0] for setting in ARMS["default"])}
    if clash := [key for override in overrides if (key := override.partition("=")[0].strip()) in own]:
        raise ProwlError(f"The ablation sets {clash[0]} itself. Choose runs with --seed and --arm.")


def summarise(runs: Mapping[str, Sequence[Mapping[str, float]]]) -> Document:
    """Sums up each arm's scores, which are listed by seed. Comparisons between arms are paired by seed.

    They are of the `default` arm. The adversary's compares `default` with
    `screens`. Each comes with the `margin` of its 90% interval, and the `p` of a sign test.
    """
    arms = {arm: {name: interval([run[name] for run in own]) for name in own[0]} for arm, own in runs.items()}
    figures = {f"{arm}_miss_rate": scores["miss_rate"]["mean"] for arm, scores in arms.items()}
    for pattern, arm, rival in (
        ("{}", "default", "uniform"),
        ("{}_against_by_error", "default", "by_error"),
        ("adversary_{}", "default", "screens"),
    ):
        if not {arm, rival} <= runs.keys():
            continue
        pairs, gains = list(zip(runs[arm], runs[rival], strict=True)), {}
        if theirs := arms[rival]["miss_rate"]["mean"]:
            gains["miss_reduction"] = [(other["miss_rate"] - own["miss_rate"]) / theirs for own, other in pairs]
        if "cross_play" in arms[arm]:
            gains["cross_play_gain"] = [own["cross_play"] - other["cross_play"] for own, other in pairs]
        for name, values in gains.items():
            found = interval(values)
            figures[pattern.format(name)] = found["mean"]
            figures[f"{pattern.format(name)}_p"] = _sign_test(values)
            if found["margin"] is not None:
                figures[f"{pattern.format(name)}_margin"] = found["margin"]
    return {"figures": figures, "arms": arms, "runs": dict(runs)}


def _sign_test(gains: Sequence[float]) -> float:
    """Returns the chance of winning on at least so many seeds by luck alone. Ties are left out."""
    wins, losses = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    return float(stats.binom.sf(wins - 1, wins + losses, 0.5))


def interval(values: Sequence[float]) -> Document:
    """Returns the mean, and half the width of Student's 90% interval."""
    margin = float(stats.sem(values) * stats.t.ppf((1 + _CONFIDENCE) / 2, len(values) - 1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "margin": margin}
