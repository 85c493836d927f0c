"""Each kind's policy can be exported as an ONNX file, which takes raw observations and gives actions in their space."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from agents.policies.network import PolicyNetwork
from agents.policies.squashed import SquashedPolicy
from agents.team import Team
from world_model.data.spaces import Space
from world_model.data.spec import AgentId
from world_model.envs.onnx_graphs import to_onnx
from world_model.envs.tensor_spaces import TensorSpace

_MASK = "action_mask"
_EXAMPLE_ROWS = 3  # The exporter would take a batch of one for a fixed size.
_COIN_FLIPS = 24


@dataclass(frozen=True)
class Port:
    """This is an input or an output of a file. Its shape leaves out the batch."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    meaning: str

    @property
    def is_mask(self) -> bool:
        return self.name in (_MASK, f"observation.{_MASK}")


@dataclass(frozen=True)
class OnnxPolicy:
    """`played` names the outputs that the team itself would act on."""

    file: str
    data: bytes
    agents: list[AgentId]
    inputs: list[Port]
    outputs: list[Port]
    played: list[str]


def export_policies(team: Team) -> list[OnnxPolicy]:
    """Returns one file for each kind of agent. Its metadata says for how many steps to hold each action."""
    metadata = {"action_repeat": str(team.action_repeat)} if team.action_repeat else {}
    policies: list[OnnxPolicy] = []
    for index, network in enumerate(team.networks):
        graph, name = _Policy(network, team.samples), re.sub(r"\W", "_", network.role.name, flags=re.ASCII)[:64]
        taken = any(policy.file.lower() == f"{name}.onnx".lower() for policy in policies)
        examples = {
            port.name: torch.ones(_EXAMPLE_ROWS, *port.shape, dtype=getattr(torch, port.dtype)) for port in graph.inputs
        }
        played = "sampled_action" if team.samples else "action"
        policies.append(
            OnnxPolicy(
                f"{name}-{index}.onnx" if taken else f"{name}.onnx",
                to_onnx(graph, examples, [port.name for port in graph.outputs], metadata),
                [team.spec.entities[slot].name for slot in network.role.slots],
                graph.inputs,
                graph.outputs,
                [port.name for port in graph.outputs if port.name.startswith(played)],
            )
        )
    return policies


class _Policy(nn.Module):
    """This does for a batch what `Team.act` does for one step. Its arguments follow `inputs`."""

    def __init__(self, network: PolicyNetwork, samples: bool) -> None:
        """A memory keeps the sampled action if the team `samples`, and otherwise the likeliest."""
        super().__init__()
        role, self.samples = network.role, samples
        self.network, self.observations, self.actions = (
            network,
            TensorSpace(role.observations),
            TensorSpace(role.actions),
        )
        self.inputs = list(_ports("observation", role.observations, "As the simulator gives it."))
        self.outputs = [
            *_ports("action", role.actions, "The likeliest action."),
            *_ports("sampled_action", role.actions, "A random draw, which is harder for an opponent to exploit."),
        ]
        if role.mask and not any(port.is_mask for port in self.inputs):
            self.inputs.append(Port(_MASK, "int8", (sum(network.choices),), "1 for each legal choice, and else 0."))
        squashed = isinstance(network, SquashedPolicy)
        if squashed and len(role.slots) > 1:
            self.inputs.append(Port("seat", "int64", (), "The agent's place in the list above, from 0."))
        self.earlier_width = (1 + role.observations.width) * (bool(role.listings) and not squashed)
        if width := self.earlier_width + (network.memory.width if network.memory else 0):
            shape = (width,)
            self.inputs.append(Port("memory", "float32", shape, "Zeros on an agent's first step, then `next_memory`."))
            self.outputs.append(Port("next_memory", "float32", shape, "The same agent's `memory` on its next step."))

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        network, role = self.network, self.network.role
        given = {port.name: argument for port, argument in zip(self.inputs, arguments, strict=True)}
        now_BO = self.observations.flatten(_nested("observation", role.observations, given), arguments[0].shape[0])
        earlier_BO, legal_BD, memories = now_BO, now_BO[:, :0], []
        memory_BM = given["memory"][:, self.earlier_width :] if network.memory else None
        if self.earlier_width:  # The first column says whether an earlier observation follows it.
            earlier_BO = torch.where(given["memory"][:, :1] > 0, given["memory"][:, 1 : self.earlier_width], now_BO)
            memories = [nn.functional.pad(now_BO, (1, 0), value=1.0)]
        if role.mask:
            legal_BD = (next(given[port.name] for port in self.inputs if port.is_mask).flatten(1).float() != 0).float()
        seats: Any = given.get("seat")
        distribution_BD = network.distribution(network.inputs(now_BO, earlier_BO, legal_BD, seats, memory_BM))
        drawn = (network.draw(distribution_BD, None), network.draw(self._perturbed(distribution_BD), None))
        taken = [network.action_columns(drawn_BA) for drawn_BA in drawn]
        if network.memory and memory_BM is not None:
            memories.append(network.memory.after(memory_BM, now_BO, taken[self.samples]))
        leaves = (leaf for action_BA in taken for leaf in _leaves(self.actions.unflatten(action_BA)))
        return *leaves, *([torch.cat(memories, -1)] if memories else ())

    def _perturbed(self, distribution_BD: Tensor) -> Tensor:
        """Returns a distribution whose likeliest action is a sample of the given one."""
        choices, parts = sum(self.network.choices), []
        if choices:  # Logits come first, and then a Gaussian's means and log deviations.
            logits_BD = distribution_BD[:, :choices]
            parts.append(logits_BD - (-_uniform_like(logits_BD).log()).log())
        if distribution_BD.shape[1] > choices:
            mean_BA, log_std_BA = distribution_BD[:, choices:].chunk(2, -1)
            normal_BA = (-2 * _uniform_like(mean_BA).log()).sqrt() * (math.tau * _uniform_like(mean_BA)).cos()
            parts += [mean_BA + log_std_BA.exp() * normal_BA, log_std_BA]
        return torch.cat(parts, -1)


def _uniform_like(tensor: Tensor) -> Tensor:
    """Returns uniform draws between 0 and 1 that differ from one session to the next.

    ONNX Runtime seeds `RandomUniform` alike in every session of a process. Only `Dropout` takes a new seed on each
    call, so its coin flips turn each draw round the unit interval, which leaves the draw uniform.
    """
    turns_D = torch.linspace(0, 1, _COIN_FLIPS).exp()
    _, heads = torch.native_dropout(torch.ones_like(tensor)[..., None] * turns_D, 0.5, train=True)
    return ((torch.rand_like(tensor) + (heads * turns_D).sum(-1) % 1) % 1).clamp(1e-7, 1 - 1e-7)


def _ports(name: str, space: Space, meaning: str) -> Iterator[Port]:
    """Yields a port for each array in a space, named by its path through dicts and tuples."""
    if not space.parts:
        yield Port(name, space.dtype, space.shape, meaning)
    for key, part in zip(space.keys, space.parts, strict=True):
        yield from _ports(f"{name}.{key}", part, meaning)


def _nested(name: str, space: Space, given: dict[str, Tensor]) -> Any:
    parts = zip(space.keys, space.parts, strict=True)
    return {key: _nested(f"{name}.{key}", part, given) for key, part in parts} if space.parts else given[name]


def _leaves(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(part)]
