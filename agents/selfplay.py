"""Self-play: RLlib's PPO, fed by the tensor runner."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from agents.module import module_id, module_specs
from agents.runner import RunnerJob, Sample, TensorEnvRunner
from agents.settings import AgentsConfig
from agents.team import Team
from world_model.checkpoint import Checkpoint
from world_model.errors import NotFinite
from world_model.optimizer import Soap

League = Sequence[tuple[Checkpoint, float]]  # frozen members, each with its chance of being played


@dataclass(frozen=True)
class SelfPlayResult:
    team: Team
    imagined_steps: int
    curves: dict[str, dict[str, list[float]]]  # by kind, then by figure, one value an iteration
    device: str


class SoapLearner(PPOTorchLearner):
    """RLlib's PPO learner, with the optimizer that trains the simulation model."""

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = self.get_parameters(self.module[module_id])
        optimizer = Soap(parameters, lr=0.0)
        self.register_optimizer(
            module_id=module_id, optimizer=optimizer, params=parameters, lr_or_lr_schedule=config.lr
        )


class ImaginedPPO(PPO):
    """Stock PPO builds its batch from episode objects. This hands the learners a finished one."""

    imagined_steps = 0
    samples: list[Sample]
    learned: dict[str, Any]

    def training_step(self) -> None:
        samples = self._runners()(lambda runner: runner.sample())
        self.imagined_steps += sum(sample.joint_steps for sample in samples)
        self.learn(samples)

    def learn(self, samples: list[Sample]) -> None:
        runners, config, self.samples = self._runners(), self.config, samples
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
        # Full weights, as the runners compute advantages. `sync_weights` wouldn't wait for them to arrive.
        state = {COMPONENT_RL_MODULE: self.learner_group.get_weights()}
        runners(lambda runner: runner.set_state(state))

    def _runners(self) -> Callable[[Callable[[Any], Any]], list[Any]]:
        group = self.env_runner_group
        assert group is not None
        return lambda call: group.foreach_env_runner(call, local_env_runner=not group.num_remote_env_runners())


def configure(
    team: Team,
    world: Checkpoint,
    settings: AgentsConfig,
    steps: int,
    seed: int,
    league: League = (),
    gated: bool = True,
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
    curves: dict[str, dict[str, list[float]]] = {role.name: {} for role in team.spec.roles}
    with build(configure(team, world, settings, steps, seed, league, gated)) as ppo:
        while ppo.imagined_steps < steps:
            ppo.train()
            for index, curve in enumerate(curves.values()):
                for name, value in _figures(ppo, module_id(index)).items():
                    curve.setdefault(name, []).append(value)
            report(ppo.imagined_steps)
        return SelfPlayResult(trained_team(ppo, team), ppo.imagined_steps, curves, ppo.samples[0].device)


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
