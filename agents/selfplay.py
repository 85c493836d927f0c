"""Self-play: RLlib's PPO, fed by the tensor runner."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from agents.caution import Caution
from agents.module import module_id, module_specs
from agents.runner import RunnerJob, Sample, TensorEnvRunner
from agents.settings import AgentsConfig
from agents.team import Team
from world_model.checkpoint import Checkpoint
from world_model.errors import NotFinite
from world_model.optimizer import Soap
from world_model.resuming import freeze, thaw

League = Sequence[tuple[Checkpoint, float]]  # frozen members, each with its chance of being played


@dataclass(frozen=True)
class SelfPlayResult:
    team: Team
    imagined_steps: int
    curves: dict[str, dict[str, list[float]]]  # by kind, then by figure, one value an iteration
    device: str
    devices: dict[str, str] = field(default_factory=dict)  # of the world, the runners' policies and the learners'


class SoapLearner(PPOTorchLearner):
    """RLlib's PPO learner, with the optimizer that trains the simulation model."""

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = self.get_parameters(self.module[module_id])
        optimizer = Soap(parameters, lr=0.0)
        self.register_optimizer(
            module_id=module_id, optimizer=optimizer, params=parameters, lr_or_lr_schedule=config.lr
        )

    def progress(self) -> bytes:
        """RLlib's own state of an optimizer loses the strides of its tensors."""
        return freeze(
            {
                name: {
                    "weights": module.state_dict(),
                    "optimizer": [self.get_optimizer(name).state.get(each, {}) for each in module.parameters()],
                    "rate": self.get_optimizer(name).param_groups[0]["lr"],
                }
                for name, module in self.module.items()
            }
        )

    def restore_progress(self, progress: bytes, imagined_steps: int) -> None:
        for name, saved in thaw(progress, self._device).items():
            module, optimizer = self.module[name], self.get_optimizer(name)
            module.load_state_dict(saved["weights"])
            optimizer.state.update(zip(module.parameters(), saved["optimizer"], strict=True))
            optimizer.param_groups[0]["lr"] = saved["rate"]
            self.entropy_coeff_schedulers_per_module[name].update(timestep=imagined_steps)


class ImaginedPPO(PPO):
    """Stock PPO builds its batch from episode objects. This hands the learners a finished one."""

    imagined_steps = 0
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
                {key: np.concatenate([each.columns[name][key] for each in self.samples]) for key in columns}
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

    def share_weights(self) -> None:
        """Full weights, as the runners compute advantages. `sync_weights` wouldn't wait for them to arrive."""
        assert self.learner_group is not None
        state = {COMPONENT_RL_MODULE: self.learner_group.get_weights()}
        self.on_runners(lambda runner: runner.set_state(state))

    def on_runners(self, call: Callable[[Any], Any]) -> list[Any]:
        group = self.env_runner_group
        assert group is not None
        return group.foreach_env_runner(call, local_env_runner=not group.num_remote_env_runners(), healthy_only=False)

    def on_learners(self, call: Callable[[Any], Any]) -> list[Any]:
        assert self.learner_group is not None
        answers = [each.get() for each in self.learner_group.foreach_learner(call, healthy_only=False)]
        if errors := [each for each in answers if isinstance(each, Exception)]:
            raise errors[0]
        return answers


