"""To ask "what if", a loaded world can begin an episode at an observation or a state that its user gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from world_model.data.declarations import Own
from world_model.data.spaces import Space
from world_model.data.spec import AgentId, WorldSpec
from world_model.data.state import State
from world_model.simulation.checkpoint import LearnedWorld

OBSERVATION, ACTION_MASK, STATE, TILES = "observation", "action_mask", "state", "tiles"
Entities = Mapping[AgentId, Mapping[str, Any]]


class GivenStates:
    """This turns the options of `reset` into states. Each value is for all the worlds, or has the worlds first."""

    def __init__(self, world: LearnedWorld, worlds: int) -> None:
        self._spec, self._worlds = world.model.spec, worlds
        self._values_suffice = bool(world.starts.alive_BN.all()) and not self._spec.grid

    def start(self, options: Mapping[str, Any] | None, drawn: State) -> State:
        """Returns the states that the options give, or else the drawn ones, which also supply the variant."""
        given = {name: value for name, value in (options or {}).items() if value is not None}
        if OBSERVATION in given and STATE in given:
            raise ValueError(f"Give the option {OBSERVATION!r} or {STATE!r}, and not both.")
        if OBSERVATION not in given and STATE not in given:
            if strays := given.keys() & {ACTION_MASK, TILES}:
                raise ValueError(f"The option {strays.pop()!r} needs {OBSERVATION!r} or {STATE!r} beside it.")
            return drawn
        state: Any = given.get(STATE)
        if OBSERVATION in given:
            state = self._observed(given[OBSERVATION])
        if not isinstance(state, State):
            state = self._without_past(state, given, drawn.to("cpu"))
        if state.values_BNF.shape[1:] != drawn.values_BNF.shape[1:] or len(state) not in (1, self._worlds):
            raise ValueError(f"That state isn't of this world, or isn't a batch of 1 or {self._worlds}.")
        if not state.alive_BN[:, : len(self._spec.participants)].any(1).all():
            raise ValueError("No agent is present in that state, so no episode can begin there.")
        rows_B = torch.arange(self._worlds) % len(state)
        return state.with_history(drawn.history)[rows_B].to(drawn.step_B.device).map(torch.Tensor.contiguous)

    def _observed(self, observations: Any) -> Entities:
        """Without an adapter, each agent's observation is its entity."""
        spec = self._spec
        if not _observations_are_the_state(spec):
            raise ValueError(f"This world has an adapter, so observations don't tell its state. Give {STATE!r}.")
        if not isinstance(observations, Mapping) or not observations.keys() <= spec.role_of.keys():
            raise ValueError(f"The option {OBSERVATION!r} must be a dict by agent. The agents: {list(spec.role_of)}.")
        entities = {}
        for name, observation in observations.items():
            role = spec.role_of[name]
            rows = self._flattened(role.observations, observation, f"The observation of {name!r}")
            properties = [term.property for term in spec.kind(role.name).view if isinstance(term, Own)]
            ends = np.cumsum([len(spec.span(role.name, key)) for key in properties])
            entities[name] = dict(zip(properties, np.split(rows, ends[:-1], 1), strict=True))
        return entities

    def _without_past(self, state: Any, options: Mapping[str, Any], drawn: State) -> State:
        spec, tiles = self._spec, drawn.tiles_BXY.numpy()
        values_BNF = spec.in_user_units(np.zeros(drawn.values_BNF.shape))
        if isinstance(state, Mapping):
            alive_N = self._fill(values_BNF, state, options.get(ACTION_MASK, {}))
            if spec.variants:
                values_BNF[..., -spec.variants.width :] = drawn.values_BNF[..., -spec.variants.width :].numpy()
        elif self._values_suffice:
            values_BNF = self._rows(state, values_BNF[0].size, "The state").reshape(values_BNF.shape)
            alive_N = np.ones(len(spec.entities), bool)
        else:
            raise ValueError("An array lacks this world's map or who is present. Give `shared_state`, or entities.")
        if spec.grid:
            rows = self._rows(options.get(TILES, ()), tiles[0].size, f"The map, in the option {TILES!r},")
            if not np.isin(rows, range(len(spec.grid.tiles))).all():
                raise ValueError(f"The map must hold tile classes from 0 to {len(spec.grid.tiles) - 1}.")
            tiles = rows.reshape(tiles.shape).astype(tiles.dtype)
        values_BNF = (values_BNF - [column.origin for column in spec.columns]).astype(np.float32)
        _require_possible(spec, values_BNF, alive_N)
        return State.first(spec, values_BNF, np.tile(alive_N, (self._worlds, 1)), tiles)

    def _fill(self, values_BNF: np.ndarray, entities: Entities, masks: Mapping[AgentId, Any]) -> np.ndarray:
        """Writes the entities' properties into their slots, and returns which slots have an entity."""
        spec, names = self._spec, [entity.name for entity in self._spec.entities]
        for name, properties in entities.items():
            if name not in names:
                raise ValueError(f"This world has no entity {name!r}.")
            kind = spec.kind(spec.entities[slot := names.index(name)].kind)
            known = {kind.mask: masks[name], **properties} if kind.mask and name in masks else properties
            for key in (declared.name for declared in kind.properties if declared.name not in spec.variant_inputs):
                if key not in known:
                    advice = f" Give the option {ACTION_MASK!r} too." if key == kind.mask else ""
                    raise ValueError(f"The start lacks the {key} of {name!r}.{advice}")
                span = spec.span(kind.name, key)
                values_BNF[:, slot, span] = self._rows(known[key], len(span), f"The {key} of {name!r}")
        return np.array([name in entities for name in names])

    def _flattened(self, space: Space, value: Any, what: str) -> np.ndarray:
        """Returns rows in the user's units, with a class index for each discrete column."""
        if not space.parts:
            return self._rows(value, space.width, what) - (space.low if space.categorical else 0)
        try:
            named = zip(space.keys, space.parts, strict=True)
            return np.concatenate([self._flattened(part, value[key], what) for key, part in named], 1)
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"{what} must have the parts {list(space.keys)}.") from None

    def _rows(self, value: Any, width: int, what: str) -> np.ndarray:
        array = np.asarray(value.numpy(force=True) if isinstance(value, torch.Tensor) else value, np.float64)
        if array.size != width and (array.shape[:1], array.size) != ((self._worlds,), self._worlds * width):
            raise ValueError(f"{what} has the shape {array.shape}, and needs {width} numbers for each world.")
        return np.broadcast_to(array.reshape(-1, width), (self._worlds, width))


def _observations_are_the_state(spec: WorldSpec) -> bool:
    return spec.entities == spec.participants and all(
        {*kind.view}
        == {Own(own.name) for own in kind.properties if own.name not in (ACTION_MASK, *spec.variant_inputs)}
        for kind in spec.kinds
    )


def _require_possible(spec: WorldSpec, values_BNF: np.ndarray, alive_N: np.ndarray) -> None:
    bounds_F3 = [(0, each.classes - 1, 1) if each.classes else (each.low, each.high, 0) for each in spec.columns]
    low_F, high_F, discrete_F = np.array(bounds_F3, np.float32).T
    fits_BNF = np.isfinite(values_BNF) & (low_F <= values_BNF) & (values_BNF <= high_F)
    fits_BNF &= (discrete_F == 0) | (values_BNF == values_BNF.round())
    for world, slot, index in np.argwhere(~fits_BNF & spec.column_mask() & alive_N[:, None])[:1]:
        column, name = spec.columns[index], spec.entities[slot].name
        value = float(values_BNF[world, slot, index]) + column.origin
        raise ValueError(f"{column.name} of {name!r} can't be {value:g}, which is outside its space.")
