"""A reference's spec is made from its spaces, and then completed from what its captures show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prowl.errors import ConfigError, ReferenceFault
from prowl.worlds.adapter import Layout
from prowl.worlds.reference.ranges import follow_bounds
from prowl.worlds.reference.teams import teams_by_reward
from prowl.worlds.reference.time_limits import with_time_limit
from world_model.data.declarations import Own
from world_model.data.episode import Episode
from world_model.data.properties import Property
from world_model.data.spaces import Space, describe_actions, describe_observations
from world_model.data.spec import MAX_ENTITIES, AgentId, Entity, Kind, WorldSpec, stem

MASK = "action_mask"
OBSERVATION = "observation"
Spaces = dict[AgentId, tuple[Space, Space]]


def agent_spaces(env: Any) -> Spaces:
    """Returns each agent's observation and action space. Anything that can't be modelled is refused by name."""
    names = list(getattr(env, "possible_agents", None) or ())
    if not names:
        raise ReferenceFault("The world has no possible_agents. Prowl needs to know every agent that can take part.")
    if len(names) > MAX_ENTITIES:
        raise ReferenceFault(f"The world has {len(names)} possible agents, and the limit is {MAX_ENTITIES}.")
    for name in names:
        if not isinstance(name, str | int | np.integer):
            raise ReferenceFault(f"Agent id {name!r} is a {type(name).__name__}. Ids must be strings or integers.")
    return {
        str(name) if isinstance(name, str) else int(name): (
            describe_observations(env.observation_space(name), repr(name)),
            describe_actions(env.action_space(name), repr(name)),
        )
        for name in names
    }


def declared_teams(teams: Mapping[str, Sequence[AgentId]], agents: Sequence[AgentId]) -> dict[AgentId, str]:
    """Returns each agent's team. A member is an agent id, or a stem such as `adversary` for `adversary_0`."""
    team_of: dict[AgentId, str] = {}
    for team, members in teams.items():
        for member in members:
            found = [name for name in agents if str(member) in (str(name), stem(name))]
            if not found:
                raise ConfigError(f"world.teams.{team} names {member!r}, which isn't one of the agents {list(agents)}.")
            for name in found:
                if team_of.setdefault(name, team) != team:
                    raise ConfigError(f"world.teams puts {name!r} in both {team_of[name]!r} and {team!r}.")
    if teams and (missing := [name for name in agents if name not in team_of]):
        raise ConfigError(f"world.teams leaves out {missing}. Every agent needs a team.")
    return team_of


def observation_layout(spaces: Spaces, team_of: Mapping[AgentId, str]) -> Layout:
    """With no adapter, each agent's observation is its entity."""
    kinds: dict[tuple[Any, ...], Kind] = {}
    entities = []
    for name, (observations, actions) in spaces.items():
        key = (stem(name), observations, actions, team_of.get(name))
        if key not in kinds:
            taken = any(kind.name == key[0] for kind in kinds.values())
            properties = tuple(_as_flags(prop) for prop in observations.properties(OBSERVATION))
            kinds[key] = Kind(
                f"{key[0]}_{name}" if taken and isinstance(name, int) else str(name) if taken else key[0],
                properties,
                tuple(Own(prop.name) for prop in properties),
            )
        entities.append(Entity(name, kinds[key].name))
    return Layout(tuple(kinds.values()), tuple(entities), history=1)


def describe(
    layout: Layout, spaces: Spaces, masked: set[AgentId], team_of: Mapping[AgentId, str], max_steps: int
) -> WorldSpec:
    by_name = {entity.name: entity for entity in layout.entities}
    if len(by_name) < len(layout.entities):
        raise ReferenceFault("The adapter gives two entities the same name.")
    if missing := [name for name in spaces if name not in by_name]:
        raise ReferenceFault(f"The adapter has no entity for the agents {missing}.")
    kinds = []
    for kind in layout.kinds:
        members = [entity.name for entity in layout.entities if entity.kind == kind.name]
        shared = {spaces.get(name) for name in members}
        if len(shared) > 1:
            raise ReferenceFault(f"The entities of kind {kind.name!r} don't all have the same spaces.")
        if pair := next(iter(shared), None):
            kind = replace(kind, observations=pair[0], actions=pair[1])
            kind = _with_mask(kind, pair[1]) if masked.intersection(members) and pair[1].choices else kind
        kinds.append(kind)
    participants = [replace(by_name[name], team=team_of.get(name, by_name[name].team)) for name in spaces]
    others = [entity for entity in layout.entities if entity.name not in spaces]
    return WorldSpec(
        tuple(kinds),
        (*participants, *others),
        layout.position,
        layout.history,
        max_steps,
        grid=layout.grid,
        invariants=layout.invariants,
    )


def complete(spec: WorldSpec, captures: Sequence[Episode]) -> WorldSpec:
    """Adds the time limit, the clock and any undeclared teams."""
    events: Counter[tuple[int, int]] = Counter()
    for episode in captures:
        present = episode.alive[:, : len(spec.participants)]
        events.update(zip(*np.nonzero(present[1:] != present[:-1]), strict=True))
    longest = max(map(len, captures))
    clock = longest if any(count >= max(2, len(captures) / 2) for count in events.values()) else 0

    entities = spec.entities
    if all(entity.team is None for entity in spec.participants):
        teams = teams_by_reward(spec, captures)
        entities = tuple(replace(entity, team=teams.get(entity.kind)) for entity in entities)
    spec = replace(spec, entities=entities, clock=clock)
    return follow(with_time_limit(spec, captures, spec.max_steps), captures)


def follow(spec: WorldSpec, episodes: Sequence[Episode]) -> WorldSpec:
    """Returns the spec with what any later episode may be the first to show: false bounds, and agents that rejoin."""
    if not episodes:
        return spec
    return replace(follow_bounds(spec, episodes), rejoins=spec.rejoins or any(map(_has_rejoining, episodes)))


def _has_rejoining(episode: Episode) -> bool:
    ended = np.maximum.accumulate(episode.terminated | episode.truncated)
    return bool((ended[:-1] & episode.alive[1:-1, : ended.shape[1]]).any())


def _as_flags(prop: Property) -> Property:
    """A mask is 0 or 1, even when its Box is of floats."""
    return (
        Property(prop.name, "flag", prop.size)
        if prop.name == f"{OBSERVATION}.{MASK}" and prop.type == "continuous"
        else prop
    )


def _with_mask(kind: Kind, actions: Space) -> Kind:
    choices = sum(column.classes for column in actions.columns)
    for prop in kind.properties:
        if prop.name in (MASK, f"{OBSERVATION}.{MASK}") and (prop.type, prop.size) == ("flag", choices):
            return replace(kind, mask=prop.name)
    return replace(kind, properties=(*kind.properties, Property(MASK, "flag", choices)), mask=MASK)