def configure(
    team: Team,
    world: Checkpoint,
    settings: AgentsConfig,
    steps: int,
    seed: int,
    league: League = (),
    gated: bool = True,
    caution: Caution | None = None,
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
    )
    specs, entropy = module_specs(team), settings.entropy_bonus(any(role.listings for role in team.spec.roles))
    config = (
        PPOConfig(ImaginedPPO)
        .environment(env_config={"job": job})
        .multi_agent(policies=set(specs), policy_mapping_fn=_unused_mapping)
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
        .env_runners(
            env_runner_cls=TensorEnvRunner,
            num_env_runners=settings.runners,
            num_gpus_per_env_runner=settings.gpus_per_runner,
            create_local_env_runner=True,  # without one, RLlib looks for a Gymnasium environment
            merge_env_runner_states=False,
            broadcast_env_runner_states=False,
        )
        .learners(
            learner_class=SoapLearner, num_learners=settings.learners, num_gpus_per_learner=settings.gpus_per_learner
        )
        .training(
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
        .fault_tolerance(restart_failed_env_runners=False)  # restarting would hide a fault that repeats
        .reporting(log_gradients=False)
        .debugging(seed=seed, log_sys_usage=False)
    )
    config._dont_auto_sync_env_runner_states = True
    return config


@contextmanager
def build(config: Any) -> Iterator[ImaginedPPO]:
    # A seed makes RLlib switch on torch's deterministic mode for good, which slows all later work in the process.
    deterministic = torch.are_deterministic_algorithms_enabled()
    built = config.build_algo()
    torch.use_deterministic_algorithms(deterministic)
    try:
        yield built
    finally:
        built.stop()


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
    """Self-play, an iteration at a time."""

    def __init__(self, ppo: ImaginedPPO, team: Team) -> None:
        self._ppo, self._team = ppo, team
        self._curves: dict[str, dict[str, list[float]]] = {role.name: {} for role in team.spec.roles}

    def steps(self) -> int:
        """Imagined joint steps so far."""
        return self._ppo.imagined_steps

    def iterate(self) -> int:
        self._ppo.train()
        for index, curve in enumerate(self._curves.values()):
            for name, value in _figures(self._ppo, module_id(index)).items():
                curve.setdefault(name, []).append(value)
        return self.steps()

    def save(self) -> bytes:
        learner = thaw(self._ppo.on_learners(lambda learner: learner.progress())[0])
        runners = self._ppo.on_runners(lambda runner: runner.draws())
        return freeze({"steps": self.steps(), "curves": self._curves, "learner": learner, "runners": runners})

    def restore(self, data: bytes) -> None:
        """From a session with the same settings."""
        saved = thaw(data)
        self._curves, self._ppo.imagined_steps = saved["curves"], saved["steps"]
        progress, steps, draws = freeze(saved["learner"]), saved["steps"], saved["runners"]
        self._ppo.on_learners(lambda learner: learner.restore_progress(progress, steps))
        self._ppo.on_runners(lambda runner: runner.restore_draws(draws))
        self._ppo.share_weights()

    def result(self) -> SelfPlayResult:
        ppo = self._ppo
        devices = {
            "world": ppo.on_runners(lambda runner: runner.imagination.server.model.change_scale.device.type)[0],
            "policies": ppo.on_runners(lambda runner: next(runner.networks[0].parameters()).device.type)[0],
            "learner": ppo.on_learners(lambda learner: next(learner.module[module_id(0)].parameters()).device.type)[0],
        }
        return SelfPlayResult(trained_team(ppo, self._team), self.steps(), self._curves, devices["world"], devices)


@contextmanager
def session(
    team: Team,
    world: Checkpoint,
    settings: AgentsConfig,
    steps: int,
    seed: int,
    league: League = (),
    gated: bool = True,
    caution: Caution | None = None,
) -> Iterator[Session]:
    with build(configure(team, world, settings, steps, seed, league, gated, caution)) as ppo:
        yield Session(ppo, team)


def trained_team(ppo: ImaginedPPO, team: Team) -> Team:
    """A copy of the team, with the learners' weights."""
    assert ppo.learner_group is not None
    weights = ppo.learner_group.get_weights()
    trained = Team.from_checkpoint(team.to_checkpoint())
    for index, network in enumerate(trained.networks):
        tensors = {
            key.removeprefix("network."): torch.tensor(value) for key, value in weights[module_id(index)].items()
        }
        network.load_state_dict(tensors)
    return trained


def _figures(ppo: ImaginedPPO, name: str) -> dict[str, float]:
    figures = {"return": float(np.mean([sample.returns[name] for sample in ppo.samples]))}
    for key in ("policy_loss", "vf_loss", "entropy", "mean_kl_loss") if name in ppo.learned else ():
        figures[key] = float(ppo.learned[name][key].peek())
        if not math.isfinite(figures[key]):
            raise NotFinite(f"PPO's {key} became {figures[key]}. Try a lower agents.learning_rate.")
    return figures


def _unused_mapping(agent: Any, episode: Any, **kwargs: Any) -> str:
    raise AssertionError("the tensor runner maps agents to policies by kind")
