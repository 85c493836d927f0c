"""The adversary's share of the real steps follows how much the agents need it, and what it is finding."""

from collections.abc import Container, Sequence

import numpy as np

from agents.team import ADVERSARY
from infra.registry.tables import Document
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.scoring.regret import Comparison

CYCLES = 6  # The agents' progress is read from so many of the latest.
_STRETCH = 20  # steps, over which the best reward that anyone has found is averaged
_GAIN = 0.1  # The agents are improving if their latest gain is this share of all that they have gained.
_TRIFLE = 0.25  # deviations of a reward, on each step. Agents gain so much merely by exploring less.
_WHILE_IMPROVING, _WHILE_FRUITLESS = 0.3, 0.5  # of the share
_PATIENCE = 0.15  # The share halves each time that the adversary spends so much of the budget without a find.
_NEGLIGIBLE = 0.06  # A smaller share isn't worth the adversary's training.


def next_share(
    most: float,
    by_cycle: Sequence[Sequence[Episode]],
    spec: WorldSpec,
    budget: int,
    progress: float,
    found: Document | None,
) -> float:
    """Returns the share for the next cycle. `by_cycle` has the episodes of the first cycle and of the latest ones.

    It is `most` while the agents have got nowhere. It shrinks while they improve by themselves, and as they near the
    best rewards that anyone has found. It also shrinks while the adversary finds no better reward than they do, when it
    finds fewer failures than the screens do, and as less of the budget is left in which to use a find.
    """
    share = most * (1 - progress**2)
    if found and found["yield"] is not None and found["yield"] < (found["screens_yield"] or 0):
        share *= _WHILE_FRUITLESS
    if len(spec.teams) == 1:  # Rivals' rewards show neither progress nor finds.
        share *= _need(by_cycle, spec) * 0.5 ** (_barren_steps(by_cycle[-CYCLES:]) / (_PATIENCE * budget))
    return round(share, 3) if share >= _NEGLIGIBLE * most else 0.0


def _barren_steps(by_cycle: Sequence[Sequence[Episode]]) -> int:
    """Counts the adversary's steps since it last found a better reward than the agents had found."""
    steps, own_best = 0, -np.inf
    for played in by_cycle:
        own_best = max([own_best, *(_best_stretch(one) for one in played if one.source != ADVERSARY)])
        for episode in (one for one in played if one.source == ADVERSARY):
            steps = 0 if _best_stretch(episode) > own_best > -np.inf else steps + len(episode)
    return steps


def _need(by_cycle: Sequence[Sequence[Episode]], spec: WorldSpec) -> float:
    own = [[one for one in played if one.source != ADVERSARY and not one.restored] for played in by_cycle]
    if len(own := [played for played in own if played]) < 2:
        return 1.0
    half = max(1, (len(own) - 1) // 2)
    earlier, latest = ([one for played in part for one in played] for part in (own[-2 * half : -half], own[-half:]))
    first, before, now = (_pace(episodes, spec.max_steps) for episodes in (own[0], earlier, latest))
    length, everything = _length(latest, spec.max_steps), [one for played in by_cycle for one in played]
    going_on_S = np.concatenate([one.rewards.mean(1)[~one.terminated.any(1)] for one in everything])
    trifle = _TRIFLE * length * (float(going_on_S.std()) if len(going_on_S) else 0.0)
    gained, room = max(now - first - trifle, 0.0), max(max(map(_best_stretch, everything)) * length - now, 0.0)
    if not gained:
        return 1.0
    return (room / (room + gained)) ** 2 * (
        _WHILE_IMPROVING if now - before > _GAIN * gained and gained > _GAIN * room else 1.0
    )


def _length(episodes: Sequence[Episode], limit: int) -> float:
    """Estimates how long a whole episode lasts, from some that may have been cut."""
    endings = sum(bool(one.terminated[-1].any()) for one in episodes)
    return min(limit, sum(map(len, episodes)) / endings) if endings else limit


def _pace(episodes: Sequence[Episode], limit: int) -> float:
    """Estimates the return of a whole episode."""
    return sum(one.mean_return() for one in episodes) / sum(map(len, episodes)) * _length(episodes, limit)


def _best_stretch(episode: Episode) -> float:
    steps = min(_STRETCH, len(episode))
    return float(np.convolve(episode.rewards.mean(1), np.ones(steps) / steps, "valid").max())


def report(
    share: float, kl: float | None, most_kl: float, replays: Sequence[Comparison], failed: Container[int]
) -> Document:
    """Reports both yields, which are failures for each 1,000 real steps, and whether the adversary is thrashing.

    It is thrashing when it has left ordinary play far behind, and has gained no regret by that.
    """
    own, others = ([one for one in replays if (one.predicted.source == ADVERSARY) == its] for its in (True, False))

    def per_thousand(group: Sequence[Comparison]) -> float | None:
        steps = sum(len(replay.predicted) for replay in group)
        return 1000 * sum(replay.predicted.id in failed for replay in group) / steps if steps else None

    fruitless = bool(own and others) and np.mean([one.regret for one in own]) <= np.mean([one.regret for one in others])
    return {
        "share": share,
        "steps": sum(len(replay.predicted) for replay in own),
        "kl": kl,
        "yield": per_thousand(own),
        "screens_yield": per_thousand(others),
        "thrashing": bool(fruitless and (kl or 0.0) > most_kl),
    }
