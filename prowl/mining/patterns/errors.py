"""A model's one-step errors are sorted into missed events, invented events, drift and what it can't predict.

One-step errors show where a mistake is made, while open-loop errors show where it has spread to. A row's error is the
one that regret averages. The shapes are those of `steps`, and C is a kind's columns with the reward after them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prowl.mining.patterns.steps import StepTable
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel
from world_model.scoring import regret

MISSED_ENDING, INVENTED_ENDING = "missed ending", "invented ending"
MISSED_REWARD, INVENTED_REWARD = "missed reward", "invented reward"
MISSED_APPEARANCE, INVENTED_APPEARANCE = "missed appearance", "invented appearance"
DRIFT, UNPREDICTABLE = "drift", "unpredictable outcome"  # Mining puts the second down to chance.
LARGE_REWARD = 2.0  # A reward that is wrong by this many standard deviations of the ordinary ones is an event.
_REWARD_WEIGHT = 0.5  # A wrong state spreads to later steps, and a wrong reward doesn't.


@dataclass(frozen=True)
class RowErrors:
    """These are a model's errors on the rows of one table. The arrays of `by_fault` add up to `total_R`."""

    total_R: np.ndarray
    by_fault: dict[str, np.ndarray]
    columns: list[int]  # the state's columns that can change
    # Of drift and of unpredictable outcomes: the errors [R, C] in standard deviations, with the reward's weighted.
    by_column: dict[str, np.ndarray]
    gaps_RC: np.ndarray  # predicted minus real, in the world's own units
    events: dict[str, int]  # These count what was put down to chance too.

    @property
    def unforgiven_R(self) -> np.ndarray:
        return self.total_R - self.by_fault[UNPREDICTABLE]


class StepErrors:
    """This holds a model's one-step predictions of some episodes, measured in the `units` of another if given."""

    def __init__(
        self,
        model: SimulationModel,
        episodes: Sequence[Episode],
        forgive_chance: bool,
        units: SimulationModel | None = None,
    ) -> None:
        own = regret.compare(model, episodes, horizon=1, units=units)
        as_mined = regret.compare(model, episodes, horizon=1, forgive_chance=True) if forgive_chance else own
        self._spec, passive = model.spec, ((0, 0), (0, len(model.spec.entities) - model.participants))
        self._errors_SNF = np.concatenate([comparison.errors for comparison in own])
        self._gaps_SNF = np.concatenate([comparison.gaps for comparison in own])
        self._forgiven_SNF = np.concatenate([comparison.forgiven for comparison in as_mined])
        self._real_SN = np.pad(np.concatenate([episode.rewards for episode in episodes]), passive)
        self._before_SN = np.concatenate([episode.alive[:-1] for episode in episodes])
        self._after_SN = np.concatenate([episode.alive[1:] for episode in episodes])

    def on(self, table: StepTable) -> RowErrors:
        """Returns the errors on a table of the same episodes. A wrong ending takes all the error of its row."""
        rows = table.step_R, table.slot_R
        columns = np.flatnonzero(self._spec.column_mask(dynamic=True)[table.slot_R[0]]).tolist()
        errors_RF = self._errors_SNF[rows]
        errors_RC, wrong_R = errors_RF[:, [*columns, -1]].astype(np.float64), errors_RF[:, -2] > 0
        forgiven_RC, gaps_RC = (array[rows][:, [*columns, -1]] for array in (self._forgiven_SNF, self._gaps_SNF))
        unusual_R, lasts_R = self._real_SN[rows] - np.median(self._real_SN[rows]), self._after_SN[rows]
        large_R = (errors_RC[:, -1] >= LARGE_REWARD) & ~wrong_R
        happened_R = np.abs(unusual_R) > np.abs(unusual_R + gaps_RC[:, -1])

        total_R = np.sqrt(np.square(errors_RC).mean(1) + wrong_R)
        errors_RC[wrong_R] = 0
        drift_RC, chance_RC = errors_RC * ~forgiven_RC, errors_RC * forgiven_RC
        unforgiven_R = np.sqrt(np.square(drift_RC).mean(1))
        drift_RC[large_R, -1] = 0
        drift_R = np.sqrt(np.square(drift_RC).mean(1))
        events = {
            MISSED_ENDING: (wrong_R & ~lasts_R, total_R),
            INVENTED_ENDING: (wrong_R & lasts_R, total_R),
            MISSED_REWARD: (large_R & happened_R, unforgiven_R - drift_R),
            INVENTED_REWARD: (large_R & ~happened_R, unforgiven_R - drift_R),
        }
        by_fault = {fault: where_R * error_R for fault, (where_R, error_R) in events.items()}
        by_fault |= {DRIFT: drift_R, UNPREDICTABLE: (total_R - unforgiven_R) * chance_RC.any(1)}
        weights_C = np.append(np.ones(len(columns)), _REWARD_WEIGHT)
        by_column = {DRIFT: drift_RC * weights_C, UNPREDICTABLE: chance_RC * weights_C}
        counts = {fault: int(where_R.sum()) for fault, (where_R, _) in events.items()}
        return RowErrors(total_R, by_fault, columns, by_column, gaps_RC, counts)

    def events(self, rows: Sequence[RowErrors]) -> dict[str, int]:
        """Counts each sort of wrong event, and under "endings" the real endings."""
        counts = Counter({"endings": int((self._before_SN & ~self._after_SN).sum())})
        for errors in rows:
            counts.update(errors.events)
        appears_SN = (self._errors_SNF[..., -2] > 0) & ~self._before_SN
        counts[MISSED_APPEARANCE] = int((appears_SN & self._after_SN).sum())
        counts[INVENTED_APPEARANCE] = int((appears_SN & ~self._after_SN).sum())
        return dict(counts)
