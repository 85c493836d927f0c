"""A slice is a range on each of a few features, inside which errors are much larger than outside.

A slice is scored by the Poisson likelihood ratio of two error rates, inside and outside, against one. It is grown one
feature at a time on half of the episodes, and is kept only if it then holds on the other half.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import xlogy

Slice = dict[int, tuple[float, float]]  # These are inclusive bounds by feature, of which an open one is infinite.

LIFT = 3.0  # The mean error inside a slice is at least this many times the mean outside.
_MAX_FEATURES = 3
_CUTS, _FINE_CUTS = 16, 64  # places to try for a bound, spaced by rows, and as many again spaced by error
_FEATURE_GAIN, _BOUND_GAIN, _ROUNDING_LOSS = 0.05, 0.03, 0.01  # shares of the score
_EVIDENCE = 6.0  # the least held-out score, in errors of the typical size, which chance reaches under once in 1,000


def find(values_RF: np.ndarray, errors_R: np.ndarray, episode_R: np.ndarray, weights_F: np.ndarray) -> Slice | None:
    """Returns a slice that holds on the episodes that it wasn't fitted on, if there is one.

    `weights_F` says how readily each feature is used, and one with 0 never is. Episodes are dealt to the halves in
    order of their error, so that each half gets its share of a rare fault.
    """
    by_episode = np.bincount(episode_R, errors_R)
    if np.count_nonzero(by_episode) < 3:
        return None
    first_R = (np.argsort(np.argsort(-by_episode, kind="stable")) % 2 == 0)[episode_R]
    for fit_R in (first_R, ~first_R):
        bounds = _Search(np.asfortranarray(values_RF[fit_R]), errors_R[fit_R]).fit(weights_F)
        if bounds and _holds(inside(values_RF, bounds)[~fit_R], errors_R[~fit_R], episode_R[~fit_R]):
            return bounds
    return None


def inside(values_RF: np.ndarray, bounds: Slice) -> np.ndarray:
    inside_R = np.ones(len(values_RF), bool)
    for feature, (low, high) in bounds.items():
        inside_R &= (values_RF[:, feature] >= np.float32(low)) & (values_RF[:, feature] <= np.float32(high))
    return inside_R


def _holds(inside_R: np.ndarray, errors_R: np.ndarray, episode_R: np.ndarray) -> bool:
    """The errors inside must stand out beyond chance, and must still do so without the episode that has the most."""
    if not errors_R[inside_R].any():
        return False
    others_R = episode_R != np.bincount(episode_R, errors_R * inside_R).argmax()
    score = _score(errors_R[inside_R].sum(), inside_R.sum(), errors_R.sum(), len(errors_R))
    return bool(score >= _EVIDENCE * _typical(errors_R)) and all(
        errors_R[rows_R & inside_R].any()
        and (rows_R & ~inside_R).any()
        and errors_R[rows_R & inside_R].mean() >= LIFT * errors_R[rows_R & ~inside_R].mean()
        for rows_R in (np.ones_like(others_R), others_R)
    )


def _score(error_in: np.ndarray, rows_in: np.ndarray, error: float, rows: int) -> np.ndarray:
    """Scores slices by their summed error and their rows. One that is no worse than the whole scores 0."""
    error_out = np.maximum(error - error_in, 0)
    split = xlogy(error_in, error_in / np.maximum(rows_in, 1)) + xlogy(
        error_out, error_out / np.maximum(rows - rows_in, 1)
    )
    return np.where(error_in * rows > error * rows_in, split - xlogy(error, error / rows), 0.0)


def _typical(errors_R: np.ndarray) -> float:
    """Returns the size of the errors that make up most of the sum. It is the unit in which a score is evidence."""
    return float(np.square(errors_R).sum() / errors_R.sum())


@dataclass(frozen=True)
class _Search:
    values_RF: np.ndarray
    errors_R: np.ndarray

    def fit(self, weights_F: np.ndarray) -> Slice:
        """Adds the best range while it gains more than the best of so many features would by chance."""
        bounds: Slice = {}
        price = (1 + math.log(len(weights_F))) * _typical(self.errors_R)
        for _ in range(_MAX_FEATURES):
            score, rows = self._score(bounds), np.flatnonzero(inside(self.values_RF, bounds))
            unused = [feature for feature in np.flatnonzero(weights_F).tolist() if feature not in bounds]
            gains = [weights_F[feature] * (self._best_range(feature, rows, _CUTS)[0] - score) for feature in unused]
            if max(gains, default=0) < max(price, _FEATURE_GAIN * score):
                break
            for feature in (unused[int(np.argmax(gains))], *bounds):
                others = {other: span for other, span in bounds.items() if other != feature}
                rows = np.flatnonzero(inside(self.values_RF, others))
                bounds[feature] = self._best_range(feature, rows, _FINE_CUTS)[1]
        return self._simplified(bounds)

    def _best_range(self, feature: int, rows: np.ndarray, cuts: int) -> tuple[float, tuple[float, float]]:
        """Returns the best score that a range of one feature gives among these rows, and that range."""
        values = self.values_RF[:, feature][rows]
        order = np.argsort(values)
        values, sums = values[order], np.concatenate([[0], np.cumsum(self.errors_R[rows[order]])])
        shares = np.linspace(1e-6, 1 - 1e-6, cuts)
        tried = np.concatenate([shares * len(values), np.searchsorted(sums, shares * sums[-1]) - 1]).astype(int)
        marks = values[tried.clip(0, len(values) - 1)]
        starts = np.unique(np.append(np.searchsorted(values, marks[np.isfinite(marks)], "left"), 0))[:, None]
        ends = np.unique(np.append(np.searchsorted(values, marks, "right"), len(values)))
        errors = np.maximum(sums[ends] - sums[starts], 0)
        scores = _score(errors, ends - starts, self._total, len(self.errors_R)) * (ends > starts)
        row, column = np.unravel_index(scores.argmax(), scores.shape)

        def cut(index: int) -> float:
            below, above = float(values[index - 1]), float(values[index])
            return (below + above) / 2 if math.isfinite(above) else below

        start, end = int(starts[row, 0]), int(ends[column])
        return float(scores[row, column]), (cut(start) if start else -np.inf, cut(end) if end < len(values) else np.inf)

    def _simplified(self, bounds: Slice) -> Slice:
        """Opens each bound that gains little, and rounds the others as far as that costs almost nothing."""
        typical = _typical(self.errors_R)
        for feature in reversed(list(bounds)):
            for side, opened in enumerate((-np.inf, np.inf)):
                if math.isinf(bounds[feature][side]):
                    continue
                score = self._score(bounds)
                options = [(opened, max(_BOUND_GAIN * score, 2 * typical))]
                options += [(value, _ROUNDING_LOSS * score) for value in self._roundings(feature, bounds, side)]
                for value, loss in options:
                    low, high = bounds[feature]
                    changed = bounds | {feature: (low, value) if side else (value, high)}
                    if self._score(changed) >= score - loss:
                        bounds = changed
                        break
        return {feature: span for feature, span in bounds.items() if span != (-np.inf, np.inf)}

    def _roundings(self, feature: int, bounds: Slice, side: int) -> list[float]:
        """Returns round numbers near a bound, the shortest first. A feature of whole numbers gets a whole bound."""
        values, bound = self.values_RF[:, feature], bounds[feature][side]
        values = values[np.isfinite(values)].astype(np.float64)
        if (values == np.round(values)).all():
            return [float(math.floor(bound) if side else math.ceil(bound))]
        coarsest = -math.floor(math.log10(values.std() or 1))
        return [round(bound, digits) + 0.0 for digits in range(coarsest, coarsest + 7)]

    def _score(self, bounds: Slice) -> float:
        inside_R = inside(self.values_RF, bounds)
        return float(_score(self.errors_R[inside_R].sum(), inside_R.sum(), self._total, len(inside_R)))

    @cached_property
    def _total(self) -> float:
        return float(self.errors_R.sum())
