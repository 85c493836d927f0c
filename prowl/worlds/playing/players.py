"""Players choose the actions in the reference."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from agents.team import Team, find_mask
from prowl.worlds.reference.reference import Frame, Reference
from world_model.data.spec import AgentId, WorldSpec
from world_model.threads import one_thread


class Player(Protocol):
    def begin(self, seed: int) -> None:
        """Starts an episode."""

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        """Returns an action for every agent in `frame.observations`."""


def by_agent(spec: WorldSpec, actions_PA: np.ndarray, acting: Container[AgentId]) -> dict[AgentId, Any]:
    """Returns a joint action as the reference takes it."""
    return {
        entity.name: (space := spec.role_of[entity.name].actions).unflatten(row[: space.width])
        for entity, row in zip(spec.participants, actions_PA, strict=True)
        if entity.name in acting
    }


class RandomPlayer:
    """It chooses uniformly among the legal actions."""

    def __init__(self, spec: WorldSpec) -> None:
        self._spec = spec
        self._sampled = {name: role.actions.without_huge_bounds() for name, role in spec.role_of.items()}
        self._spaces = {name: space.to_gymnasium() for name, space in self._sampled.items()}

    def begin(self, seed: int) -> None:
        for space, own in zip(
            self._spaces.values(), np.random.SeedSequence(seed).generate_state(len(self._spaces)), strict=True
        ):
            space.seed(int(own))

    def act(self, frame: Frame) -> dict[AgentId, Any]:
        return {
            name: self._sample(name, find_mask(observation, frame.infos.get(name)))
            for name, observation in frame.observations.items()
        }

    def _sample(self, name: AgentId, mask: Any) -> Any:
        space, sampler = self._spec.role_of[name].actions, self._spaces[name]
        legal = space.flatten_mask(mask) if mask is not None and space.choices else None
        if space.type in ("Discrete", "MultiDiscrete"):
            return sampler.sample(None if legal is None else space.unflatten_mask(legal))
        if legal is None and self._sampled[name] == space:
            return sampler.sample()
        row = self._sampled[name].flatten(sampler.sample())
        if legal is not None:  # Gymnasium has no such masks for a Box or a MultiBinary
            discrete = [index for index, column in enumerate(space.columns) if column.classes]
            for index, flags in zip(discrete, np.split(legal, np.cumsum(space.choices)[:-1]), strict=True):
                row[index] = sampler.np_random.choice(np.flatnonzero(flags)) if flags.any() else 0
        return space.unflatten(row)


class ScriptedPlayer:
    """It plays the reference's own players, through the function that `env.scripted_players(seed)` returns."""

    def __init__(self, reference: Reference, **options: Any) -> None:
        self._reference, self._options = reference, options

    def begin(self, seed: int) -> None:
        assert self._reference.scripted_players
        with self._reference.blamed("scripted_players"):
            self._actions = self._reference.scripted_players(seed, **self._options)

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        with self._reference.blamed("scripted_players"):
            actions = self._actions()
            for name in frame.observations:
                self._reference.spec.role_of[name].actions.flatten(actions[name])
        return {name: actions[name] for name in frame.observations}


def fixed_player(reference: Reference) -> tuple[str, Player]:
    """Returns the name and the player of the captures and the fixed opponent: scripted if possible, or else random."""
    if reference.scripted_players:
        return "scripted", ScriptedPlayer(reference)
    return "random", RandomPlayer(reference.spec)


class TeamPlayer:
    """It plays trained agents. With `explore` they sample their actions even where they would take the likeliest."""

    def __init__(self, team: Team, *, explore: bool = False) -> None:
        self._team, self._explore = team, explore

    def begin(self, seed: int) -> None:
        self._team.reset(seed if self._explore or self._team.samples else None)

    @one_thread()
    def act(self, frame: Frame) -> dict[AgentId, Any]:
        return self._team.act(frame.observations, frame.infos)


class Lineup:
    """A lineup has one player for some seats, and another for everyone else."""

    def __init__(self, spec: WorldSpec, seats: Iterable[int], player: Player, others: Player) -> None:
        self._members = {spec.entities[slot].name for slot in seats}
        self._player, self._others = player, others

    def begin(self, seed: int) -> None:
        self._player.begin(seed)
        self._others.begin(seed)

    def act(self, frame: Frame) -> dict[AgentId, Any]:
        own, others = self._player.act(frame), self._others.act(frame)
        return {name: (own if name in self._members else others)[name] for name in frame.observations}
