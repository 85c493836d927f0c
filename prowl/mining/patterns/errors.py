"""A model's one-step errors are sorted into missed events, invented events and drift.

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
DRIFT = "drift"
LARGE_REWARD = 2.0  # A reward that is wrong by this many standard deviations is an event.
_REWARD_WEIGHT = 0.5  # A wrong state spreads to later steps, and a wrong reward doesn't.


@dataclass(frozen=True)
class RowErrors:
    """These are a model's errors on the rows of one table. The arrays of `by_fault` add up to `total_R`."""

    total_R: np.ndarray
    by_fault: dict[str, np.ndarray]
    columns: list[int]  # the state's columns that can change
    errors_RC: np.ndarray  # in standard deviations, without the events, and with the reward's weighted
    gaps_RC: np.ndarray  # predicted minus real, in the world's own units


class StepErrors:
    """This holds a model's one-step predictions of some episodes, measured in the `units` of another if given."""

    def __init__(
        self,
        model: SimulationModel,
        episodes: Sequence[Episode],
        forgive_chance: bool,
        units: SimulationModel | None = None,
    ) -> None:
        comparisons = regret.compare(model, episodes, horizon=1, forgive_chance=forgive_chance, units=units)
        predicted, self._spec = [comparison.predicted for comparison in comparisons], model.spec
        passive = ((0, 0), (0, len(model.spec.entities) - model.participants))
        self._errors_SNF = np.concatenate([comparison.errors for comparison in comparisons])
        self._gaps_SNF = np.concatenate(
            [guess.values[1:] - real.values[1:] for guess, real in zip(predicted, episodes, strict=True)]
        )
        self._real_SN, self._predicted_SN = (
            np.pad(np.concatenate([episode.rewards for episode in side]), passive) for side in (episodes, predicted)
        )
        self._before_SN = np.concatenate([episode.alive[:-1] for episode in episodes])
        self._after_SN = np.concatenate([episode.alive[1:] for episode in episodes])

    def on(self, table: StepTable) -> RowErrors:
        """Returns the errors on a table of the same episodes. A wrong ending takes all the error of its row."""
        rows = table.step_R, table.slot_R
        columns = np.flatnonzero(self._spec.column_mask(dynamic=True)[table.slot_R[0]]).tolist()
        errors_RF = self._errors_SNF[rows]
        errors_RC, wrong_R = errors_RF[:, [*columns, -1]].astype(np.float64), errors_RF[:, -2] > 0
        squares_R = np.square(errors_RC).sum(1)
        total_R = np.sqrt(squares_R / errors_RC.shape[1] + wrong_R)

        real_R, predicted_R, lasts_R = self._real_SN[rows], self._predicted_SN[rows], self._after_SN[rows]
        large_R = (errors_RC[:, -1] >= LARGE_REWARD) & ~wrong_R
        reward_R = large_R * total_R * np.square(errors_RC[:, -1]) / np.maximum(squares_R, 1e-12)
        usual = np.median(real_R)
        happened_R = np.abs(real_R - usual) > np.abs(predicted_R - usual)
        by_fault = {
            MISSED_ENDING: total_R * (wrong_R & ~lasts_R),
            INVENTED_ENDING: total_R * (wrong_R & lasts_R),
            MISSED_REWARD: reward_R * happened_R,
            INVENTED_REWARD: reward_R * ~happened_R,
            DRIFT: np.maximum(total_R * ~wrong_R - reward_R, 0),
        }
        errors_RC[wrong_R] = errors_RC[large_R, -1] = 0
        errors_RC[:, -1] *= _REWARD_WEIGHT
        gaps_RC = np.column_stack([self._gaps_SNF[rows][:, columns], predicted_R - real_R])
        return RowErrors(total_R, by_fault, columns, errors_RC, gaps_RC)

    def events(self, rows: Sequence[RowErrors]) -> dict[str, int]:
        """Counts each sort of wrong event, and under "endings" the real endings."""
        counts = Counter({"endings": int((self._before_SN & ~self._after_SN).sum())})
        for errors in rows:
            counts.update({fault: int(np.count_nonzero(own_R)) for fault, own_R in errors.by_fault.items()})
        appears_SN = (self._errors_SNF[..., -2] > 0) & ~self._before_SN
        counts[MISSED_APPEARANCE] = int((appears_SN & self._after_SN).sum())
        counts[INVENTED_APPEARANCE] = int((appears_SN & ~self._after_SN).sum())
        return {name: count for name, count in counts.items() if name != DRIFT}
