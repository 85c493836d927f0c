"""A paired comparison gives a finding, and findings add up to a verdict."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from infra.registry.tables import Judgement

Verdict = Literal["passed", "failed", "inconclusive"]


@dataclass(frozen=True)
class Finding:
    """A finding is one rule's result. `gain` is the candidate's mean advantage, and each bound is one-sided."""

    rule: str
    verdict: Verdict
    pairs: int
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    episodes: tuple[int, ...] = ()  # These episodes broke the rule, where it is about particular ones.


def paired(rule: str, gains: Sequence[float] | np.ndarray, confidence: float, min_pairs: int) -> Finding:
    """Passes when Student's t puts the mean gain above zero, and fails when it puts it below."""
    if len(gains) < min_pairs:
        return Finding(rule, "inconclusive", len(gains), float(np.mean(gains)) if len(gains) else None)
    gain = float(np.mean(gains))
    margin = float(stdtrit(len(gains) - 1, confidence) * np.std(gains, ddof=1) / np.sqrt(len(gains)))
    verdict: Verdict = "passed" if gain - margin > 0 else "failed" if gain + margin < 0 else "inconclusive"
    return Finding(rule, verdict, len(gains), gain, gain - margin, gain + margin)


def not_worse(rule: str, gains: Sequence[float], confidence: float, min_pairs: int) -> Finding:
    """Given enough pairs, this passes unless the candidate is shown to be worse."""
    finding = paired(rule, gains, confidence, min_pairs)
    return replace(finding, verdict="passed") if finding.high is not None and finding.high >= 0 else finding


def overall(findings: Sequence[Finding]) -> Verdict:
    """One failed finding fails the candidate, and it passes only if all of them pass."""
    verdicts = {finding.verdict for finding in findings}
    return "failed" if "failed" in verdicts else "inconclusive" if "inconclusive" in verdicts else "passed"


def judgement(name: str, version: int, champion: int | None, findings: Sequence[Finding]) -> Judgement:
    """Builds the registry's row.

    A first version has no champion to beat, so it passes, and findings can only flag it.
    """
    summary = ", ".join(map(_in_words, findings))
    evidence = {"summary": summary, "findings": [asdict(finding) for finding in findings]}
    verdict = overall(findings) if champion else "passed"
    return Judgement(name=name, version=version, against=champion or 0, verdict=verdict, evidence=evidence)


def _in_words(finding: Finding) -> str:
    where = " and".join(f" on episode {episode}" for episode in finding.episodes)
    too_few = finding.verdict == "inconclusive" and finding.low is None
    return f"{finding.rule} {finding.verdict}{where}" + f" on too few samples ({finding.pairs})" * too_few
