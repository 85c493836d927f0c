"""Judging agents by the record of every version's whole episodes, so that evidence adds up across cycles.

Each version plays only an episode or a few. Versions that are close in training are close in strength, so a version's
mean return is estimated from its neighbours' episodes too. The model is a random walk observed with noise, and how
far it smooths is fitted to the record: a steady world with sudden collapses is smoothed little, and a noisy one much.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri

from prowl.promotion.verdicts import Finding

# Tried in turn: the variance of one version's change in strength, over the variance of an episode's return.
_DRIFTS = np.geomspace(0.01, 100, 17)
_UNKNOWN_LEVEL = 1e4  # the variance of the first version's strength, in the same unit


def against_record(
    rule: str,
    returns: Mapping[int, Sequence[float]],
    candidate: int,
    champion: int,
    confidence: float,
    variants: Mapping[int, Sequence[str]] | None = None,
) -> Finding:
    """Passes the candidate unless its estimated return is below the champion's. `returns` are by version.

    A tie goes to the candidate, which has learned from more data. The bounds are one-sided, at `confidence`.
    `variants` names the variant of each return. Each then has a level of its own, so an easy one flatters no version.
    """
    if not returns.get(candidate) or not returns.get(champion):
        return Finding(rule, "inconclusive", 0)
    version_E = np.array([version for version, own in returns.items() for _ in own])
    return_E = np.array([value for own in returns.values() for value in own])
    variant_E = np.array(
        [name for version in returns for name in variants[version]] if variants else [""] * len(return_E)
    )
    first, same_EE = version_E.min(), variant_E[:, None] == variant_E
    if variants:  # A variant that only one version has played compares nothing.
        if not (kept_E := (same_EE & (version_E[:, None] != version_E)).any(1)).any():
            return Finding(rule, "inconclusive", 0)
        version_E, return_E, same_EE = version_E[kept_E], return_E[kept_E], same_EE[kept_E][:, kept_E]
    return_E = return_E - np.array([return_E[same_E].mean() for same_E in same_EE])
    walked_E, asked = version_E - first, np.array([candidate, champion]) - first
    fits = [_fit(walked_E, return_E, same_EE, asked, drift) for drift in _DRIFTS]
    likelihood, gains, variances = (np.array(column) for column in zip(*fits, strict=True))
    weights = np.exp(likelihood - likelihood.max())
    gain = round(float(np.average(gains, weights=weights)), 9)
    margin = float(ndtri(confidence) * np.sqrt(np.average(variances, weights=weights)))
    verdict = "passed" if gain >= 0 else "failed" if gain + margin < 0 else "inconclusive"
    return Finding(rule, verdict, len(return_E), gain, gain - margin, gain + margin)  # type: ignore[arg-type]


def _fit(
    walked_E: np.ndarray, return_E: np.ndarray, same_EE: np.ndarray, asked: np.ndarray, drift: float
) -> tuple[float, float, float]:
    """The record's log likelihood, and the mean and variance of the first `asked` version's lead over the second."""
    covariance_EE = _UNKNOWN_LEVEL * same_EE + drift * np.minimum.outer(walked_E, walked_E) + np.eye(len(walked_E))
    lead_E = drift * (np.minimum(walked_E, asked[0]) - np.minimum(walked_E, asked[1]))
    weighed_E, lead_weighed_E = np.linalg.solve(covariance_EE, np.stack([return_E, lead_E], 1)).T
    freedom = len(return_E) - len(np.unique(same_EE, axis=0))
    noise = max(float(return_E @ weighed_E) / freedom, 1e-18)
    likelihood = -0.5 * (np.linalg.slogdet(covariance_EE)[1] + freedom * np.log(noise))
    variance = noise * max(drift * abs(asked[0] - asked[1]) - lead_E @ lead_weighed_E, 0.0)
    return float(likelihood), float(lead_E @ weighed_E), float(variance)
