"""Judges agents by the record of every version's whole episodes, so that evidence adds up across cycles.

Each version plays only an episode or a few, so its strength is estimated from the others' episodes too. The estimate is
a Gaussian process, in which a return is the sum of these:

- a level for each variant, and for play that explores;
- a random walk and a trend over the versions, since neighbours in training are alike;
- something of the version's own, since one may collapse;
- some multiple of its return in imagination;
- luck, half of which is shared by episodes from the same start.

The record itself decides the size of each part. So one lucky episode counts for little where returns are noisy, a
collapse stands out where they are steady, and imagination counts only as far as it has ranked versions rightly.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import ndtri

from prowl.promotion.verdicts import Finding, Verdict

# These are tried for the walk's step, a version's own part and imagination's, as variances over that of luck.
_WALKS, _JITTERS, _IMAGINED = (0.01, 0.1, 1.0, 10.0), (0.0, 0.3, 3.0, 30.0), (0.0, 3.0, 100.0)
_UNKNOWN_LEVEL = 1e4
_EXPLORING_LUCK = 3.0  # Exploring adds noise, and says less about how a version plays in earnest.
_BENEFIT = 0.5  # of the one-sided margin, by which a newer version may trail and still pass


@dataclass(frozen=True)
class Played:
    """This is one whole episode of the record."""

    version: int
    value: float  # its return
    start: object = None  # Episodes with an equal start began from the same reset.
    variant: str = ""
    exploring: bool = False
    failed: bool = False  # whether the simulator failed in it


def against_record(
    rule: str,
    record: Sequence[Played],
    candidate: int,
    champion: int,
    confidence: float,
    imagined: Mapping[int, float] | None = None,
) -> Finding:
    """Passes the candidate unless the record says that it is worse. `imagined` has returns by version.

    Where the evidence is thin the benefit of the doubt goes to the newer version, which has learned from more data.
    """
    levels = [(played.variant, played.exploring) for played in record]
    same_EE = np.array([[one == other for other in levels] for one in levels], bool).reshape(len(levels), len(levels))
    version_E = np.array([played.version for played in record])
    kept_E = (same_EE & (version_E[:, None] != version_E)).any(1)  # A level that only one version has compares nothing.
    if not kept_E.any():
        return Finding(rule, "passed" if candidate > champion else "inconclusive", 0)
    value_E, same_EE = _with_failures_worst(record)[kept_E], same_EE[kept_E][:, kept_E]
    record = list(itertools.compress(record, kept_E))
    gain, deviation = _lead(
        record, value_E - same_EE @ value_E / same_EE.sum(1), same_EE, (candidate, champion), imagined or {}
    )
    margin = float(ndtri(confidence)) * deviation
    benefit = _BENEFIT * margin * (1 if candidate > champion else -1)
    verdict: Verdict = "passed" if gain + benefit >= 0 else "failed" if gain + margin < 0 else "inconclusive"
    return Finding(rule, verdict, len(record), gain, gain - margin, gain + margin)


def _with_failures_worst(record: Sequence[Played]) -> np.ndarray:
    """An episode in which the simulator failed counts as worse than any other, whatever it had earned."""
    value_E = np.array([played.value for played in record])
    return np.where([played.failed for played in record], value_E.min() - (np.ptp(value_E) or 1.0), value_E)


def _lead(
    record: Sequence[Played],
    value_E: np.ndarray,
    same_level_EE: np.ndarray,
    pair: tuple[int, int],
    imagined: Mapping[int, float],
) -> tuple[float, float]:
    """Returns the mean and the deviation of the first version's lead, over all the sizes by their likelihood."""
    version_V = np.array([*(played.version for played in record), *pair])
    time_V, count = version_V - version_V.min(), len(record)
    walk_VV = np.minimum.outer(time_V, time_V) + np.outer(time_V, time_V) / 4
    own_VV, hoped_V = version_V[:, None] == version_V, np.zeros(len(version_V))
    if len(set(imagined.values())) > 2:
        known = sorted(imagined)
        hoped_V = np.interp(version_V, known, [imagined[version] for version in known])
        hoped_V = (hoped_V - hoped_V.mean()) / (hoped_V.std() or 1.0)
    starts = [played.start for played in record]
    shared_EE = np.array([[one is not None and one == other for other in starts] for one in starts]) | np.eye(
        count, dtype=bool
    )
    luck_EE = (shared_EE + np.eye(count)) / 2 * np.where([played.exploring for played in record], _EXPLORING_LUCK, 1.0)
    freedom, fits = count - len(np.unique(same_level_EE, axis=0)), []
    for walk, jitter, trust in itertools.product(_WALKS, _JITTERS, _IMAGINED):
        strength_VV = walk * walk_VV + jitter * own_VV + trust * np.outer(hoped_V, hoped_V)
        lead_V = strength_VV[-2] - strength_VV[-1]
        factor = cho_factor(_UNKNOWN_LEVEL * same_level_EE + strength_VV[:count, :count] + luck_EE)
        weighed_E, lead_weighed_E = cho_solve(factor, np.stack([value_E, lead_V[:count]], 1)).T
        luck = max(float(value_E @ weighed_E) / freedom, 1e-18)
        likelihood = -np.log(np.diag(factor[0])).sum() - freedom / 2 * np.log(luck)
        variance = luck * max(lead_V[-2] - lead_V[-1] - lead_V[:count] @ lead_weighed_E, 0.0)
        fits.append((likelihood, lead_V[:count] @ weighed_E, variance))
    likelihood_F, gain_F, variance_F = np.array(fits).T
    weight_F = np.exp(likelihood_F - likelihood_F.max())
    gain = float(np.average(gain_F, weights=weight_F))
    return round(gain, 9), float(np.sqrt(np.average(variance_F + (gain_F - gain) ** 2, weights=weight_F)))
