"""Means of a few episodes come with intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.9  # of an interval, so that each of its ends holds at 95%


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` bound a mean by Student's t. A single sample has no bounds."""

    mean: float
    count: int
    low: float | None = None
    high: float | None = None

    @property
    def least_size(self) -> float:
        """The mean is shown to be at least this far from zero."""
        return 0.0 if self.low is None or self.high is None else max(self.low, -self.high, 0.0)

    @property
    def most_size(self) -> float:
        """The mean is shown to be at most this far from zero."""
        return np.inf if self.low is None or self.high is None else max(-self.low, self.high)

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return number(self.mean)
        return f"{number(self.mean)} ({CONFIDENCE:.0%} interval {number(self.low)} to {number(self.high)})"


def mean_of(samples: ArrayLike, least_variance: float = 0.0) -> Estimate:
    """A few samples can agree by luck, so a variance that is known from elsewhere may be given as the least."""
    values = np.asarray(samples, np.float64)
    if len(values) < 2:
        return Estimate(float(values.mean()), 1)
    return _bounded(values.mean(), len(values), max(values.var(ddof=1), least_variance) / len(values), len(values) - 1)


def difference(first: ArrayLike, second: ArrayLike) -> Estimate:
    """Returns the lead of one group's mean over another's, by Welch's test. A lone sample borrows its spread."""
    groups = [np.asarray(group, np.float64) for group in (first, second)]
    lead, count = groups[0].mean() - groups[1].mean(), len(groups[0])
    smaller, larger = sorted(groups, key=len)
    if len(larger) < 2:
        return Estimate(float(lead), count)
    if len(smaller) < 2:
        return _bounded(lead, count, larger.var(ddof=1) * (1 + 1 / len(larger)), len(larger) - 1)
    variances = np.array([group.var(ddof=1) / len(group) for group in groups])
    weights = variances / variances.sum() if variances.any() else np.full(2, 0.5)
    freedom = 1 / sum(weight**2 / (len(group) - 1) for weight, group in zip(weights, groups, strict=True))
    return _bounded(lead, count, variances.sum(), freedom)


def _bounded(mean: float, count: int, variance: float, freedom: float) -> Estimate:
    margin = stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)
    return Estimate(float(mean), count, float(mean - margin), float(mean + margin))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
