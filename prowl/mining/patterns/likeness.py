"""Whether errors look like chance. A rule makes similar steps go wrong alike, and chance doesn't."""

import numpy as np
from scipy.stats import rankdata

RULE, CHANCE, UNCLEAR = "rule", "chance", "unclear"
_MOST_ROWS = 2000
_ONE_SIDED = 0.5  # Errors are one-sided if their median is this share of their mean size.
_CORRELATION, _STANDARD_ERRORS = 0.3, 4.0  # A correlation between neighbours must pass both.
_SIMILAR = 1 / 8  # Two rows are similar if about this share of the others lie between them in each feature.


def cause_of(gaps_R: np.ndarray, values_RF: np.ndarray) -> str:
    """Signed errors follow a rule if they are one-sided, or agree between neighbouring rows.

    Rows are neighbours if one comes after the other, if they are next in some feature, or if they are nearest in all.
    That neighbours disagree shows chance only if they are similar.
    """
    gaps_R, values_RF, rows = gaps_R[:_MOST_ROWS], values_RF[:_MOST_ROWS], min(len(gaps_R), _MOST_ROWS)
    if abs(np.median(gaps_R)) >= _ONE_SIDED * np.abs(gaps_R).mean():
        return RULE
    ranks_R, places_RF = rankdata(gaps_R) - (rows + 1) / 2, rankdata(values_RF, axis=0) / rows
    squares_R = np.square(places_RF).sum(1)
    distances_RR = squares_R[:, None] + squares_R - 2 * places_RF @ places_RF.T
    np.fill_diagonal(distances_RR, np.inf)
    ordered_RO = np.column_stack([ranks_R, ranks_R[np.argsort(values_RF, axis=0, kind="stable")]])
    agreement = max((ordered_RO[1:] * ordered_RO[:-1]).sum(0).max(), ranks_R @ ranks_R[distances_RR.argmin(1)])
    if agreement / (ranks_R @ ranks_R) >= max(_CORRELATION, _STANDARD_ERRORS / np.sqrt(rows)):
        return RULE
    varying = np.count_nonzero(np.ptp(values_RF, axis=0))
    return CHANCE if np.median(distances_RR.min(1)) <= varying * _SIMILAR**2 else UNCLEAR
