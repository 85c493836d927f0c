"""RLlib EnvRunners that sample tensors: no episode objects, and no loop over worlds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import EnvRunner
from torch import Tensor

from agents.doubt import DoubtPay
from agents.imagination import Decisions, Imagination, Opponents, Rollout
from agents.learners import advantages
from agents.learners.lesson import Lesson
from agents.learners.module import SHARED, module_id
from agents.learners.shared_state import SharedState
from agents.policies.network import PolicyNetwork
from agents.team import Team
from world_model.data.state import ALIVE, State
from world_model.simulation.checkpoint import Checkpoint, LearnedWorld, unpack

ANCHOR = "anchor_distribution"  # a column of the batches, where the lesson has an anchor


@dataclass(frozen=True)
class Sample:
    columns: dict[str, dict[str, Any]]  # by module, then by RLlib's column name: arrays, or tensors on the device
    joint_steps: int
    returns: dict[str, float]  # over the horizon, by module
    device: str


def team_share(partners: int) -> float:
    """Returns how much of a partner's pay is the team's mean reward, and not its own. A pair shares everything.

    In a larger team the others' rewards are mostly noise to each agent, and would drown what it did itself.
    """
    return min(1.0, 2 / partners) ** 2


class StartRunner(EnvRunner):
    """Draws the real states that imagined episodes start from, on its GPU if it was given a share of one."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.lesson: Lesson = config.env_config["lesson"]
        samples = bool(self.worker_index) or not self.num_workers  # the local runner idles beside remote ones
        self.device = torch.device("cuda" if samples and config.num_gpus_per_env_runner else "cpu")
        self.starts = State(**unpack(self.lesson.world.files["starts"])).to(self.device)
        self.generator = torch.Generator(self.device).manual_seed(self._seed or 0)
        self.module = config.rl_module_spec.build()

    def draw_starts(self, count: int) -> Tensor:
        """Returns rows of the world's bank: `agents.reset_share` of them resets, and the rest from anywhere."""
        resets = torch.nonzero(self.starts.step_B == 0)[:, 0]
        fresh = round(count * self.lesson.settings.reset_share) if len(resets) else 0
        rows_B = torch.randint(len(self.starts), (count,), generator=self.generator, device=self.device)
        if fresh:
            rows_B[:fresh] = resets[torch.randint(len(resets), (fresh,), generator=self.generator, device=self.device)]
        return rows_B

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {COMPONENT_RL_MODULE: self.module.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Takes weights by value. RLlib's own broadcast at start-up, by reference, repeats those of the spec."""
        if isinstance(state.get(COMPONENT_RL_MODULE), dict):
            self.module.set_state(state[COMPONENT_RL_MODULE])

    def restore_draws(self, by_worker: Sequence[Tensor]) -> None:
        self.generator.set_state(by_worker[max(0, (self.worker_index or 0) - 1)])

    def get_spaces(self) -> dict[str, Any]:
        return {name: (module.observation_space, module.action_space) for name, module in self.module.items()}

    def assert_healthy(self) -> None:
        assert len(self.starts), "a learned world always has a start state"


class TensorEnvRunner(StartRunner):
    """Plays PPO's episodes, with the learned world and the policies on its device."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        lesson, model = self.lesson, LearnedWorld.from_checkpoint(self.lesson.world, self.device).model
        # A learner in the same process takes the batches where they are. Any other gets them through Ray.
        self.keeps_tensors = self.device.type != "cpu" and not (config.num_env_runners or config.num_learners)
        self.worlds, self.return_scale = (
            lesson.worlds_on_a_runner(model.participants),
            config.env_config["return_scale"],
        )
        self.imagination, self.shared = Imagination(model, cuda_graphs=lesson.settings.cuda_graphs), SharedState(model)
        self.doubt = DoubtPay(model, lesson.doubt) if lesson.doubt else None
        self.module.foreach_module(lambda name, module: module.to(self.device))
        self.league = [self._frozen(member) for member, _ in lesson.league]
        self.anchors = self._frozen(lesson.anchor[0]) if lesson.anchor else None
        self.memories = lesson.memories.to(self.device) if lesson.memories else None
        self.team_share = team_share(model.participants) if len(config.env_config["teams"]) == 1 else 0.0

    @property
    def networks(self) -> list[PolicyNetwork]:
        return [self.module[module_id(index)].network for index in range(len(self.imagination.views))]

    @torch.no_grad()
    def sample(self, **kwargs: Any) -> Sample:
        rows_B, opponents = self.draw_starts(self.worlds), self._opponents()
        rollout = self.imagination.play(
            self.networks,
            self.starts[rows_B],
            self.lesson.settings.horizon,
            self.generator,
            uncertainty=self.doubt is not None and self.doubt.is_bonus,
            opponents=opponents,
            memories=self.memories[rows_B] if self.memories else None,
        )
        rewards_TBP = self.doubt.rewards_TBP(rollout) if self.doubt else rollout.rewards_TBP
        rewards_TBP = torch.lerp(rewards_TBP, rewards_TBP.mean(-1, keepdim=True), self.team_share)
        learns_BP = ~opponents.seats_BP if opponents else torch.ones_like(rewards_TBP[0], dtype=torch.bool)
        return self._batched(rollout, rewards_TBP, learns_BP)

    def _frozen(self, team: Checkpoint) -> list[PolicyNetwork]:
        return [network.to(self.device) for network in Team.from_checkpoint(team).networks]

    def _batched(self, rollout: Rollout, rewards_TBP: Tensor, learns_BP: Tensor) -> Sample:
        """Returns RLlib's columns for the seats that learn."""
        columns, returns, status_TBN = {}, {}, rollout.status_TBN
        shared_TBD = self.shared(rollout.values_TBNF, status_TBN)
        for index, (network, decisions) in enumerate(zip(self.networks, rollout.decisions, strict=True)):
            slots = list(network.role.slots)
            # RLlib takes as many gradient steps as the largest kind needs, so no kind brings more than an even share.
            chosen_BG = self._some(learns_BP[:, slots], math.ceil(int(learns_BP.sum()) / len(rollout.decisions)))
            returns[module_id(index)] = float(rewards_TBP[..., slots].sum(0)[chosen_BG].mean())
            columns[module_id(index)] = self._columns(
                index,
                Decisions(*(tensor[:, chosen_BG] for tensor in vars(decisions).values())),
                shared_TBD[:, torch.nonzero(chosen_BG)[:, 0]],
                rewards_TBP[..., slots][:, chosen_BG],
                status_TBN[..., slots][:, chosen_BG],
            )
        joint_steps = int((status_TBN[:-1, :, : rewards_TBP.shape[-1]] == ALIVE).any(-1).sum())
        return Sample(columns, joint_steps, returns, rewards_TBP.device.type)

    def _opponents(self) -> Opponents | None:
        """One member for each sample. In its share of the worlds, the learners hold one team and it holds the rest."""
        if not self.league:
            return None
        chances = torch.tensor([chance for _, chance in self.lesson.league], device=self.device)
        member, spec = int(torch.multinomial(chances, 1, generator=self.generator)), self.imagination.spec
        seats_BP = torch.zeros(self.worlds, len(spec.participants), dtype=torch.bool, device=self.device)
        shuffled = torch.randperm(self.worlds, generator=self.generator, device=self.device)
        worlds = shuffled[: min(int(self.worlds * self.lesson.settings.league_share), self.worlds - 1)]
        for rows, slots in zip(worlds.tensor_split(len(spec.teams)), spec.teams.values(), strict=True):
            seats_BP[rows] = torch.tensor([slot not in slots for slot in range(seats_BP.shape[1])], device=self.device)
        return Opponents(self.league[member], seats_BP)

    def _some(self, seats_BG: Tensor, most: int) -> Tensor:
        if seats_BG.sum() <= most:
            return seats_BG
        lots_BG = torch.rand(seats_BG.shape, generator=self.generator, device=self.device) + ~seats_BG
        return lots_BG <= lots_BG.flatten().kthvalue(most).values

    def _columns(
        self, index: int, decisions: Decisions, shared_TBD: Tensor, rewards_TB: Tensor, status_TB: Tensor
    ) -> dict[str, Any]:
        """Returns the steps on which the chosen agents of one kind acted, shuffled. Here B counts those agents."""
        network = self.networks[index]
        values_TB = self.module[module_id(index)].value(network.features(decisions.inputs_TBGO), shared_TBD)
        scaled_TB = rewards_TB / self.return_scale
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
            SHARED: taken(shared_TBD),
            Columns.ACTIONS: drawn[:, 0] if len(network.choices) == drawn.shape[1] == 1 else drawn,
            Columns.ACTION_DIST_INPUTS: distribution,
            Columns.ACTION_LOGP: network.log_probability(distribution, drawn),
            Columns.ADVANTAGES: (advantage - advantage.mean()) / spread,
            Columns.VALUE_TARGETS: advantage + taken(values_TB),
        }
        if self.anchors:
            batch[ANCHOR] = self.anchors[index].distribution(batch[Columns.OBS])
        return {name: tensor if self.keeps_tensors else tensor.cpu().numpy() for name, tensor in batch.items()}
