"""Value gradients: an RLlib algorithm that improves policies by differentiating through the learned world.

Each update unrolls real starts for a few steps, and climbs the gradient of their lambda returns through the frozen
model and the critic (Heess et al., 2015). The runners choose the starts. The unroll itself is the module's forward
pass, so it happens on the learners and their GPUs.
"""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from torch import Tensor, nn

from agents.doubt import DoubtPay
from agents.learners.algorithm import ImaginedAlgorithm, ResumableLearner, place
from agents.learners.critic import SharedCritic
from agents.learners.lesson import Lesson
from agents.learners.runner import StartRunner
from agents.learners.unroll import ChoiceUnroller, Objective, Unroller
from agents.recollection import Memories
from agents.team import Team
from world_model.data.state import State
from world_model.devices import generator_on
from world_model.errors import NotFinite
from world_model.networks.dense import DenseModel
from world_model.networks.rewards import ORDINARY, compressed
from world_model.simulation.checkpoint import Checkpoint, LearnedWorld
from world_model.training.optimizer import Soap

TEAM, START = "team", "start"  # the one module, and the one column of its batches
_FIGURES = ("return", "policy_loss", "vf_loss", "entropy")
_UPDATES = 20  # in an iteration
_TARGET_RATE = 0.1
_TEMPERATURE_RATE, _FIRST_TEMPERATURE, _LEAST_TEMPERATURE = 0.05, 0.3, 1e-4  # in deviations of a reward
_SCALED_BY = 1024  # starts whose values set the critic's scale


class TeamModule(TorchRLModule):
    """Every policy of a team, their critic and the weight of their entropy."""

    def setup(self) -> None:
        config: Any = self.model_config
        team = Team.from_checkpoint(Checkpoint(config["manifest"], config["files"]))
        self.policies = nn.ModuleList(team.networks)
        for network in team.networks:
            network.critic.requires_grad_(False)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config["seed"])
            memories = [network.memory for network in team.networks if network.memory]
            remembered = [column for one in memories for column in one.step_columns * one.steps * len(one.role.slots)]
            self.critic = SharedCritic(team.spec, team.settings.width, remembered)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(_FIRST_TEMPERATURE)))

    def enter(self, lesson: Lesson) -> None:
        """Loads the world that a learner's copy of this module plays in."""
        device = self.log_temperature.device
        world, settings = LearnedWorld.from_checkpoint(lesson.world, device), lesson.settings
        model = world.model
        assert isinstance(model, DenseModel)
        bonus = DoubtPay(model, lesson.doubt).by_entity if lesson.doubt else None
        objective = Objective(lesson.discount, settings.gae_lambda, bonus, self.critic.bootstrap)
        unroller = ChoiceUnroller if model.spec.roles[0].actions.choices else Unroller
        self.unroll, self.horizon = unroller(model, settings.noise, objective), settings.horizon
        nats = settings.first_entropy + lesson.progress * (settings.last_entropy - settings.first_entropy)
        self.reward_scale = model.rewards.deviation if lesson.doubt else model.reward_scale
        self.entropy_target = self.unroll.entropy_target(nats)
        self.critic.unit = model.rewards.unit_of_returns(lesson.discount)
        self.starts: State = world.starts
        self.generator = generator_on(device)
        self.memories = (lesson.memories or Memories.recalled(self.networks, self.unroll.views, self.starts)).to(device)
        self.valued_BNF = self.memories.beside(self.starts.values_BNF)  # the starts, as the critic sees them
        self.critic.follow_states(self.valued_BNF)

    @property
    def networks(self) -> list[Any]:
        return list(self.policies)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        critic = self.critic
        starts, memories = self.starts[batch[START]], self.memories[batch[START]]
        played = self.unroll(self.networks, starts, self.horizon, self.generator, memories)
        lasts_TB, return_TB = 1 - played.ending_TB, compressed(played.return_TB, critic.unit)
        reached_TB = torch.cat([torch.ones_like(lasts_TB[:1]), lasts_TB[:-1].detach().cumprod(0)])

        temperature = self.log_temperature.detach().exp() * self.reward_scale
        policy_loss = -(reached_TB * (return_TB + temperature * played.entropy_TBA.sum(-1))).mean() / critic.scale
        miss_TB = critic.standardised(played.values_TBNF.detach()) - (return_TB.detach() - critic.mean) / critic.scale
        entropy = (reached_TB * played.entropy_TBA.detach().mean(-1)).sum() / reached_TB.sum()
        excess = entropy - self.entropy_target
        return {
            "return": (reached_TB * played.reward_TB.detach()).sum(0).mean(),
            "policy_loss": policy_loss,
            "vf_loss": (reached_TB * miss_TB.square()).mean(),
            "entropy": entropy,
            "temperature_loss": self.log_temperature * (2 * excess).clamp(-1, 1),
        }


