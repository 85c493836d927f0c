"""This is the entity adapter for `mpe2.simple_tag_v4`, and a model for your own."""

from typing import Any

from prowl.worlds.adapter import Control, Entities, Entity, Kind, Layout, Others, Own, Property

# With other arguments tag's observations are partial, and the view below wouldn't match them.
SUPPORTED_KWARGS = {"num_good", "num_adversaries", "num_obstacles", "max_cycles", "continuous_actions", "render_mode"}


class TagAdapter:
    def layout(self, env: Any) -> Layout:
        world = env.unwrapped.world
        body = (Property("position", size=2), Property("velocity", size=2))
        view = (
            Own("velocity"),
            Own("position"),
            Others(("obstacle",), "position", relative=True),
            Others(("chaser", "runner"), "position", relative=True),
            Others(("runner",), "velocity"),
        )
        kinds = (
            Kind("chaser", body, view),
            Kind("runner", body, view),
            Kind("obstacle", (Property("position", size=2, static=True),)),
        )
        agents = [
            Entity(agent.name, "chaser", "chasers") if agent.adversary else Entity(agent.name, "runner", "runners")
            for agent in world.agents
        ]
        obstacles = [Entity(landmark.name, "obstacle") for landmark in world.landmarks]
        return Layout(kinds, (*agents, *obstacles), position="position")

    def read(self, env: Any) -> Entities:
        entities = env.unwrapped.world.entities
        return {entity.name: {"position": entity.state.p_pos, "velocity": entity.state.p_vel} for entity in entities}

    def goal(self, env: Any, agent: str) -> str:
        if agent.startswith("adversary"):
            return "Catch a runner. The chasers are paid whenever one of them touches it."
        return "Keep away from the chasers, and don't leave the field."

    def controls(self, env: Any, agent: str) -> list[Control]:
        """Returns the keys for live play, in which y points down the screen."""
        continuous = env.unwrapped.continuous_actions
        actions = [[float(axis == index) for axis in range(5)] if continuous else index for index in range(5)]
        ways = zip(("Left", "Right", "Up", "Down"), actions[1:], strict=True)
        return [Control("Coast", (), actions[0]), *(Control(way, (f"Arrow{way}",), action) for way, action in ways)]
