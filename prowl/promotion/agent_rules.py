"""These rules judge agents. A verdict never rests on an episode that was cut short.

A newer version has learned from more data, so it passes unless the evidence says that it is worse. With one team the
evidence is the record of every version's episodes. Rivals need paired games.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from prowl.config.schema import PromotionConfig
from prowl.promotion import matches
from prowl.promotion.history import against_record
from prowl.promotion.matches import BASELINE, CANDIDATE, RIVAL, Round
from prowl.promotion.record import Record
from prowl.promotion.verdicts import Finding, not_worse, paired
from prowl.worlds.failures import is_cut
from prowl.worlds.reference.time_limits import is_whole
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

BEATS_CHAMPION, NEWER = "beats_champion", "newer_than_unplayed_champion"
_LATEST = 20  # episodes that tell how long the next ones will be


@dataclass(frozen=True)
class MatchResult:
    """These are the findings about a candidate, and the rounds that they came from."""

    findings: list[Finding]
    rounds: Sequence[Round] = field(default_factory=list)
    baseline: Finding | None = None  # against policies.baseline

    @property
    def own_play(self) -> list[Episode]:
        """These episodes have the candidate in every seat."""
        return matches.episodes_of(self.rounds, CANDIDATE)


def expected_length(episodes: Sequence[Episode], declared_limit: int, time_limit: int) -> int:
    """Estimates the steps of a whole episode from recent ones. Those that were cut count as steps without an end."""
    latest = [episode for episode in episodes if not episode.restored][-_LATEST:]
    ended = sum(is_cut(episode) or is_whole(episode, declared_limit) for episode in latest)
    return min(time_limit, math.ceil(sum(map(len, latest)) / ended)) if ended else time_limit


def needs_replay(record: Record, champion: int) -> bool:
    """Says whether the champion should play again: it has no record, or it has kept the title against a later version.

    So a lucky episode can't hold the title for long.
    """
    challenged = any(played.version > champion and not played.exploring for played in record.played)
    return challenged or not record.episodes_of(champion)


def by_record(settings: PromotionConfig, record: Record, candidate: int, champion: int) -> Finding:
    """Judges the candidate of a world with one team."""
    if not record.episodes_of(candidate):
        return unplayed(champion_has_played=bool(record.episodes_of(champion)))
    return against_record(
        BEATS_CHAMPION, record.played, candidate, champion, settings.agents_confidence, record.imagined
    )


def by_pairs(settings: PromotionConfig, spec: WorldSpec, rounds: Sequence[Round]) -> list[Finding]:
    """Judges the candidate of a world with several teams, which has played at least one whole round."""
    findings = [
        not_worse(
            BEATS_CHAMPION, matches.gains_over_rival(spec, rounds), settings.agents_confidence, settings.min_pairs
        )
    ]
    if gains := matches.gains(spec, rounds, f"{CANDIDATE} against fixed", f"{RIVAL} against fixed"):
        findings.append(not_worse("holds_against_fixed", gains, settings.confidence, settings.min_pairs))
    return [replace(one, verdict="passed") if one.pairs < settings.min_pairs else one for one in findings]


def unplayed(champion_has_played: bool) -> Finding:
    """A version that hasn't played can take the title only from another that hasn't."""
    return Finding(BEATS_CHAMPION, "inconclusive", 0) if champion_has_played else Finding(NEWER, "passed", 0)


def against_baseline(settings: PromotionConfig, spec: WorldSpec, rounds: Sequence[Round]) -> Finding:
    own = matches.AGAINST_BASELINE if len(spec.teams) > 1 else CANDIDATE
    return paired(
        "beats_baseline", matches.gains(spec, rounds, own, BASELINE), settings.agents_confidence, settings.min_pairs
    )
