"""Self-play sessions, and RLlib's PPO as the tensor runner feeds it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor

from agents.learners import value_gradients
from agents.learners.algorithm import ImaginedAlgorithm, ResumableLearner, build, place
from agents.learners.lesson import Lesson
from agents.learners.module import module_id, module_specs
from agents.learners.runner import ANCHOR, Sample, TensorEnvRunner
from agents.learners.shared_state import SharedState
from agents.settings import VALUE_GRADIENTS
from agents.team import Team
from world_model.errors import NotFinite
from world_model.simulation.checkpoint import LearnedWorld
from world_model.training.optimizer import Soap
from world_model.training.resuming import freeze, thaw

KL_FROM_ANCHOR = "anchor_kl"  # among the figures, in nats for each action
_FIGURES = ("policy_loss", "vf_loss", "entropy", "mean_kl_loss", KL_FROM_ANCHOR)


@dataclass(frozen=True)
class SelfPlayResult:
    team: Team
    imagined_steps: int
    curves: dict[str, dict[str, list[float]]]  # by kind, then by figure, one value an iteration
    device: str
    devices: dict[str, str] = field(default_factory=dict)  # of the world, the runners' policies and the learners'


class SoapLearner(ResumableLearner, PPOTorchLearner):
    """RLlib's PPO learner, with the optimizer that trains the simulation model."""

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = self.get_parameters(self.module[module_id])
        optimizer = Soap(parameters, lr=0.0)
        self.register_optimizer(
            module_id=module_id, optimizer=optimizer, params=parameters, lr_or_lr_schedule=config.lr
        )

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: dict[str, Any], fwd_out: dict[str, Any]
    ) -> Tensor:
        """Adds PROWL's penalty to PPO's loss, if the lesson has an anchor."""
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        if not (anchor := config.env_config["lesson"].anchor):
            return loss
        kind = self.module[module_id].unwrapped().get_train_action_dist_cls()
        divergence = kind.from_logits(fwd_out[Columns.ACTION_DIST_INPUTS]).kl(kind.from_logits(batch[ANCHOR])).mean()
        self.metrics.log_value((module_id, KL_FROM_ANCHOR), divergence.detach(), window=1)
        return loss + anchor[1] * divergence

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        """RLlib's own does the same, but waits for the device to check each gradient."""
        for key, gradient in gradients_dict.items():
            self._params[key].grad = None if gradient is None else gradient.nan_to_num_()
        for name in self.module.keys():  # noqa: SIM118
            self.get_optimizer(name).step()


class ImaginedPPO(ImaginedAlgorithm, PPO):
    """Stock PPO builds its batch from episode objects. This hands the learners a finished one."""

    samples: list[Sample]
    learned: dict[str, Any]

    def training_step(self) -> None:
        samples = self.on_runners(lambda runner: runner.sample())
        self.imagined_steps += sum(sample.joint_steps for sample in samples)
        config, self.samples = self.config, samples
        assert config is not None and self.learner_group is not None
        joint_steps = sum(sample.joint_steps for sample in samples)
        batches = {
            name: SampleBatch(
                {key: np.concatenate([sample.columns[name][key] for sample in self.samples]) for key in columns}
                if len(samples) > 1
                else dict(columns)
            )
            for name, columns in self.samples[0].columns.items()
        }
        self.learned = self.learner_group.update(
            batch=MultiAgentBatch({name: batch for name, batch in batches.items() if len(batch)}, joint_steps),
            timesteps={NUM_ENV_STEPS_SAMPLED_LIFETIME: self.imagined_steps},
            num_epochs=config.num_epochs,
            minibatch_size=config.minibatch_size,
        )[0]
        self.share_weights()

    def figures(self, role_index: int) -> dict[str, float]:
        name = module_id(role_index)
        figures = {"return": float(np.mean([sample.returns[name] for sample in self.samples]))}
        for key in (key for key in _FIGURES if key in self.learned.get(name, ())):
            figures[key] = float(self.learned[name][key].peek())
            if not math.isfinite(figures[key]):
                raise NotFinite(f"PPO's {key} became {figures[key]}. Try a lower agents.learning_rate.")
        return figures

    def place_of(self, role_index: int) -> tuple[str, str]:
        return module_id(role_index), "network."

    def devices(self) -> dict[str, str]:
        return super().devices() | {
            "world": self.on_runners(lambda runner: runner.imagination.server.model.change_scale.device.type)[0],
            "policies": self.on_runners(lambda runner: next(runner.networks[0].parameters()).device.type)[0],
        }


