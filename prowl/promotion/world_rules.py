"""These rules judge a world model on validation episodes.

A sample is one open-loop window, since each starts afresh from a real state. To add a rule, write a
function like these and list it in `RULES`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prowl.config.schema import Config
from prowl.mining.confirmed import cases, scoring
from prowl.promotion import own_rules
from prowl.promotion.verdicts import Finding, not_worse, paired
from prowl.workspace import Workspace, forks
from prowl.workspace.episode_log import EpisodeLog
from world_model.data.episode import Episode
from world_model.networks.calibration import no_change_baseline
from world_model.networks.model import SimulationModel
from world_model.scoring import regret

_NEGLIGIBLE = 0.02  # the margin is a share of at least this much regret


@dataclass(frozen=True)
class Contest:
    """A rule is given the candidate, the champion and the episodes to compare them on."""

    candidate: SimulationModel
    champion: SimulationModel
    episodes: EpisodeLog
    workspace: Workspace
    unseen: Sequence[Episode] = ()  # new episodes that neither model has trained on yet

    @property
    def config(self) -> Config:
        return self.workspace.plain_config

    def regrets(self, episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the candidate's regrets and the champion's, by window."""
        return _by_window(self.candidate, episodes), _by_window(self.champion, episodes, self.candidate)

    @cached_property
    def overall(self) -> tuple[np.ndarray, np.ndarray]:
        """The same, on the recent validation episodes and the unseen ones."""
        held_out = self.episodes.recent_validation()
        return self.regrets([*held_out, *(episode for episode in self.unseen if not episode.validation)])

    def finding(self, rule: str, gains: np.ndarray) -> Finding:
        return paired(rule, gains, self.config.promotion.confidence, self.config.promotion.min_pairs)


def better_overall(contest: Contest) -> Finding:
    """The candidate must have less regret than the champion on recent validation episodes."""
    candidate, champion = contest.overall
    return contest.finding("better_overall", champion - candidate)


def regressed(contest: Contest) -> bool:
    """Whether the candidate is shown to be worse than its parent, by more than `promotion.regression_margin`."""
    candidate, parent = contest.overall
    allowed = (1 + contest.config.promotion.regression_margin) * parent
    return contest.finding("not_regressed", allowed - candidate).verdict == "failed"


def keeps_captures(contest: Contest) -> Finding | None:
    """Learning the hard cases mustn't cost the ordinary ones more than the margin, plus what it gains on later play."""
    settings, captures = contest.config.promotion, contest.episodes.captures_validation()
    if not captures and forks.record_of(contest.workspace):  # They were played in another simulator.
        return None
    candidate, champion = contest.regrets(captures)
    margin = settings.captures_margin * np.maximum(champion, _NEGLIGIBLE)
    candidate_overall, champion_overall = contest.overall
    if later_windows := len(candidate_overall) - len(candidate):
        later_gain = (np.sum(champion_overall - candidate_overall) - np.sum(champion - candidate)) / later_windows
        margin = margin + max(0.0, later_gain)
    # Captures never grow, so a small first budget mustn't leave this rule inconclusive for ever.
    return not_worse("keeps_captures", list(champion + margin - candidate), settings.confidence, min_pairs=2)


def keeps_pinned(contest: Contest) -> Finding | None:
    """A pinned failure must be fixed, or no worse than under the champion. `gain` is the least room to spare."""
    pinned = cases.marked(contest.workspace, "pinned")
    if not pinned:
        return None
    episodes = [contest.episodes.one(number) for number in pinned]
    scored = zip(
        pinned.values(),
        *(scoring.compare(model, episodes, contest.config.mining) for model in (contest.candidate, contest.champion)),
        strict=True,
    )
    room = {
        case.episode: max(case.threshold, champion.regret) - candidate.regret for case, candidate, champion in scored
    }
    broken = tuple(episode for episode, spare in room.items() if not spare >= 0)
    return Finding("keeps_pinned", "failed" if broken else "passed", len(pinned), min(room.values()), episodes=broken)


RULES: tuple[Callable[[Contest], Finding | None], ...] = (better_overall, keeps_captures, keeps_pinned)


def judge(contest: Contest) -> list[Finding]:
    """Applies every rule in `RULES`. A rule that returns None doesn't apply."""
    return [finding for rule in RULES if (finding := rule(contest))] + own_rules.for_world(contest.workspace, contest)


def beats_no_change(model: SimulationModel, episodes: EpisodeLog, workspace: Workspace) -> Finding:
    """A first model should be better than predicting that nothing changes."""
    contest = Contest(model, no_change_baseline(model), episodes, workspace)
    candidate, trivial = contest.regrets(episodes.recent_validation())
    return contest.finding("beats_no_change", trivial - candidate)


def _by_window(model: SimulationModel, episodes: Sequence[Episode], units: SimulationModel | None = None) -> np.ndarray:
    errors = [comparison.step_error for comparison in regret.compare(model, episodes, units=units)]
    return np.array(
        [
            by_step[start : start + regret.HORIZON].mean()
            for by_step in errors
            for start in range(0, len(by_step), regret.HORIZON)
        ]
    )
