"""A reference that gives frames, with continuous positions and a fixed camera: unlike the arena in every way."""

import numpy as np
from gymnasium import spaces
from toy_worlds import Toy, box

from prowl.worlds.adapter import Camera, Control, Entity, Kind, Layout, Others, Own, Property

CAMERA = Camera(radius=3, pixels=6, unit=1 / 3, centre=(0.0, 0.0))
STRIDE = 0.1
_WAYS = {"Wait": (0, 0), "Left": (-1, 0), "Right": (1, 0), "Up": (0, -1), "Down": (0, 1)}
_LIGHT = {"red_0": (200, 0, 0), "blue_0": (0, 0, 200)}


def place_of(colour, frame):
    """Where in the world the light of that channel is."""
    glow = np.clip(np.asarray(frame, float)[..., colour] - 120, 0, None)
    return (np.indices(glow.shape)[::-1] * glow).sum((1, 2)) / glow.sum() / 18 - 41 / 36


class Adapter:
    def layout(self, env):
        body = (Property("position", size=2, low=-1, high=1),)
        kinds = [
            Kind(own, body, (Own("position"), Others((other,), "position", relative=True)))
            for own, other in (("red", "blue"), ("blue", "red"))
        ]
        return Layout(tuple(kinds), (Entity("red_0", "red"), Entity("blue_0", "blue")), position="position")

    def read(self, env):
        return {name: {"position": at} for name, at in env.at.items()}

    def reset_options(self, env, entities, tiles):
        """Two lanterns are never in one place."""
        at = {name: np.array(each["position"]) for name, each in entities.items()}
        return None if np.array_equal(*at.values()) else {"at": at}

    def camera(self, env):
        return CAMERA

    def draw(self, env, before, after, tiles, viewer):
        places = (np.indices((CAMERA.size, CAMERA.size))[::-1].transpose(1, 2, 0) - 20.5) / 18
        frame = np.full((CAMERA.size, CAMERA.size, 3), (20, 80 if viewer == "red_0" else 20, 20), float)
        for name, each in after.items():
            frame += np.exp(-np.square(places - each["position"]).sum(-1, keepdims=True) / 0.04) * _LIGHT[name]
        return frame.clip(0, 255).astype(np.uint8)

    def controls(self, env, agent):
        return [Control(way, (f"Arrow{way}",) if index else (), index) for index, way in enumerate(_WAYS)]


class Lanterns(Toy):
    """Two walkers, paid for being near the middle. The far corner sends them there, but play never reaches it."""

    observations = dict.fromkeys(_LIGHT, box(-9, 9, 4))
    actions = dict.fromkeys(_LIGHT, spaces.Discrete(len(_WAYS)))
    entity_adapter = Adapter()

    def reset(self, seed=None, options=None):
        self.given = (options or {}).get("at")
        return super().reset(seed)

    def begin(self):
        self.at = dict(self.given or {each: self.random.uniform(-0.8, 0.4, 2) for each in _LIGHT})

    def move(self, actions):
        for name, action in actions.items():
            at = np.clip(self.at[name] + STRIDE * np.array(list(_WAYS.values())[action]), -1, 1)
            self.at[name] = at * (at.min() < 0.95)
        return dict.fromkeys(_LIGHT, -float(np.abs(list(self.at.values())).sum()))

    def observe(self, agent):
        (other,) = set(_LIGHT) - {agent}
        return np.array([*self.at[agent], *(self.at[other] - self.at[agent])], np.float32)
