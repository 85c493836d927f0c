"""Self-play sessions, and RLlib's PPO as the tensor runner feeds it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor

from agents.learners import value_gradients
from agents.learners.algorithm import ImaginedAlgorithm, ResumableLearner, build, place
from agents.learners.caution import UncertaintyPenalty
from agents.learners.module import module_id, module_specs
from agents.learners.runner import RunnerJob, Sample, TensorEnvRunner
from agents.recollection import Memories
from agents.settings import VALUE_GRADIENTS, AgentsConfig, Exploration
from agents.team import Team
from world_model.errors import NotFinite
from world_model.simulation.checkpoint import Checkpoint
from world_model.training.optimizer import Soap
from world_model.training.resuming import freeze, thaw

League = Sequence[tuple[Checkpoint, float]]  # frozen members, each with its chance of being played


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

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        """RLlib's own does the same, but waits for the device to check each gradient."""
        for key, gradient in gradients_dict.items():
            self._params[key].grad = None if gradient is None else gradient.nan_to_num_()
        for name in self.module.keys():  # noqa: SIM118
            self.get_optimizer(name).step()

    def restore_progress(self, progress: bytes, imagined_steps: int) -> None:
        super().restore_progress(progress, imagined_steps)
        for name in self.module.keys():  # noqa: SIM118
            self.entropy_coeff_schedulers_per_module[name].update(timestep=imagined_steps)


class ImaginedPPO(ImaginedAlgorithm, PPO):
    """Stock PPO builds its batch from episode objects. This hands the learners a finished one."""

    samples: list[Sample]
    learned: dict[str, Any]

    def training_step(self) -> None:
        samples = self.on_runners(lambda runner: runner.sample())
        self.imagined_steps += sum(sample.joint_steps for sample in samples)
        self.learn(samples)

    def learn(self, samples: list[Sample]) -> None:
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
        for key in ("policy_loss", "vf_loss", "entropy", "mean_kl_loss") if name in self.learned else ():
            figures[key] = float(self.learned[name][key].peek())
            if not math.isfinite(figures[key]):
                raise NotFinite(f"PPO's {key} became {figures[key]}. Try a lower agents.learning_rate.")
        return figures

    def place_of(self, role_index: int) -> tuple[str, str]:
        return module_id(role_index), "network."


def configure(
    team: Team,
    world: Checkpoint,
    settings: AgentsConfig,
    steps: int,
    seed: int,
    league: League = (),
    gated: bool = True,
    caution: UncertaintyPenalty | None = None,
    exploration: Exploration = Exploration(),
    memories: Memories | None = None,
) -> Any:
    """PPO that continues from the team's weights, with its rates scheduled over `steps` imagined joint steps."""
    worlds = settings.worlds(len(team.spec.participants))
    job = RunnerJob(
        world=world,
        worlds=math.ceil(worlds / max(1, settings.runners)),
        horizon=settings.horizon,
        reset_share=settings.reset_share,
        return_scale=team.settings.return_scale,
        league=league,
        league_share=settings.league_share,
        curriculum=settings.curriculum,
        gated=gated,
        caution=caution,
        exploration=exploration,
        cuda_graphs=settings.cuda_graphs,
        memories=memories,
    )
    specs, entropy = module_specs(team), settings.entropy_bonus(any(role.listings for role in team.spec.roles))
    return place(PPOConfig(ImaginedPPO), job, specs, TensorEnvRunner, SoapLearner, settings, seed).training(
        gamma=settings.discount(team.spec.max_steps),
        lambda_=settings.gae_lambda,
        lr=[[0, settings.learning_rate], [steps, settings.learning_rate / 10]],
        entropy_coeff=[[0, entropy], [steps, entropy / 4]],
        num_epochs=settings.epochs,
        minibatch_size=settings.minibatch_size,
        train_batch_size_per_learner=max(settings.minibatch_size, worlds * settings.horizon),
        clip_param=0.2,
        vf_clip_param=1e9,  # the default silences every large error
        kl_coeff=0.0,  # KL is measured for the curves, and clipping alone bounds the step
        grad_clip=1.0,
    )


def algorithm(
    team: Team, world: Checkpoint, settings: AgentsConfig, steps: int, seed: int, league: League = ()
) -> AbstractContextManager[ImaginedPPO]:
    return build(configure(team, world, settings, steps, seed, league))


def self_play(
    team: Team,
    world: Checkpoint,
    settings: AgentsConfig,
    steps: int,
    seed: int,
    report: Callable[[int], None],
    league: League = (),
    gated: bool = True,
) -> SelfPlayResult:
    """Trains a copy of the team for at least `steps` imagined joint steps."""
    with session(team, world, settings, steps, seed, league, gated) as opened:
        while opened.steps() < steps:
            report(opened.iterate())
        return opened.result()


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
        runners = self._algorithm.on_runners(lambda runner: runner.draws())
        return freeze({"steps": self.steps(), "curves": self._curves, "learner": learner, "runners": runners})

    def restore(self, data: bytes) -> None:
        """From a session with the same settings."""
        saved = thaw(data)
        self._curves, self._algorithm.imagined_steps = saved["curves"], saved["steps"]
        progress, steps, draws = freeze(saved["learner"]), saved["steps"], saved["runners"]
        self._algorithm.on_learners(lambda learner: learner.restore_progress(progress, steps))
        self._algorithm.on_runners(lambda runner: runner.restore_draws(draws))
        self._algorithm.share_weights()

    def progress(self) -> bytes:
        """The learner's state, which a later session carries on from as the team's `training_state`."""
        return self._algorithm.on_learners(lambda learner: learner.progress())[0]

    def result(self) -> SelfPlayResult:
        ran = self._algorithm
        devices = {
            "world": ran.on_runners(lambda runner: runner.imagination.server.model.change_scale.device.type)[0],
            "policies": ran.on_runners(lambda runner: next(runner.networks[0].parameters()).device.type)[0],
            "learner": ran.on_learners(lambda learner: learner.device.type)[0],
        }
        return SelfPlayResult(ran.trained(self._team), self.steps(), self._curves, devices["world"], devices)


@contextmanager
def session(
    team: Team,
    world: Checkpoint,
    settings: AgentsConfig,
    steps: int,
    seed: int,
    league: League = (),
    gated: bool = True,
    caution: UncertaintyPenalty | None = None,
    exploration: Exploration = Exploration(),
    memories: Memories | None = None,
) -> Iterator[Session]:
    """Opens self-play with the learner that the team was made for."""
    if team.settings.learner == VALUE_GRADIENTS:
        config = value_gradients.configure(team, world, settings, steps, seed, gated, exploration, memories)
    else:
        config = configure(team, world, settings, steps, seed, league, gated, caution, exploration, memories)
    with build(config) as built:
        if carried := team.training_state:
            built.on_learners(lambda learner: learner.carry_over(carried))
        yield Session(built, team)


def trained_team(ppo: ImaginedPPO, team: Team) -> Team:
    """A copy of the team, with the learners' weights."""
    return ppo.trained(team)
