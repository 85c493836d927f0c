"""An RLlib EnvRunner that samples tensors: no episode objects, and no loop over worlds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import EnvRunner
from torch import Tensor

from agents.imagination import Decisions, Imagination, Opponents, Rollout
from agents.learners import advantages
from agents.learners.caution import UncertaintyPenalty
from agents.learners.curriculum import Curriculum
from agents.learners.module import module_id
from agents.learners.novelty import NoveltyBonus
from agents.policies.network import PolicyNetwork
from agents.recollection import Memories
from agents.settings import Exploration
from agents.team import Team
from world_model.data.state import ALIVE
from world_model.simulation.checkpoint import Checkpoint, LearnedWorld


@dataclass(frozen=True)
class RunnerJob:
    world: Checkpoint
    worlds: int  # on each runner
    horizon: int
    reset_share: float  # of starts; the rest are from the middle of real episodes
    return_scale: float
    league: Sequence[tuple[Checkpoint, float]]  # frozen members, each with its chance of being played
    league_share: float  # of worlds
    curriculum: float = 0.0  # the share of starts drawn by potential
    gated: bool = False  # whether to heed the world's fidelity gate
    caution: UncertaintyPenalty | None = None
    exploration: Exploration = Exploration()
    cuda_graphs: bool = False
    memories: Memories | None = None  # at each of the world's starts. Without them, the starts' own past is recalled.


@dataclass(frozen=True)
class Sample:
    columns: dict[str, dict[str, Any]]  # by module, then by RLlib's column name: arrays, or tensors on the device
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
        # A learner in the same process takes the batches where they are. Any other gets them through Ray.
        self.keeps_tensors = self.device.type != "cpu" and not (config.num_env_runners or config.num_learners)
        world = LearnedWorld.from_checkpoint(self.job.world, self.device)
        self.starts, reset_B = world.starts, world.starts.step_B == 0
        gate = world.gate if self.job.gated else None
        self.unsure = float(gate.unsure) if gate else None
        open_B = gate.open_B.to(self.device) if gate else torch.ones_like(reset_B)
        self.curriculum = Curriculum(reset_B, open_B, self.job.reset_share, self.job.curriculum)
        self.imagination = Imagination(world.model, cuda_graphs=self.job.cuda_graphs)
        self.bonus = NoveltyBonus(world, self.job.exploration.novelty) if self.job.exploration.novelty else None
        self.module = config.rl_module_spec.build()
        self.module.foreach_module(lambda name, module: module.to(self.device))
        self.league = [
            [network.to(self.device) for network in Team.from_checkpoint(member).networks]
            for member, _ in self.job.league
        ]
        self.memories = self.job.memories.to(self.device) if self.job.memories else None
        self.generator = torch.Generator(self.device).manual_seed(self._seed or 0)

    @property
    def networks(self) -> list[PolicyNetwork]:
        return [self.module[module_id(index)].network for index in range(len(self.imagination.views))]

    @torch.no_grad()
    def sample(self, **kwargs: Any) -> Sample:
        rows_B, opponents = self.curriculum.draw(self.job.worlds, self.generator), self._opponents()
        rollout = self.imagination.play(
            self.networks,
            self.starts[rows_B],
            self.job.horizon,
            self.generator,
            uncertainty=self.unsure is not None or self.job.caution is not None,
            opponents=opponents,
            memories=self.memories[rows_B] if self.memories else None,
        )
        status_TBN = rollout.status_TBN if self.unsure is None else rollout.status_while_sure(self.unsure)
        rewards_TBP = self.job.caution.rewards_TBP(rollout) if self.job.caution else rollout.rewards_TBP
        if self.bonus:
            values_TBNF = torch.stack([step.state.values_BNF for step in rollout.steps])
            rewards_TBP = rewards_TBP + self.bonus(values_TBNF)[..., None]
        learns_BP = ~opponents.seats_BP if opponents else torch.ones_like(rewards_TBP[0], dtype=torch.bool)
        sample, potential_B = self.batched(rollout, rewards_TBP, status_TBN, learns_BP)
        self.curriculum.record(rows_B, potential_B)
        return sample

    def batched(
        self, rollout: Rollout, rewards_TBP: Tensor, status_TBN: Tensor, learns_BP: Tensor
    ) -> tuple[Sample, Tensor]:
        """RLlib's columns for the seats that learn, and each world's mean positive advantage."""
        columns, returns = {}, {}
        gains_B, seats_B = torch.zeros(2, len(learns_BP), device=self.device)
        for index, (network, decisions) in enumerate(zip(self.networks, rollout.decisions, strict=True)):
            slots = list(network.role.slots)
            # RLlib takes as many gradient steps as the largest kind needs, so no kind brings more than an even share.
            chosen_BG = self._some(learns_BP[:, slots], math.ceil(int(learns_BP.sum()) / len(rollout.decisions)))
            returns[module_id(index)] = float(rewards_TBP[..., slots].sum(0)[chosen_BG].mean())
            kept = Decisions(*(tensor[:, chosen_BG] for tensor in vars(decisions).values()))
            columns[module_id(index)], gains = self._columns(
                network, kept, rewards_TBP[..., slots][:, chosen_BG], status_TBN[..., slots][:, chosen_BG]
            )
            gains_B.index_add_(0, torch.nonzero(chosen_BG)[:, 0], gains)
            seats_B += chosen_BG.sum(1)
        joint_steps = int((rollout.status_TBN[:-1, :, : rewards_TBP.shape[-1]] == ALIVE).any(-1).sum())
        return Sample(columns, joint_steps, returns, rewards_TBP.device.type), gains_B / seats_B.clamp(min=1)

    def _opponents(self) -> Opponents | None:
        """One member for each sample. In its share of the worlds, the learners hold one team and it holds the rest."""
        if not self.league:
            return None
        chances = torch.tensor([chance for _, chance in self.job.league], device=self.device)
        member, spec = int(torch.multinomial(chances, 1, generator=self.generator)), self.imagination.spec
        seats_BP = torch.zeros(self.job.worlds, len(spec.participants), dtype=torch.bool, device=self.device)
        shuffled = torch.randperm(self.job.worlds, generator=self.generator, device=self.device)
        worlds = shuffled[: min(int(self.job.worlds * self.job.league_share), self.job.worlds - 1)]
        for rows, slots in zip(worlds.tensor_split(len(spec.teams)), spec.teams.values(), strict=True):
            seats_BP[rows] = torch.tensor([slot not in slots for slot in range(seats_BP.shape[1])], device=self.device)
        return Opponents(self.league[member], seats_BP)

    def _some(self, seats_BG: Tensor, most: int) -> Tensor:
        if seats_BG.sum() <= most:
            return seats_BG
        lots_BG = torch.rand(seats_BG.shape, generator=self.generator, device=self.device) + ~seats_BG
        return lots_BG <= lots_BG.flatten().kthvalue(most).values

    def _columns(
        self, network: PolicyNetwork, decisions: Decisions, rewards_TB: Tensor, status_TB: Tensor
    ) -> tuple[dict[str, Any], Tensor]:
        """The steps on which the chosen agents acted, shuffled, and each one's gain. Here B counts those agents."""
        values_TB = network.value(network.features(decisions.inputs_TBGO))
        scaled_TB = rewards_TB / self.job.return_scale
        advantages_TB = advantages.estimate(scaled_TB, values_TB, status_TB, self.config.gamma, self.config.lambda_)
        acted_TB = status_TB[:-1] == ALIVE
        rows = torch.nonzero(acted_TB.flatten())[:, 0]
        rows = rows[torch.randperm(len(rows), generator=self.generator, device=self.device)]

        def taken(tensor: Tensor) -> Tensor:
            return tensor.flatten(0, 1).index_select(0, rows)

        distribution, drawn, advantage = (
            taken(decisions.distribution_TBGD),
            taken(decisions.drawn_TBGA),
            taken(advantages_TB),
        )
        spread = advantage.std() + 1e-6 if len(rows) > 1 else 1.0
        batch = {
            Columns.OBS: taken(decisions.inputs_TBGO),
            Columns.ACTIONS: drawn[:, 0] if len(network.choices) == drawn.shape[1] == 1 else drawn,
            Columns.ACTION_DIST_INPUTS: distribution,
            Columns.ACTION_LOGP: network.log_probability(distribution, drawn),
            Columns.ADVANTAGES: (advantage - advantage.mean()) / spread,
            Columns.VALUE_TARGETS: advantage + taken(values_TB),
        }
        gains_B = (advantages_TB.relu() * acted_TB).sum(0) / acted_TB.sum(0).clamp(min=1) / spread
        return {name: self.for_learner(tensor) for name, tensor in batch.items()}, gains_B

    def for_learner(self, column: Tensor) -> Tensor | np.ndarray:
        return column if self.keeps_tensors else column.cpu().numpy()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {COMPONENT_RL_MODULE: self.module.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Takes weights by value. RLlib's own broadcast at start-up, by reference, repeats those of the spec."""
        if isinstance(state.get(COMPONENT_RL_MODULE), dict):
            self.module.set_state(state[COMPONENT_RL_MODULE])

    def draws(self) -> list[Tensor]:
        """What decides its next sample, beside the weights."""
        return [self.generator.get_state(), self.curriculum.potential_B.cpu()]

    def restore_draws(self, by_worker: Sequence[list[Tensor]]) -> None:
        generator, potential_B = by_worker[max(0, (self.worker_index or 0) - 1)]
        self.generator.set_state(generator)
        self.curriculum.potential_B = potential_B.to(self.device)

    def get_spaces(self) -> dict[str, Any]:
        return {name: (module.observation_space, module.action_space) for name, module in self.module.items()}

    def assert_healthy(self) -> None:
        assert len(self.starts), "a learned world always has a start state"
