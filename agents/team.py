"""A version of the agents: one policy for each kind, ready to act in the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from agents.policies.memory import Memory, TrailMemory, ViewMemory, leaves_trail
from agents.policies.mixed_actions import MixedPolicy
from agents.policies.network import PolicyNetwork
from agents.policies.squashed import SquashedPolicy, policy_for
from agents.settings import PPO, VALUE_GRADIENTS
from world_model import formats
from world_model.data.masks import mask_under_another_name
from world_model.data.spec import AgentId, Role, WorldSpec
from world_model.data.state import State
from world_model.networks.encoding import MAX_RESCALING, ColumnEncoder
from world_model.simulation.checkpoint import TRAINING, Checkpoint, pack, unpack
from world_model.simulation.views import views_of

ADVERSARY = "adversary"  # a checkpoint's file, and the source of the episodes that the adversary plays
_FIXED_AVERSION = (4.0, 8.0)  # Formats 1 and 2 had these values of `TrailMemory.to_repeats`, and didn't store them.


@dataclass(frozen=True)
class TeamSettings:
    """Fixed when a team is created, because its weights depend on them."""

    width: int
    return_scale: float  # the critic predicts returns divided by this
    learner: str = PPO
    memory: int = 0  # past steps that each agent attends to
    trail: bool = False  # whether a kind that walks on a grid remembers only its way, and not its whole views
    compared: Sequence[Sequence[int]] = ()  # for each kind, the columns of its observation that it compares in pairs
    noise_memory: float = 0.5  # the correlation between one step's exploration and the next's
    samples: bool = False  # whether partners sample their actions, because the likeliest ones go round in circles


def find_mask(observation: Any, info: Any) -> Any:
    """An action mask from either of the places where PettingZoo allows one, or None."""
    for holder in (observation, info):
        if isinstance(holder, Mapping) and holder.get("action_mask") is not None:
            return holder["action_mask"]
    return None


class Team:
    def __init__(self, spec: WorldSpec, settings: TeamSettings, seed: int = 0) -> None:
        self.spec, self.settings = spec, settings
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            policy = policy_for if settings.learner == VALUE_GRADIENTS else PolicyNetwork
            self.networks = [
                (MixedPolicy if role.actions.mixed else policy)(role, settings.width, self._new_memory(role), compared)
                for role, compared in zip(spec.roles, settings.compared or [()] * len(spec.roles), strict=True)
            ]
        self._generator, self._samples = torch.Generator().manual_seed(seed), self.samples
        self._earlier: dict[AgentId, np.ndarray] = {}
        self._memories: dict[AgentId, torch.Tensor] = {}
        self.training_state: bytes | None = None  # what its next self-play goes on from, beside the weights
        self.adversary: bytes | None = None  # which was trained beside it. See `agents.adversary`.
        self.action_repeat: int | None = 1  # steps of the plain simulator to hold each action, or None if unknown
        self._noise: dict[str, torch.Tensor] = {}

    def _new_memory(self, role: Role) -> Memory | None:
        if not (steps := self.settings.memory):
            return None
        if self.settings.trail:
            return TrailMemory(self.spec, role, steps) if leaves_trail(self.spec, role) else None
        return ViewMemory(role, steps)

    def calibrate(self, states: State) -> None:
        """Fits each policy's normaliser to what its kind sees in these real states. A memory needs one past step."""
        for network, view in zip(self.networks, views_of(self.spec), strict=True):
            seen_BO = view(states)[states.alive_BN[:, view.slots]]
            network.encoder.fit(seen_BO, torch.ones_like(seen_BO, dtype=torch.bool))
            if network.memory:
                memory_BM = network.memory.recall(view, states.with_history(1))[states.alive_BN[:, view.slots]]
                later_B = memory_BM[:, 0] > 0
                network.memory.fit(memory_BM[later_B], seen_BO[later_B])

    @torch.no_grad()
    def follow(self, states: State, return_scale: float) -> None:
        """Fits the scales again, to the states and returns that the agents now reach, without changing how they act."""
        shrunk, self.settings = (
            self.settings.return_scale / return_scale,
            replace(self.settings, return_scale=return_scale),
        )
        for network, view in zip(self.networks, views_of(self.spec), strict=True):
            for weight in network.critic[-1].parameters():
                weight.mul_(min(shrunk, MAX_RESCALING))
            if isinstance(network.encoder, ColumnEncoder):
                seen_BO, readers = view(states)[states.alive_BN[:, view.slots]], [network.actor[0], network.critic[0]]
                network.encoder.refit(seen_BO, torch.ones_like(seen_BO, dtype=torch.bool), readers)

    @property
    def mixed(self) -> bool:
        """Against opponents a predictable policy is a weak one, so in a competitive world actions are sampled."""
        return len(self.spec.teams) > 1

    @property
    def samples(self) -> bool:
        """Says whether the agents sample their actions in earnest play, and don't take the likeliest."""
        return self.mixed or self.settings.samples

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode, and clears the agents' memories.

        Given a seed, or if the team `samples`, agents sample actions and don't take the likeliest.
        """
        self._memories.clear()
        self._earlier.clear()
        self._noise.clear()
        self._samples = self.samples or seed is not None
        if seed is not None:
            self._generator.manual_seed(seed)

    @torch.inference_mode()
    def act(
        self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any] | None = None
    ) -> dict[AgentId, Any]:
        """Actions by agent, in the reference's own spaces. Pass `infos` if the action masks are there.

        In the plain simulator, hold them for `action_repeat` steps.
        """
        actions: dict[AgentId, Any] = {}
        for network in self.networks:
            role = network.role
            seats = [seat for seat, slot in enumerate(role.slots) if self.spec.entities[slot].name in observations]
            if names := [self.spec.entities[role.slots[seat]].name for seat in seats]:
                rows, masks = zip(
                    *(_read(network, name, observations[name], (infos or {}).get(name)) for name in names), strict=True
                )
                earlier = [self._earlier.get(name, row) for name, row in zip(names, rows, strict=True)]
                self._earlier.update(zip(names, rows, strict=True))
                now, before, legal = (torch.from_numpy(np.stack(part)) for part in (rows, earlier, masks))
                memory = self._memory_of(network.memory, names) if network.memory else None
                distribution = network.distribution(network.inputs(now, before, legal, seats, memory))
                taken = network.action_columns(self._draw(network, distribution, seats))
                actions.update(zip(names, map(role.actions.unflatten, taken.numpy()), strict=True))
                if network.memory and memory is not None:
                    self._memories.update(zip(names, network.memory.after(memory, now, taken), strict=True))
        if observations and not actions:
            raise ValueError(
                f"None of {list(observations)} is an agent of this team. Its agents: {list(self.spec.role_of)}."
            )
        return {name: actions[name] for name in observations if name in actions}

    def _memory_of(self, memory: Memory, names: list[AgentId]) -> torch.Tensor:
        return torch.stack([self._memories.get(name, torch.zeros(memory.width)) for name in names])

    def _draw(self, network: PolicyNetwork, distribution: torch.Tensor, seats: list[int]) -> torch.Tensor:
        """A squashed policy samples with noise that lasts, as noise drawn afresh on each step cancels itself out."""
        if not (self._samples and isinstance(network, SquashedPolicy)):
            return network.draw(distribution, self._generator if self._samples else None)
        role, (mean, log_std) = network.role, distribution.chunk(2, -1)
        noise = torch.randn(len(role.slots), role.actions.width, generator=self._generator)
        if role.name in self._noise:
            kept = self.settings.noise_memory
            noise = kept * self._noise[role.name] + (1 - kept**2) ** 0.5 * noise
        self._noise[role.name] = noise
        return mean + log_std.exp() * noise[seats]

    def to_checkpoint(self) -> Checkpoint:
        manifest = {"format": formats.current("agents"), "spec": self.spec.to_json(), "settings": asdict(self.settings)}
        files = {"weights": pack(nn.ModuleList(self.networks).state_dict())}
        for_training = {TRAINING: self.training_state, ADVERSARY: self.adversary}
        return Checkpoint(manifest, files | {name: data for name, data in for_training.items() if data})

    @staticmethod
    def from_checkpoint(checkpoint: Checkpoint) -> "Team":
        manifest = checkpoint.manifest
        formats.require_readable("agents", manifest["format"])
        team = Team(WorldSpec.from_json(manifest["spec"]), TeamSettings(**manifest["settings"]))
        weights = unpack(checkpoint.files["weights"])
        team.training_state, team.adversary = checkpoint.files.get(TRAINING), checkpoint.files.get(ADVERSARY)
        if manifest["format"] < 3:
            trails = [name.removesuffix("aversion") for name in weights if name.endswith(".memory.aversion")]
            weights |= {f"{trail}to_repeats": torch.tensor(_FIXED_AVERSION) for trail in trails}
            if team.settings.learner == PPO:  # Its optimizer's state lacks the critic's weights for the shared state.
                team.training_state = None
        nn.ModuleList(team.networks).load_state_dict(weights)
        team.action_repeat = manifest.get("action_repeat")
        return team


def _read(network: PolicyNetwork, name: AgentId, observation: Any, info: Any) -> tuple[np.ndarray, np.ndarray]:
    role = network.role
    try:
        row = role.observations.flatten(observation)
        mask = find_mask(observation, info) if network.choices else None
        mask = mask_under_another_name(observation, info, role.actions) if mask is None and role.mask else mask
        legal = np.ones(sum(network.choices), np.float32) if mask is None else role.actions.flatten_mask(mask)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise ValueError(f"The observation of {name!r} doesn't fit its space: {error}.") from None
    return row, legal
