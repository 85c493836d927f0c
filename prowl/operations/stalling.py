"""This module notices that cycles have stopped improving the agents, and names a cause if the run shows one."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean, median

from infra.registry.tables import Document
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.workspace.results import EvaluationResult

_LEAST_CYCLES, _RECENT_SHARE = 2, 0.25  # The recent cycles are this share of all, and at least so many.
_LEAST_GAIN, _LARGE_GAP = 0.02, 0.25  # shares of the size of returns
_GAP_CYCLES = 3  # A gap counts only if so many cycles in a row show it.
_DEVIATION_PER_MEDIAN = 1.05  # The noise in one value is this many times the median deviation of their differences.
_UNKNOWN = (
    "The run's numbers show no cause.",
    "If you know that better play exists, raise budget.real_steps or agents.steps.",
)


def stall(evaluations: Sequence[EvaluationResult], offline: bool = False) -> Document | None:
    """Returns the `finding`, its `cause` and some `advice`, or None while the agents are still improving.

    Whole episodes of one team are compared across cycles. Any other returns come from different seeds, lengths or
    opponents, so there the paired verdicts decide. A cycle that finished no episode says nothing.
    """
    judged = [result for result in evaluations if AGENTS in result.verdicts and (offline or result.real_return)]
    count = max(_LEAST_CYCLES, int(_RECENT_SHARE * len(judged)))
    if len(judged) < count:
        return None
    recent = judged[-count:]
    if all(result.returns and len(result.real_return or ()) == 1 for result in recent):
        limit = recent[-1].episode_limit
        returns = [
            _mean(result.real_return) for result in judged if result.real_return and result.episode_limit == limit
        ]
        if len(returns) <= count:
            return None
        earlier, width = returns[:-count], min(count, len(returns) - count)
        now = fmean(returns[-count:])
        then = max(fmean(earlier[first : first + width]) for first in range(len(earlier) - width + 1))
        noise = _noise(returns[-2 * count :]) * math.sqrt(1 / count + 1 / width)
        if now - then > max(noise, _LEAST_GAIN * _size(returns)):
            return None
        finding = (
            f"The agents have stopped improving: in the last {count} cycles their real return averaged "
            f"{_number(now)}, against {_number(then)} at their earlier best"
        ) + (", which is too small a gain to tell from noise." if now > then else ".")
        undecided = None
    elif any(result.verdicts[AGENTS] == "passed" for result in recent):
        return None
    else:
        finding = f"The champion has stopped improving: in the last {count} cycles no candidate was shown to beat it."
        undecided = _undecided(recent, offline)
    cause, advice = _unpaid(judged) or undecided or _gap(judged) or _worse_models(recent) or _UNKNOWN
    return {"cycles": count, "finding": finding, "cause": cause, "advice": advice}


def _unpaid(judged: Sequence[EvaluationResult]) -> tuple[str, str] | None:
    if {value for result in judged for value in (result.real_return or {}).values()} != {0}:
        return None
    return (
        "The agents have not found the reward: every evaluation has had a return of 0.",
        "Raise budget.real_steps, or start a workspace whose policies.captures is a policy that reaches the reward.",
    )


def _undecided(recent: Sequence[EvaluationResult], offline: bool) -> tuple[str, str] | None:
    """Candidates that were neither shown better nor worse may well be improving."""
    if offline:
        return (
            "They were judged only in imagination. No real episode has tested them.",
            "Record the situations in `prowl suspects list`, and import them.",
        )
    if any(result.verdicts[AGENTS] != "inconclusive" for result in recent):
        return None
    return (
        f"Promotion couldn't decide on {sum(result.episodes for result in recent)} evaluation episodes, "
        "so the candidates may still be better.",
        "Compare `prowl evaluate agents@latest` with `prowl evaluate agents@champion`, or raise budget.real_steps.",
    )


def _gap(judged: Sequence[EvaluationResult]) -> tuple[str, str] | None:
    """Blames the world model if some team's imagined return is far from its real one, the same way in each cycle."""
    pairs = [(result.real_return, result.imagined_return) for result in judged]
    both = [(real, imagined) for real, imagined in pairs if real and imagined][-_GAP_CYCLES:]
    teams = list(both[0][0]) if len(both) == _GAP_CYCLES else []
    for team in teams:
        large = _LARGE_GAP * _size([result.real_return[team] for result in judged if result.real_return])
        gaps = [imagined[team] - real[team] for real, imagined in both]
        if min(gaps) > large or max(gaps) < -large:
            real_mean, imagined_mean = (fmean(side[team] for side in sides) for sides in zip(*both, strict=True))
            who = "They earn" if len(teams) == 1 else f"Team {team} earns"
            return (
                f"The world model {'flatters' if gaps[0] > 0 else 'underrates'} their play. "
                f"{who} {_number(imagined_mean)} in imagination, and {_number(real_mean)} in the simulator.",
                "See what it gets wrong with `prowl failures explain`. Then raise finetune.steps or budget.real_steps.",
            )
    return None


def _worse_models(recent: Sequence[EvaluationResult]) -> tuple[str, str] | None:
    if any(result.verdicts.get(WORLD_MODEL) != "failed" for result in recent):
        return None
    return (
        "Fine-tuning made the world model worse: each of those versions failed its rules.",
        "Read the judgement with `prowl models show world_model@latest`, and lower finetune.learning_rate.",
    )


def _noise(returns: Sequence[float]) -> float:
    """Estimates the noise in one cycle's return, in a way that neither a trend nor a single jump inflates."""
    steps = [after - before for before, after in itertools.pairwise(returns)]
    return _DEVIATION_PER_MEDIAN * median(abs(step - median(steps)) for step in steps)


def _size(returns: Sequence[float]) -> float:
    """Returns the scale on which a difference in returns is large or small. Good returns may be near zero."""
    return max(max(returns) - min(returns), abs(returns[-1]))


def _mean(by_team: dict[str, float]) -> float:
    return fmean(by_team.values())


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
