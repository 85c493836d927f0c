"""These models have random weights, which is enough to test how they are stepped and exported."""

import json
from functools import cache

import numpy as np
import torch
from gymnasium import spaces
from harness import SMALL, captures, learned
from toy_worlds import Homing, Toy, box

from infra.store.base import digest_of
from world_model.settings import ModelSize

DENSE = ModelSize(architecture="dense", width=16, layers=1)
recorded = cache(captures)


class Thrusters(Homing):
    """Two walkers of one kind, with continuous actions."""

    actions = dict.fromkeys(Homing.observations, box(-1, 2, 1))

    def move(self, actions):
        return super().move({agent: float(action[0]) for agent, action in actions.items()})


class Rover(Toy):
    """Its actions are partly discrete and partly continuous, and its position is a large number."""

    observations = {"solo": spaces.Box(5e6, 6e6, (1,), np.float64)}  # noqa: RUF012
    actions = {"solo": spaces.Dict(aim=box(-1, 2, 2), gear=spaces.Discrete(3, start=1))}  # noqa: RUF012

    def begin(self):
        self.at = 5.5e6 + self.random.random()

    def move(self, actions):
        self.at += 0.1 * float(actions["solo"]["aim"][0] * actions["solo"]["gear"])
        return {}

    def observe(self, agent):
        return np.array([self.at])


def shake(module, scale):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in module.parameters():
            weight += scale * torch.randn(weight.shape, generator=generator)


def random_world(name, size=SMALL, scale=0.05):
    world = learned(*recorded(name, 2), steps=0, size=size)
    shake(world.model, scale)
    return world


def exported(world, folder):
    checkpoint = world.to_checkpoint()
    folder.mkdir(exist_ok=True)
    for name, data in checkpoint.files.items():
        (folder / f"{name}.safetensors").write_bytes(data)
    files = {name: digest_of(data) for name, data in checkpoint.files.items()}
    (folder / "manifest.json").write_text(json.dumps({"name": "world_model", "files": files, **checkpoint.manifest}))
    return folder
