"""This module finds the patterns in a model's errors on some real episodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from prowl.config.schema import MiningConfig
from prowl.mining.patterns import costs, likeness, slices
from prowl.mining.patterns.errors import DRIFT, UNPREDICTABLE, RowErrors, StepErrors
from prowl.mining.patterns.steps import Condition, StepTable, step_tables
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.networks.model import SimulationModel

_MAX_PATTERNS, _MAX_OF_ONE_FAULT = 6, 3
_LEAST_EPISODES = 3
_COSTED_ENTITY_STEPS, _LEAST_COSTED_STEPS = 256, 16  # What follows an error is imagined for a sample of steps.
_LEAST_SHARE = 0.1  # of the error of its own sort, that no earlier pattern has taken
_LEAST_DRIFT = 0.5  # of mining.tolerance, in one step
_CONTEXT_WEIGHT = 0.8  # The step and an episode's infos often stand in for the state, so they must be clearly better.


@dataclass(frozen=True)
class Pattern:
    """A pattern says that one sort of `fault` gathers where the entities of a `kind` meet some conditions.

    Without conditions, it says that the fault is common and gathers nowhere.
    """

    kind: str
    fault: str
    conditions: tuple[Condition, ...]


class Analysis:
    """An analysis holds a model's errors on some episodes, and finds and measures the patterns in them."""

    def __init__(
        self, model: SimulationModel, episodes: Sequence[Episode], settings: MiningConfig, infos: bool = True
    ) -> None:
        self.model, self.episodes, self.settings = model, episodes, settings
        self.tables = step_tables(model.spec, episodes, settings.labels, infos)
        predictions = StepErrors(model, episodes, settings.forgive_chance)
        self.errors = {kind: predictions.on(table) for kind, table in self.tables.items()}
        self.events = predictions.events(list(self.errors.values()))
        self.least_drift = _LEAST_DRIFT * settings.tolerance
        self._timeline = Timeline(model.spec, episodes)
        self.cost, self.cause = cache(self._cost), cache(self._cause)

    def patterns(self) -> list[Pattern]:
        """Returns a few patterns, the costliest first. The worst of each sort of fault is never crowded out."""
        found: list[Pattern] = []
        for kind, errors in self.errors.items():
            for fault in errors.by_fault:
                found += self.regions(kind, fault) or self._throughout(kind, fault)
        found = self.ranked(found)
        leaders = {pattern.fault: pattern for pattern in reversed(found)}.values()
        return self.ranked(sorted(found, key=lambda pattern: pattern not in leaders)[:_MAX_PATTERNS])

    def regions(self, kind: str, fault: str) -> list[Pattern]:
        return list(self._search(self.tables[kind], self.errors[kind], fault))

    def ranked(self, patterns: Sequence[Pattern]) -> list[Pattern]:
        """Returns those of the patterns that enough of these episodes show, the costliest first."""
        shown = [
            pattern
            for pattern in patterns
            if (table := self.tables.get(pattern.kind))
            and {condition.column for condition in pattern.conditions} <= {name.exported for name in table.features}
            and len(self.wrong_episodes(pattern)) >= _LEAST_EPISODES
        ]
        return sorted(shown, key=lambda pattern: (self.cost(pattern), self.share_of_error(pattern)), reverse=True)

    def rows(self, pattern: Pattern) -> np.ndarray:
        """Returns, for each row of the pattern's table, whether it meets the conditions."""
        return self.tables[pattern.kind].matches(pattern.conditions)

    def wrong_rows(self, pattern: Pattern) -> np.ndarray:
        """Returns the rows that meet the conditions and have the pattern's fault."""
        errors = self.errors[pattern.kind]
        if pattern.fault in errors.by_column:
            return self.rows(pattern) & (errors.by_column[pattern.fault].max(1) >= self.least_drift)
        return self.rows(pattern) & (errors.by_fault[pattern.fault] > 0)

    def share_of_steps(self, pattern: Pattern) -> float:
        rows_R = self.rows(pattern) if pattern.conditions else self.wrong_rows(pattern)
        return float(rows_R.sum() / sum(len(table.step_R) for table in self.tables.values()))

    def share_of_error(self, pattern: Pattern) -> float:
        own = self.errors[pattern.kind].by_fault[pattern.fault][self.rows(pattern)].sum()
        return float(own / sum(errors.total_R.sum() for errors in self.errors.values()))

    def share_of_fault(self, fault: str) -> float:
        total = sum(errors.total_R.sum() for errors in self.errors.values())
        return float(sum(errors.by_fault[fault].sum() for errors in self.errors.values()) / total) if total else 0.0

    def share_wrong(self) -> float:
        """Returns the share of steps with a wrong event, or with some column past the tolerance."""
        wrong = [
            (np.hstack([*errors.by_column.values()]).max(1) >= self.settings.tolerance)
            | np.any([errors.by_fault[event] for event in errors.events], 0)
            for errors in self.errors.values()
        ]
        return float(np.concatenate(wrong).mean())

    def wrong_episodes(self, pattern: Pattern) -> list[Episode]:
        """Returns the episodes that show the pattern, worst first."""
        errors_R = self.errors[pattern.kind].by_fault[pattern.fault] * self.wrong_rows(pattern)
        totals = np.bincount(self.tables[pattern.kind].episode_R, errors_R)
        return [self.episodes[index] for index in np.argsort(-totals, kind="stable") if totals[index]]

    def errors_under(self, model: SimulationModel, patterns: Sequence[Pattern]) -> list[float]:
        """Returns another model's mean error on the steps of each pattern, in the units of the analysed model."""
        predictions = StepErrors(model, self.episodes, forgive_chance=False, units=self.model)
        totals = {kind: predictions.on(self.tables[kind]).total_R for kind in {pattern.kind for pattern in patterns}}
        return [float(totals[pattern.kind][self.rows(pattern)].mean()) for pattern in patterns]

    def _cause(self, pattern: Pattern) -> str | None:
        """Says whether outcomes that mining puts down to chance seem to be chance, or to follow a rule."""
        if pattern.fault != UNPREDICTABLE:
            return None
        table, errors, rows = self.tables[pattern.kind], self.errors[pattern.kind], np.flatnonzero(self.rows(pattern))
        rows = rows[np.argsort(table.slot_R[rows], kind="stable")]
        column = errors.by_column[UNPREDICTABLE][rows].sum(0).argmax()
        return likeness.cause_of(errors.gaps_RC[rows, column], table.values_RF[rows, : table.exported - 1])

    def _cost(self, pattern: Pattern) -> float:
        """Estimates how far the pattern puts an agent's return off. Errors that are chance cancel each other."""
        table, errors = self.tables[pattern.kind], self.errors[pattern.kind]
        rows = np.flatnonzero(self.wrong_rows(pattern))
        rewards_R = errors.gaps_RC[rows, -1] / self.model.participants
        if pattern.fault in errors.by_column:  # The reward's error may belong to another sort of fault.
            rewards_R = rewards_R * (errors.by_column[pattern.fault][rows, -1] > 0)
        most = max(_LEAST_COSTED_STEPS, _COSTED_ENTITY_STEPS // len(self.model.spec.entities))
        some = rows[:: math.ceil(len(rows) / most)]
        later_BP = costs.later_gaps(self.model, self._timeline, table.step_R[some], table.slot_R[some])
        later_BP = later_BP * (errors.by_fault[pattern.fault][some] / errors.total_R[some])[:, None]
        if self.cause(pattern) == likeness.CHANCE:
            each = abs(rewards_R.mean()) + np.abs(later_BP.mean(0)).mean()
        else:
            each = np.abs(rewards_R).mean() + np.abs(later_BP).mean()
        return float(each * len(rows) / len(self.episodes))

    def _throughout(self, kind: str, fault: str) -> list[Pattern]:
        """Errors that are common are reported though they gather nowhere."""
        by_column = self.errors[kind].by_column
        small = fault in by_column and by_column[fault].max(1).mean() < self.settings.tolerance
        return [] if small else [Pattern(kind, fault, ())]

    def _search(self, table: StepTable, errors: RowErrors, fault: str) -> Iterator[Pattern]:
        """Finds a slice, sets its rows aside, and searches the rest."""
        errors_R, left_R = errors.by_fault[fault], np.ones(len(table.step_R), bool)
        weights_F = np.ones(len(table.features))
        weights_F[table.exported - 1] = _CONTEXT_WEIGHT
        if table.infos:  # An episode's infos report its events, so they can't explain them.
            weights_F[-table.infos :] = _CONTEXT_WEIGHT if fault == DRIFT else 0
        for _ in range(_MAX_OF_ONE_FAULT):
            bounds = slices.find(table.values_RF[left_R], errors_R[left_R], table.episode_R[left_R], weights_F)
            if not bounds:
                return
            new_R = slices.inside(table.values_RF, bounds) & left_R
            if errors_R[new_R].sum() < _LEAST_SHARE * errors_R.sum():
                return
            if fault in errors.by_column and errors.by_column[fault][new_R].max(1).mean() < self.least_drift:
                return
            yield Pattern(table.kind, fault, tuple(_condition(table, *bound) for bound in sorted(bounds.items())))
            left_R &= ~new_R


def _condition(table: StepTable, feature: int, span: tuple[float, float]) -> Condition:
    """A range of classes has both of its ends, so a single class has the same number twice."""
    name, (low, high) = table.features[feature], span
    if name.classes:
        return Condition(name.exported, max(low, 0.0), min(high, len(name.classes) - 1.0))
    return Condition(name.exported, low if math.isfinite(low) else None, high if math.isfinite(high) else None)
