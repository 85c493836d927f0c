"""Real steps are laid out as one table for each kind of entity, with a row for each entity that exists in a step.

Shapes: S is the steps of all episodes, R the rows of a table, and F its features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prowl.mining.confirmed.column_names import ColumnName, Labels, action_names, state_names
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec


@dataclass(frozen=True)
class Condition:
    """A condition holds where a feature lies between two inclusive bounds. None leaves a side open."""

    column: str
    low: float | None
    high: float | None

    def holds(self, values_R: np.ndarray) -> np.ndarray:
        low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        return (values_R >= np.float32(low)) & (values_R <= np.float32(high))


@dataclass(frozen=True)
class StepTable:
    """The features of a row are what was known before the step: the entity's state, its action and its surroundings.

    The first `exported` features are columns of an export. The last `infos` are known only for a whole episode.
    """

    kind: str
    features: list[ColumnName]
    values_RF: np.ndarray
    step_R: np.ndarray  # counts through the steps of all episodes
    slot_R: np.ndarray
    episode_R: np.ndarray  # an index into the episodes
    exported: int
    infos: int

    def index(self, column: str) -> int:
        return [feature.exported for feature in self.features].index(column)

    def matches(self, conditions: Sequence[Condition]) -> np.ndarray:
        """Returns, for each row, whether it meets all the conditions."""
        inside_R = np.ones(len(self.step_R), bool)
        for condition in conditions:
            inside_R &= condition.holds(self.values_RF[:, self.index(condition.column)])
        return inside_R


def step_tables(
    spec: WorldSpec, episodes: Sequence[Episode], labels: Labels | None = None, infos: bool = True
) -> dict[str, StepTable]:
    """Returns a table for each kind that has a row, apart from scenery that never changes."""
    values_SNF = np.concatenate([episode.values[:-1] for episode in episodes])
    alive_SN = np.concatenate([episode.alive[:-1] for episode in episodes])
    actions_SPA = np.concatenate([episode.actions for episode in episodes])
    number_S = np.concatenate([np.arange(len(episode)) for episode in episodes])
    episode_S = np.repeat(np.arange(len(episodes)), [len(episode) for episode in episodes])
    leaves_N = np.any([(episode.alive[:-1] & ~episode.alive[1:]).any(0) for episode in episodes], 0)
    changes_N = spec.column_mask(dynamic=True).any(1) | leaves_N
    info_names = sorted({name for episode in episodes for name in episode.infos}) if infos else []

    tables = {}
    for kind in spec.kinds:
        slots = np.array(spec.slots(kind.name), int)
        step_R, member_R = np.nonzero(alive_SN[:, slots])
        if not len(step_R) or not (kind.actions or changes_N[slots].any()):
            continue
        slot_R, episode_R = slots[member_R], episode_S[step_R]
        own_RF = values_SNF[step_R, slot_R]
        columns = [(name, own_RF[:, column]) for column, name in state_names(spec, kind.name, labels).items()]
        for column, name in enumerate(action_names(spec, kind.name, labels)):
            columns.append((name, actions_SPA[step_R, slot_R, column]))
        columns.append((ColumnName("step", "the step"), number_S[step_R]))
        exported = len(columns)
        if spec.position:
            columns += _distances(spec, values_SNF[..., spec.position_columns], alive_SN, step_R, slot_R)
        for info in info_names:
            means = np.array([episode.infos.get(info, 0.0) / len(episode) for episode in episodes])
            columns.append((ColumnName(f"info.{info}", f"the episode's mean of info {info}"), means[episode_R]))
        names, values_RF = [name for name, _ in columns], np.array([values for _, values in columns], np.float32).T
        tables[kind.name] = StepTable(kind.name, names, values_RF, step_R, slot_R, episode_R, exported, len(info_names))
    return tables


def _distances(
    spec: WorldSpec, positions_SND: np.ndarray, alive_SN: np.ndarray, step_R: np.ndarray, slot_R: np.ndarray
) -> list[tuple[ColumnName, np.ndarray]]:
    """Measures how far each row's entity is from the nearest other of each kind. It is infinite if there is none."""
    own_RD, found = positions_SND[step_R, slot_R], []
    for kind in spec.kinds:
        squares_R = np.full(len(step_R), np.inf, np.float32)
        for other in spec.slots(kind.name):
            gap_RD = positions_SND[:, other][step_R] - own_RD
            there_R = alive_SN[:, other][step_R] & (slot_R != other)
            np.minimum(squares_R, np.einsum("rd,rd->r", gap_RD, gap_RD), out=squares_R, where=there_R)
        name = ColumnName(f"distance.{kind.name}", f"the distance to the nearest {kind.name}")
        found.append((name, np.sqrt(squares_R)))
    return found