def configure(team: Team, lesson: Lesson) -> Any:
    """PPO that continues from the team's weights."""
    settings, rate = lesson.settings, lesson.learning_rate
    specs = module_specs(team, SharedState(LearnedWorld.from_checkpoint(lesson.world).model).width)
    entropy = settings.entropy_bonus(any(role.listings for role in team.spec.roles))
    config = place(PPOConfig(ImaginedPPO), lesson, specs, TensorEnvRunner, SoapLearner)
    config.environment(env_config={"return_scale": team.settings.return_scale, "teams": list(team.spec.teams)})
    return config.training(
        gamma=lesson.discount,
        lambda_=settings.gae_lambda,
        lr=[[0, rate], [lesson.steps, rate / 5]],
        entropy_coeff=entropy * (1 - 0.75 * lesson.progress),
        num_epochs=settings.epochs,
        minibatch_size=settings.minibatch_size,
        train_batch_size_per_learner=max(
            settings.minibatch_size, settings.worlds(len(team.spec.participants)) * settings.horizon
        ),
        clip_param=0.2,
        vf_clip_param=1e9,  # the default silences every large error
        kl_coeff=0.0,  # KL is measured for the curves, and clipping alone bounds the step
        grad_clip=1.0,
    )


class Session:
    """Self-play by either learner, an iteration at a time."""

    def __init__(self, ppo: ImaginedAlgorithm, team: Team) -> None:
        self._algorithm, self._team = ppo, team
        self._curves: dict[str, dict[str, list[float]]] = {role.name: {} for role in team.spec.roles}

    def steps(self) -> int:
        """Imagined joint steps so far."""
        return self._algorithm.imagined_steps

    def iterate(self) -> int:
        self._algorithm.train()
        for index, curve in enumerate(self._curves.values()):
            for name, value in self._algorithm.figures(index).items():
                curve.setdefault(name, []).append(value)
        return self.steps()

    def save(self) -> bytes:
        learner = thaw(self.progress())
        runners = self._algorithm.on_runners(lambda runner: runner.generator.get_state())
        return freeze({"steps": self.steps(), "curves": self._curves, "learner": learner, "runners": runners})

    def restore(self, data: bytes) -> None:
        """From a session with the same settings."""
        saved = thaw(data)
        self._curves, self._algorithm.imagined_steps = saved["curves"], saved["steps"]
        progress, draws = freeze(saved["learner"]), saved["runners"]
        self._algorithm.on_learners(lambda learner: learner.restore_progress(progress))
        self._algorithm.on_runners(lambda runner: runner.restore_draws(draws))
        self._algorithm.share_weights()

    def progress(self) -> bytes:
        """The learner's state, which a later session carries on from as the team's `training_state`."""
        return self._algorithm.on_learners(lambda learner: learner.progress())[0]

    def result(self) -> SelfPlayResult:
        """Returns the trained team, which carries the learner's state on to its next session."""
        team, devices = self._algorithm.trained(self._team), self._algorithm.devices()
        team.training_state, team.adversary = self.progress(), None
        return SelfPlayResult(team, self.steps(), self._curves, devices["world"], devices)


@contextmanager
def session(team: Team, lesson: Lesson) -> Iterator[Session]:
    """Opens self-play with the learner that the team was made for."""
    configured = value_gradients.configure if team.settings.learner == VALUE_GRADIENTS else configure
    with build(configured(team, lesson)) as built:
        if carried := team.training_state:
            built.on_learners(lambda learner: learner.carry_over(carried))
            built.share_weights()
        yield Session(built, team)
