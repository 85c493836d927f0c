"""Scores a program's predictions against recorded steps, beside those of the learned world."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from infra.registry.tables import Document
from prowl.captures.schema import Schema
from prowl.compiling.checks import Problem
from prowl.errors import ProwlError
from prowl.worlds.compiled.declaration import MAX_STEPS, Actions, Declaration, State, as_code
from prowl.worlds.compiled.program import Program, brief
from prowl.worlds.compiled.sandbox import ProgramFault
from world_model.data.episode import Episode
from world_model.data.state import ALIVE, TERMINATED
from world_model.data.timeline import Timeline
from world_model.networks.model import SimulationModel
from world_model.simulation.server import WorldServer

GROUNDING = "grounding"
_STEPS, _WORST = 300, 3
_CAP = 10.0  # deviations


@dataclass(frozen=True)
class _Prediction:
    values_NF: np.ndarray
    rewards_P: np.ndarray
    done: bool


class GroundTruth:
    """Recorded steps to score programs on. Repairs see only `training`, and the report uses `held_out`."""

    def __init__(
        self,
        schema: Schema,
        training: Sequence[Episode],
        held_out: Sequence[Episode],
        tolerance: float,
        neural: tuple[str, SimulationModel] | None = None,
    ) -> None:
        world = self._world = schema.world
        if not schema.actions or any(role.actions.type == "MultiDiscrete" for role in world.roles):
            raise ProwlError("To ground a program, captures need actions: one choice, or numbers, for each agent.")
        self._schema, self._tolerance, self._neural = schema, tolerance, neural
        self._training, self._held_out = Timeline(world, training), Timeline(world, held_out or training)
        self._apart = bool(held_out)
        if not len(self._rows(self._training)):
            raise ProwlError("To ground a program, captures need steps in which every entity is present.")
        self._has_NF, values = world.column_mask(), self._training.values.numpy()
        spread = [values[:, self._has_NF[:, at], at].std() or 1.0 for at in range(len(world.columns))]
        self._scale_F = np.where([column.classes for column in world.columns], 1.0, spread)
        self._reward_scale = float(self._training.rewards[self._training.transitions].std(correction=0)) or 1.0
        self._cells = {  # by entity and name: the slot, the column, and its first class or its origin
            str(entity.name): {
                name: (slot, at, schema.properties[declared.name].first or world.columns[at].origin or 0)
                for declared in world.kind(entity.kind).properties
                for name, at in zip(
                    schema.properties[declared.name].columns, world.span(entity.kind, declared.name), strict=False
                )
            }
            for slot, entity in enumerate(world.entities)
        }
        self.declaration = self._declared()

    def in_words(self) -> str:
        """Describes the recordings for a prompt."""
        fields = self._schema.properties.values()
        legends = [
            f"{field.columns[0]} counts from 0 through {as_code(field.labels)}." for field in fields if field.labels
        ]
        steps = [f"- {self._recorded(self._training, row)}" for row in self._rows(self._training)[:: _STEPS // 3]]
        return "\n".join(
            ["Recordings fix the entities and actions:", self.declaration.source(), *legends, "Recorded steps:", *steps]
        )

    def states(self) -> list[State]:
        """Returns the states before and after the training steps that programs are scored on."""
        values = self._training.values.numpy()
        return [self._state(values[row + later]) for row in self._rows(self._training) for later in (0, 1)]

    def first_states(self) -> list[State]:
        """Returns the different states in which training episodes began."""
        firsts = self._training.values[self._training.firsts].unique(dim=0)
        return [self._state(values_NF) for values_NF in firsts.numpy()]

    @cached_property
    def exact(self) -> bool:
        """Says whether a right program must reproduce every step.

        That is so if the states are whole numbers, and some steps repeat, always with the same outcome.
        """
        timeline, rows = self._training, self._rows(self._training)
        asked = {(timeline.values[row].numpy().tobytes(), timeline.actions[row].numpy().tobytes()) for row in rows}
        whole = not (timeline.values[rows] % 1).any()
        return whole and len(self._distinct_rows) == len(asked) < len(rows)

    def fit(self, source: str) -> float:
        """Returns the share of the different training steps' values, rewards and endings that a program gets right."""
        rows, timeline, shares = self._distinct_rows, self._training, []
        for row, ours in zip(rows, self._by_program(source, timeline, rows) or [None] * len(rows), strict=True):
            misses = self._misses(ours, self._real(timeline, row)) if ours else [np.array(_CAP)]
            shares.append(sum((errors <= self._tolerance).mean() for errors in misses) / len(misses))
        return float(np.mean(shares))

    @cached_property
    def _distinct_rows(self) -> list[int]:
        return list({self._recorded(self._training, row): row for row in self._rows(self._training)}.values())

    def score(self, source: str) -> tuple[float | None, list[Problem]]:
        """Returns the accuracy on training steps and the worst misses. The accuracy is None if the entities differ."""
        rows, timeline = self._rows(self._training), self._training
        if (predicted := self._by_program(source, timeline, rows)) is None:
            return None, []
        errors_B3, problems = self._errors(timeline, rows, predicted), []
        for column, function in enumerate(("step", "reward", "done")):
            # A reward or an end can only be judged where the state was right.
            errors_B = errors_B3[:, column] * ((errors_B3[:, 0] <= self._tolerance) | (column == 0))
            for index in np.argsort(-errors_B, kind="stable")[:_WORST]:
                if errors_B[index] > self._tolerance:
                    ours = predicted[index]
                    gave = f"It gave {self._outcome(ours)}" if ours else "It failed there"
                    problems.append(
                        Problem(GROUNDING, function, f"Recorded: {self._recorded(timeline, rows[index])} {gave}.")
                    )
        return float((errors_B3.max(1) <= self._tolerance).mean()), problems

    def report(self, source: str) -> Document:
        """Returns the figures of the program, and of any learned world, on the held-out steps."""
        rows, timeline = self._rows(self._held_out), self._held_out
        predicted = self._by_program(source, timeline, rows) if rows else None
        if predicted is None:
            return {"note": "It wasn't scored: its entities, properties or actions aren't those of the captures."}
        found = {"steps": len(rows), "held_out": self._apart, "program": self._figures(timeline, rows, predicted)}
        if self._neural:
            ref, model = self._neural
            step = WorldServer(model).step(timeline.states(torch.tensor(rows)), timeline.actions[rows])
            ends = (step.state.status_BN[:, : model.participants] == TERMINATED).all(1).tolist()
            theirs = list(map(_Prediction, step.state.values_BNF.numpy(), step.reward_BP.numpy(), ends))
            found["neural"] = {"version": ref, **self._figures(timeline, rows, theirs)}
        return found

    def _figures(self, timeline: Timeline, rows: list[int], predicted: Sequence[_Prediction | None]) -> Document:
        errors_B3 = self._errors(timeline, rows, predicted)
        right_B3 = errors_B3 <= self._tolerance
        return {
            "accuracy": float(right_B3.all(1).mean()),
            "state_accuracy": float(right_B3[:, 0].mean()),
            "reward_accuracy": float(right_B3[:, 1].mean()) if self._schema.has_rewards else None,
            "error": float(errors_B3[:, 0].mean()),
        }

    def _errors(self, timeline: Timeline, rows: list[int], predicted: Sequence[_Prediction | None]) -> np.ndarray:
        """Returns each step's worst errors in the state and the rewards, in deviations, and 1 for a wrong ending."""
        found = np.full((len(rows), 3), _CAP)
        for index, (row, ours) in enumerate(zip(rows, predicted, strict=True)):
            if ours:
                found[index] = [errors.max() for errors in self._misses(ours, self._real(timeline, row))]
        return found.clip(max=_CAP)

    def _misses(self, ours: _Prediction, real: _Prediction) -> tuple[np.ndarray, ...]:
        state = (np.abs(ours.values_NF - real.values_NF) / self._scale_F)[self._has_NF]
        paid = np.abs(ours.rewards_P - real.rewards_P) / self._reward_scale * self._schema.has_rewards
        return state, paid, np.array([ours.done != real.done], float)

    def _by_program(self, source: str, timeline: Timeline, rows: list[int]) -> list[_Prediction | None] | None:
        with closing(Program(source)) as program:
            declared = program.declaration
            if _shape(declared) != _shape(self.declaration):
                return None
            found: list[_Prediction | None] = []
            for row in rows:
                try:
                    before = self._state(timeline.values[row].numpy())
                    made = program.step(before, self._actions(timeline.actions[row].numpy()), 4 * row)
                except ProgramFault as fault:
                    found.append(None)
                    if "was stopped" in fault.message:  # the rest might take as long
                        return found + [None] * (len(rows) - len(found))
                    continue
                values_NF = np.zeros(self._has_NF.shape)
                for entity, own in self._cells.items():
                    for name, (slot, at, first) in own.items():
                        values_NF[slot, at] = made.after[entity][name] - first
                found.append(_Prediction(values_NF, np.array(list(made.rewards.values())), made.done))
            return found

    def _rows(self, timeline: Timeline) -> list[int]:
        """Samples the steps in which every entity is present and has a recorded result."""
        rows = timeline.transitions[(timeline.status[timeline.transitions] == ALIVE).all(1)]
        rows = rows[timeline.observed[rows + 1].all(1)]
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_STEPS]].tolist()

    def _real(self, timeline: Timeline, row: int) -> _Prediction:
        ended = bool((timeline.status[row + 1, : len(self._world.participants)] == TERMINATED).all())
        return _Prediction(timeline.values[row + 1].numpy(), timeline.rewards[row].numpy(), ended)

    def _recorded(self, timeline: Timeline, row: int) -> str:
        before, actions = self._state(timeline.values[row].numpy()), self._actions(timeline.actions[row].numpy())
        return f"{brief(before)} with actions {brief(actions)} led to {self._outcome(self._real(timeline, row))}."

    def _outcome(self, made: _Prediction) -> str:
        rewards = dict(zip(self.declaration.actions, made.rewards_P.tolist(), strict=True))
        paid = f"rewards {brief(rewards)}, " * self._schema.has_rewards
        return f"{brief(self._state(made.values_NF))}, {paid}done {made.done}"

    def _state(self, values_NF: np.ndarray) -> State:
        def number(value: float) -> float:
            return int(value) if value.is_integer() else float(str(np.float32(value)))

        return {
            entity: {name: number(float(values_NF[slot, at]) + first) for name, (slot, at, first) in own.items()}
            for entity, own in self._cells.items()
        }

    def _actions(self, actions_PA: np.ndarray) -> Actions:
        return {
            agent: dict(zip(own, row.tolist(), strict=False)) if isinstance(own, dict) else own[int(row[0])]
            for (agent, own), row in zip(self.declaration.actions.items(), actions_PA, strict=True)
        }

    def _declared(self) -> Declaration:
        """Declares the recorded world. Recordings don't show where a number stops, so only declared bounds are used."""
        world, actions = self._world, {}

        def bounds(at: int, first: float) -> tuple[float | None, ...]:
            if (column := world.columns[at]).classes:
                return first, first + column.classes - 1
            return tuple(bound + first if np.isfinite(bound) else None for bound in (column.low, column.high))

        for name, role in world.role_of.items():
            space, columns = role.actions, self._schema.takes[role.name]
            numbered = (
                [str(number) for number in range(int(space.low[0]), int(space.high[0]) + 1)]
                if space.categorical
                else []
            )
            limits = dict(zip(columns, zip(space.low, space.high, strict=True), strict=True))
            actions[str(name)] = self._schema.action_field(columns[0]).labels or numbered or limits
        entities = {
            entity: {name: bounds(at, first) for name, (_, at, first) in own.items()}
            for entity, own in self._cells.items()
        }
        try:
            return Declaration.read(entities, actions, min(world.max_steps, MAX_STEPS))
        except ProgramFault as fault:
            raise ProwlError(f"These captures don't fit a compiled program. {fault.message}") from None


def _shape(declared: Declaration) -> object:
    return [{name: set(own) for name, own in section.items()} for section in (declared.entities, declared.actions)]
