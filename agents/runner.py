"""An RLlib EnvRunner that samples tensors: no episode objects, and no loop over worlds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import EnvRunner
from torch import Tensor

from agents import advantages
from agents.imagination import Decisions, Imagination
from agents.module import module_id
from agents.network import PolicyNetwork
from world_model.checkpoint import Checkpoint, LearnedWorld
from world_model.state import ALIVE


@dataclass(frozen=True)
class RunnerJob:
    world: Checkpoint
    worlds: int  # on each runner
    horizon: int
    reset_share: float  # of starts; the rest are from the middle of real episodes
    return_scale: float


@dataclass(frozen=True)
class Sample:
    columns: dict[str, dict[str, np.ndarray]]  # by module, then by RLlib's column name
    joint_steps: int
    returns: dict[str, float]  # over the horizon, by module
    device: str


class TensorEnvRunner(EnvRunner):
    """Keeps the learned world and the policies on one device: its GPU, if it was given a share of one."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.job: RunnerJob = config.env_config["job"]
        samples = bool(self.worker_index) or not self.num_workers  # the local runner idles beside remote ones
        self.device = torch.device("cuda" if samples and config.num_gpus_per_env_runner else "cpu")
        world = LearnedWorld.from_checkpoint(self.job.world, self.device)
        self.starts, self.resets = world.starts, torch.nonzero(world.starts.step_B == 0)[:, 0]
        self.imagination = Imagination(world.model)
        self.module = config.rl_module_spec.build()
        self.module.foreach_module(lambda name, module: module.to(self.device))
        self.generator = torch.Generator(self.device).manual_seed(self._seed or 0)

    @torch.no_grad()
    def sample(self, **kwargs: Any) -> Sample:
        networks = [self.module[module_id(index)].network for index in range(len(self.imagination.views))]
        rollout = self.imagination.play(networks, self.starts[self._start_rows()], self.job.horizon, self.generator)
        status_TBN, rewards_TBP = rollout.status_TBN, rollout.rewards_TBP
        columns, returns = {}, {}
        for index, (network, decisions) in enumerate(zip(networks, rollout.decisions, strict=True)):
            slots = list(network.role.slots)
            returns[module_id(index)] = float(rewards_TBP[..., slots].sum(0).mean())
            columns[module_id(index)] = self._columns(
                network, decisions, rewards_TBP[..., slots], status_TBN[..., slots]
            )
        joint_steps = int((status_TBN[:-1, :, : rewards_TBP.shape[-1]] == ALIVE).any(-1).sum())
        return Sample(columns, joint_steps, returns, self.device.type)

    def _start_rows(self) -> Tensor:
        def draw(limit: int, count: int) -> Tensor:
            return torch.randint(limit, (count,), generator=self.generator, device=self.device)

        fresh = round(self.job.worlds * self.job.reset_share)
        return torch.cat([self.resets[draw(len(self.resets), fresh)], draw(len(self.starts), self.job.worlds - fresh)])

    def _columns(
        self, network: PolicyNetwork, decisions: Decisions, rewards_TBG: Tensor, status_TBG: Tensor
    ) -> dict[str, np.ndarray]:
        """The steps on which an agent of this kind acted, shuffled."""
        values_TBG = network.value(network.features(decisions.inputs_TBGO))
        scaled_TBG = rewards_TBG / self.job.return_scale
        advantages_TBG = advantages.estimate(scaled_TBG, values_TBG, status_TBG, self.config.gamma, self.config.lambda_)
        rows = torch.nonzero((status_TBG[:-1] == ALIVE).flatten())[:, 0]
        rows = rows[torch.randperm(len(rows), generator=self.generator, device=self.device)]

        def taken(tensor: Tensor) -> Tensor:
            return tensor.flatten(0, 2).index_select(0, rows)

        distribution, drawn, advantage = (
            taken(decisions.distribution_TBGD),
            taken(decisions.drawn_TBGA),
            taken(advantages_TBG),
        )
        spread = advantage.std() + 1e-6 if len(rows) > 1 else 1.0
        batch = {
            Columns.OBS: taken(decisions.inputs_TBGO),
            Columns.ACTIONS: drawn[:, 0] if len(network.choices) == 1 else drawn,
            Columns.ACTION_DIST_INPUTS: distribution,
            Columns.ACTION_LOGP: network.log_probability(distribution, drawn),
            Columns.ADVANTAGES: (advantage - advantage.mean()) / spread,
            Columns.VALUE_TARGETS: advantage + taken(values_TBG),
        }
        return {name: tensor.cpu().numpy() for name, tensor in batch.items()}

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {COMPONENT_RL_MODULE: self.module.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Takes weights by value. RLlib's own broadcast at start-up, by reference, repeats those of the spec."""
        if isinstance(state.get(COMPONENT_RL_MODULE), dict):
            self.module.set_state(state[COMPONENT_RL_MODULE])

    def get_spaces(self) -> dict[str, Any]:
        return {name: (each.observation_space, each.action_space) for name, each in self.module.items()}

    def assert_healthy(self) -> None:
        assert len(self.resets), "a learned world always has a reset state"
