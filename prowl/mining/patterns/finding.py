"""This module finds the patterns in a model's errors on some real episodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from prowl.config.schema import MiningConfig
from prowl.mining.patterns import slices
from prowl.mining.patterns.errors import DRIFT, RowErrors, StepErrors
from prowl.mining.patterns.steps import Condition, StepTable, step_tables
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel

_MAX_PATTERNS, _MAX_OF_ONE_FAULT = 6, 3
_LEAST_SHARE = 0.1  # of the error of its own sort, that no earlier pattern has taken
_LEAST_DRIFT = 0.5  # of mining.tolerance, in one step
_CONTEXT_WEIGHT = 0.8  # The step and an episode's infos often stand in for the state, so they must be clearly better.


@dataclass(frozen=True)
class Pattern:
    """A pattern says that one sort of `fault` gathers where the entities of a `kind` meet some conditions."""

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

    def patterns(self) -> list[Pattern]:
        """Returns a few patterns, worst first. The worst of each sort of fault is never crowded out."""
        found = [
            pattern
            for kind, table in self.tables.items()
            for fault in self.errors[kind].by_fault
            for pattern in self._search(table, self.errors[kind], fault)
        ]
        found.sort(key=self.share_of_error, reverse=True)
        leaders = list({pattern.fault: pattern for pattern in reversed(found)}.values())
        kept = [*leaders, *(pattern for pattern in found if pattern not in leaders)][:_MAX_PATTERNS]
        return [pattern for pattern in found if pattern in kept]

    def rows(self, pattern: Pattern) -> np.ndarray:
        """Returns, for each row of the pattern's table, whether it meets the conditions."""
        return self.tables[pattern.kind].matches(pattern.conditions)

    def wrong_rows(self, pattern: Pattern) -> np.ndarray:
        """Returns the rows that meet the conditions and have the pattern's fault."""
        errors = self.errors[pattern.kind]
        if pattern.fault == DRIFT:
            return self.rows(pattern) & (errors.errors_RC.max(1) >= self.least_drift)
        return self.rows(pattern) & (errors.by_fault[pattern.fault] > 0)

    def share_of_steps(self, pattern: Pattern) -> float:
        return float(self.rows(pattern).sum() / sum(len(table.step_R) for table in self.tables.values()))

    def share_of_error(self, pattern: Pattern) -> float:
        own = self.errors[pattern.kind].by_fault[pattern.fault][self.rows(pattern)].sum()
        return float(own / sum(errors.total_R.sum() for errors in self.errors.values()))

    def share_of_drift(self) -> float:
        """Returns the share of all error that isn't in an event."""
        total = sum(errors.total_R.sum() for errors in self.errors.values())
        return float(sum(errors.by_fault[DRIFT].sum() for errors in self.errors.values()) / total) if total else 0.0

    def wrong_episodes(self, pattern: Pattern) -> list[Episode]:
        """Returns the episodes that show the pattern, worst first."""
        errors_R = self.errors[pattern.kind].by_fault[pattern.fault] * self.wrong_rows(pattern)
        totals = np.bincount(self.tables[pattern.kind].episode_R, errors_R)
        return [self.episodes[index] for index in np.argsort(-totals, kind="stable") if totals[index]]

    def errors_under(self, model: SimulationModel, patterns: Sequence[Pattern]) -> list[float]:
        """Returns another model's mean error on the steps of each pattern, in the units of the analysed model."""
        predictions = StepErrors(model, self.episodes, self.settings.forgive_chance, units=self.model)
        totals = {kind: predictions.on(self.tables[kind]).total_R for kind in {pattern.kind for pattern in patterns}}
        return [float(totals[pattern.kind][self.rows(pattern)].mean()) for pattern in patterns]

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
            if fault == DRIFT and errors.errors_RC[new_R].max(1).mean() < self.least_drift:
                return
            yield Pattern(table.kind, fault, tuple(_condition(table, *bound) for bound in sorted(bounds.items())))
            left_R &= ~new_R


def _condition(table: StepTable, feature: int, span: tuple[float, float]) -> Condition:
    """A range of classes has both of its ends, so a single class has the same number twice."""
    name, (low, high) = table.features[feature], span
    if name.classes:
        return Condition(name.exported, max(low, 0.0), min(high, len(name.classes) - 1.0))
    return Condition(name.exported, low if math.isfinite(low) else None, high if math.isfinite(high) else None)