class TeamLearner(ResumableLearner):
    """Steps the policies and the critic by SOAP, each with its own clipping, and the temperature by descent."""

    def build(self) -> None:
        super().build()
        self.team.enter(self.config.env_config["lesson"])

    @property
    def team(self) -> TeamModule:
        return self.module[TEAM].unwrapped()

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parts = (self.team.policies, self.team.critic)
        groups = [{"params": [weight for weight in part.parameters() if weight.requires_grad]} for part in parts]
        optimizer = Soap(groups, lr=0.0)
        weights = [weight for group in groups for weight in group["params"]]
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=weights, lr_or_lr_schedule=config.lr)

    def before_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        starts_BNF, model = self.team.valued_BNF, self.team.unroll.model
        # A young critic's values hardly differ, yet its targets move by an unroll's rewards, and it must keep up.
        least = self.team.horizon * (model.rewards.mean_3K[ORDINARY].abs().max() + self.team.reward_scale)
        self.team.critic.follow_values(starts_BNF[:: max(1, len(starts_BNF) // _SCALED_BY)], least)

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: dict[str, Any], fwd_out: dict[str, Any]
    ) -> Tensor:
        self.last = {name: fwd_out[name].detach() for name in _FIGURES}
        return fwd_out["policy_loss"] + fwd_out["vf_loss"] + fwd_out["temperature_loss"]

    def postprocess_gradients(self, gradients_dict: dict[Any, Tensor]) -> dict[Any, Tensor]:
        for group in self.get_optimizer(TEAM).param_groups:
            nn.utils.clip_grad_norm_(group["params"], 1.0, foreach=True)
        return gradients_dict

    @torch.no_grad()
    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        """RLlib's own would wait for the device to check each gradient. The losses are checked once an iteration."""
        self.get_optimizer(TEAM).step()
        self.team.critic.update_target(_TARGET_RATE * self.config.env_config["lesson"].pace)
        log_temperature = self.team.log_temperature
        assert log_temperature.grad is not None
        log_temperature.sub_(log_temperature.grad, alpha=_TEMPERATURE_RATE).clamp_(min=math.log(_LEAST_TEMPERATURE))
        log_temperature.grad = None

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        self.metrics.log_dict(self.last, key=TEAM, window=1)

    def carry_over(self, progress: bytes) -> None:
        super().carry_over(progress)
        self.team.critic.follow_states(self.team.valued_BNF)

    def before_iteration(self, seed: int) -> None:
        """Seeding each iteration lets a resumed self-play draw as an unbroken one does."""
        rank = torch.distributed.get_rank() if self.config.num_learners > 1 else 0
        self.team.generator.manual_seed(seed + rank)


class RowRunner(StartRunner):
    """Draws the starts of an iteration, as rows of the world's bank. The team acts as one, and takes one seat."""

    def sample(self, **kwargs: Any) -> Any:
        return np.stack([self.draw_starts(self.lesson.worlds_on_a_runner(1)).cpu().numpy() for _ in range(_UPDATES)])


class ValueGradientsConfig(AlgorithmConfig):
    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or ValueGradients)

    def get_default_learner_class(self) -> type[TeamLearner]:
        return TeamLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(TeamModule)


class ValueGradients(ImaginedAlgorithm):
    learned: dict[str, Any]

    @classmethod
    def get_default_config(cls) -> ValueGradientsConfig:
        return ValueGradientsConfig()

    def training_step(self) -> None:
        config = self.config
        assert config is not None and self.learner_group is not None
        seed, lesson = config.seed + (self.imagined_steps << 20), config.env_config["lesson"]
        self.on_learners(lambda learner: learner.before_iteration(seed))
        rows_UB = np.concatenate(self.on_runners(lambda runner: runner.sample()), axis=1)
        left = lesson.steps - self.imagined_steps
        rows_UB = rows_UB[: max(1, math.ceil(left / (rows_UB.shape[1] * lesson.settings.horizon)))]
        self.imagined_steps += rows_UB.size * lesson.settings.horizon
        self.learned = self.learner_group.update(
            batch=MultiAgentBatch({TEAM: SampleBatch({START: rows_UB.flatten()})}, rows_UB.size),
            timesteps={"num_env_steps_sampled_lifetime": self.imagined_steps},
            minibatch_size=max(1, rows_UB.shape[1] // max(1, config.num_learners)),
        )[0][TEAM]

    def figures(self, role_index: int) -> dict[str, float]:
        figures = {name: float(self.learned[name].peek()) for name in _FIGURES}
        if not all(map(math.isfinite, figures.values())):
            raise NotFinite("The loss of the value gradients became NaN or infinite. Try a lower agents.learning_rate.")
        return figures

    def place_of(self, role_index: int) -> tuple[str, str]:
        return TEAM, f"policies.{role_index}."


def configure(team: Team, lesson: Lesson) -> Any:
    """Value gradients that continue from the team's weights."""
    checkpoint, rows = team.to_checkpoint().only_weights(), spaces.Box(0, np.inf, (), np.int64)
    files = {"manifest": checkpoint.manifest, "files": checkpoint.files, "seed": lesson.seed}
    specs = {TEAM: RLModuleSpec(TeamModule, observation_space=rows, action_space=rows, model_config=files)}
    config = place(ValueGradientsConfig(), lesson, specs, RowRunner, TeamLearner)
    return config.training(lr=lesson.learning_rate, train_batch_size_per_learner=_UPDATES * lesson.settings.seats)
