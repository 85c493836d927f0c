"""An entity adapter for `mpe2.simple_spread_v4`."""

from typing import Any

from prowl.worlds.adapter import Entities, Entity, Kind, Layout, Others, Own, Property


class SpreadAdapter:
    def layout(self, env: Any) -> Layout:
        world = env.unwrapped.world
        body = (Property("position", size=2), Property("velocity", size=2), Property("speech", size=2, static=True))
        # In the order of the simulator's own observation.
        view = (
            Own("velocity"),
            Own("position"),
            Others(("landmark",), "position", relative=True),
            Others(("agent",), "position", relative=True),
            Others(("agent",), "speech"),
        )
        kinds = (Kind("agent", body, view), Kind("landmark", (Property("position", size=2, static=True),)))
        agents = [Entity(each.name, "agent") for each in world.agents]
        landmarks = [Entity(each.name, "landmark") for each in world.landmarks]
        return Layout(kinds, (*agents, *landmarks), position="position")

    def read(self, env: Any) -> Entities:
        return {
            each.name: {"position": each.state.p_pos, "velocity": each.state.p_vel, "speech": 0}
            for each in env.unwrapped.world.entities
        }
