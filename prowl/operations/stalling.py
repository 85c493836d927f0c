"""This module notices that cycles have stopped improving the agents, and reads the likely cause off the run."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean, median

from infra.registry.tables import Document
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.workspace.results import EvaluationResult

_LEAST_CYCLES, _RECENT_SHARE = 2, 0.25  # The recent cycles are this share of all, and at least so many.
_LEAST_GAIN, _LARGE_GAP = 0.02, 0.25  # shares of the size of returns
_FEW_EPISODES = 10
_DEVIATION_PER_MEDIAN = 1.05  # The noise in one value is this many times the median deviation of their differences.


def stall(evaluations: Sequence[EvaluationResult], dense: bool) -> Document | None:
    """Returns the `finding`, its likely `cause` and some `advice`, or None while the agents are still improving.

    Whole episodes of one team are compared across cycles. Any other returns come from different seeds, lengths or
    opponents, so there the paired verdicts decide.
    """
    judged = [result for result in evaluations if AGENTS in result.verdicts]
    count = max(_LEAST_CYCLES, int(_RECENT_SHARE * len(judged)))
    if len(judged) < count:
        return None
    recent, fell = judged[-count:], False
    if all(result.returns for result in recent):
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
        fell = then - now > max(2 * noise, _LARGE_GAP * _size(returns))
        evidence = f"their real return averaged {_number(now)}, against {_number(then)} at their earlier best"
        if now > then:
            evidence += ", which is too small a gain to tell from noise"
    elif any(result.verdicts[AGENTS] == "passed" for result in recent):
        return None
    else:
        fell = all(result.verdicts[AGENTS] == "failed" for result in recent)
        evidence = "no candidate was shown to beat the champion"
    exploration = "agents.novelty" if dense else "agents.entropy"
    cause, advice = _unpaid(judged, exploration) or _gap(judged, recent) or _other_cause(recent, fell, exploration)
    finding = f"The agents have stopped improving: in the last {count} cycles {evidence}."
    return {"cycles": count, "finding": finding, "cause": cause, "advice": advice}


def _unpaid(judged: Sequence[EvaluationResult], exploration: str) -> tuple[str, str] | None:
    if {value for result in judged for value in (result.real_return or {}).values()} != {0}:
        return None
    return (
        "The agents have probably not found the reward: every evaluation has had a return of 0.",
        f"Raise {exploration}, or start a workspace whose policies.captures is a policy that reaches the reward.",
    )


def _gap(judged: Sequence[EvaluationResult], recent: Sequence[EvaluationResult]) -> tuple[str, str] | None:
    """Blames the world model if some team's imagined return is far from its real one, the same way in most cycles."""
    pairs = [(result.real_return, result.imagined_return) for result in recent]
    both = [(real, imagined) for real, imagined in pairs if real and imagined]
    teams = list(both[0][0]) if both else []
    for team in teams:
        size = _size([result.real_return[team] for result in judged if result.real_return])
        gap = median(imagined[team] - real[team] for real, imagined in both)
        if abs(gap) > _LARGE_GAP * size:
            real_mean, imagined_mean = (fmean(side[team] for side in sides) for sides in zip(*both, strict=True))
            who = "They earn" if len(teams) == 1 else f"Team {team} earns"
            fault = "exploiting mistakes of the world model" if gap > 0 else "held back by mistakes of the world model"
            return (
                f"The agents are probably {fault}. "
                f"{who} {_number(imagined_mean)} in imagination, and {_number(real_mean)} in the simulator.",
                "See what it gets wrong with `prowl failures explain`. Then raise finetune.steps or budget.real_steps.",
            )
    return None


def _other_cause(recent: Sequence[EvaluationResult], fell: bool, exploration: str) -> tuple[str, str]:
    episodes, verdicts = sum(result.episodes for result in recent), {result.verdicts[AGENTS] for result in recent}
    if all(result.verdicts[WORLD_MODEL] == "failed" for result in recent):
        return (
            "Fine-tuning is probably making the world model worse: each of those versions failed its rules.",
            "Read the judgement with `prowl models show world_model@latest`, and lower finetune.learning_rate.",
        )
    if not any(result.real_return for result in recent):
        return (
            "The agents have probably learned what the recordings can teach. No real episode has tested them.",
            "Record the situations in `prowl suspects list`, and import them.",
        )
    if fell:
        return (
            "Self-play is probably unstable: the agents got worse, although imagined and real returns agree.",
            "Lower agents.learning_rate. The champion is kept meanwhile.",
        )
    if episodes < _FEW_EPISODES and verdicts == {"inconclusive"}:
        return (
            f"A small gain would have gone unseen, as those cycles played only {episodes} evaluation episodes.",
            "Compare `prowl evaluate agents@latest` with `prowl evaluate agents@champion`, or raise budget.real_steps.",
        )
    return (
        "Imagined and real returns agree, so the world model is probably not the limit. "
        "The agents have either solved the task or settled for a local optimum.",
        f"If you know that better play exists, raise {exploration} or agents.steps.",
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
