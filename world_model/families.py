"""A model family is a network, and the few defaults that differ for the worlds which it suits.

Everything else, from the budget to the promotion rules, is the same for every world. This module is light to import.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from world_model.data.spec import WorldSpec
    from world_model.networks.model import SimulationModel


@dataclass(frozen=True)
class Family:
    name: str  # as model.architecture
    network_path: str
    suits: Callable[["WorldSpec"], bool]
    defaults: dict[str, Any]  # the settings in which it differs from the schema
    presets: dict[str, dict[str, Any]]  # what each preset changes for it
    discounts: tuple[float, float, float]  # the least, the greatest, and how many times an episode spans its horizon
    one_thread: bool = False  # whether its networks are so small that more threads only wait for each other
    doubts_the_past: bool = False  # whether it sees the step before only if that makes it far better

    @property
    def network(self) -> "type[SimulationModel]":
        module, _, name = self.network_path.rpartition(".")
        return getattr(importlib.import_module(module), name)

    def discount(self, episode_steps: int) -> float:
        least, most, spans = self.discounts
        return min(max(1 - spans / episode_steps, least), most)


def _is_one_vector(spec: "WorldSpec") -> bool:
    """There is no geometry, and there is one agent or there are only continuous actions."""
    continuous = not any(column.classes for role in spec.roles for column in role.actions.columns)
    return not spec.position and (len(spec.participants) == 1 or continuous)


DENSE = Family(
    "dense",
    "world_model.networks.dense.DenseModel",
    _is_one_vector,
    defaults={
        "cycles": 20,
        "model": {"width": 192},
        "finetune": {
            "base_steps": 300,
            "steps": 150,
            "batch_size": 256,
            "horizon": 1,
            "learning_rate": 3.5e-3,
            "failure_share": 0.3,
        },
        "agents": {
            "width": 128,
            "base_steps": 64_000,
            "steps": 77_000,
            "seats": 128,
            "horizon": 5,
            "reset_share": 0.1,
            "minibatch_size": 320,
            "learning_rate": 2e-3,
            "gae_lambda": 0.95,
        },
    },
    presets={
        "smoke": {"finetune": {"batch_size": 256}},
        "full": {
            "model": {"width": 256},
            "finetune": {"base_steps": 600, "steps": 450},
            "agents": {"base_steps": 128_000, "steps": 360_000},
        },
        "gpu": {
            "model": {"width": 512},
            "finetune": {"base_steps": 1000, "steps": 600, "batch_size": 2048},
            "agents": {"seats": 2048, "minibatch_size": 2048, "base_steps": 3_000_000, "steps": 3_000_000},
        },
    },
    discounts=(0.95, 0.99, 5.0),
    one_thread=True,
    doubts_the_past=True,
)
ENTITIES = Family(
    "entities",
    "world_model.networks.model.SimulationModel",
    lambda spec: True,
    defaults={},
    presets={
        "smoke": {
            "finetune": {"batch_size": 384},
            "agents": {"seats": 256, "minibatch_size": 512},
            "mining": {"lookahead": 4},
        },
        "full": {
            "model": {"neighbours": 8},
            "finetune": {"base_steps": 2000, "steps": 600},
            "agents": {"base_steps": 600_000, "steps": 800_000},
        },
        "gpu": {
            "model": {"width": 256, "pair_width": 96, "layers": 3, "neighbours": 8},
            "finetune": {
                "base_steps": 20_000,
                "steps": 2000,
                "batch_size": 16_384,
                "learning_rate": 3e-3,
                "bf16": True,
                "ranks": 0,
            },
            "agents": {
                "base_steps": 20_000_000,
                "steps": 20_000_000,
                "seats": 16_384,
                "minibatch_size": 16_384,
                "learning_rate": 3e-3,
            },
        },
    },
    discounts=(0.9, 0.97, 2.5),
)
FAMILIES = (DENSE, ENTITIES)  # A world gets the first that suits it.


def named(architecture: str) -> Family:
    """Returns a family by its name. One that is still `auto` has the schema's own defaults, which are for entities."""
    return next((family for family in FAMILIES if family.name == architecture), ENTITIES)


def suiting(spec: "WorldSpec") -> Family:
    return next(family for family in FAMILIES if family.suits(spec))
