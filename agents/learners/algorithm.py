"""What both learners share as RLlib algorithms: their runners, their optimizer and their saved progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec

from agents.learners.lesson import Lesson
from agents.team import Team
from world_model.training.resuming import freeze, thaw

_OF_THE_TEAM = ("policies.", "network.")  # how the names of the weights that a `Team` holds begin


class ResumableLearner(TorchLearner):
    """A learner whose progress is plain tensors. RLlib's own state of an optimizer loses their strides."""

    def progress(self) -> bytes:
        return freeze(
            {
                name: {
                    "weights": module.unwrapped().state_dict(),
                    "optimizer": [self.get_optimizer(name).state.get(weight, {}) for weight in module.parameters()],
                    "rate": self.get_optimizer(name).param_groups[0]["lr"],
                }
                for name, module in self.module.items()
            }
        )

    def restore_progress(self, progress: bytes) -> None:
        """Goes on with the same self-play that `progress` was saved from."""
        self.carry_over(progress)
        for name, saved in thaw(progress, self._device).items():
            self.module[name].unwrapped().load_state_dict(saved["weights"])
            self.get_optimizer(name).param_groups[0]["lr"] = saved["rate"]

    def carry_over(self, progress: bytes) -> None:
        """Takes what a team doesn't hold from the self-play that trained it: the optimizer, and any other weights."""
        for name, saved in thaw(progress, self._device).items():
            own = {key: weight for key, weight in saved["weights"].items() if not key.startswith(_OF_THE_TEAM)}
            self.module[name].unwrapped().load_state_dict(own, strict=False)
            self.get_optimizer(name).state.update(zip(self.module[name].parameters(), saved["optimizer"], strict=True))


class ImaginedAlgorithm(Algorithm):
    """An algorithm that learns in a learned world, from batches that its runners make whole."""

    imagined_steps = 0

    def figures(self, role_index: int) -> dict[str, float]:
        """The last iteration's figures for one kind of agent."""
        raise NotImplementedError

    def trained(self, team: Team) -> Team:
        """A copy of the team, with the learners' weights."""
        trained = Team.from_checkpoint(team.to_checkpoint())
        assert self.learner_group is not None
        weights = self.learner_group.get_weights()
        for index, network in enumerate(trained.networks):
            name, prefix = self.place_of(index)
            network.load_state_dict({key: torch.tensor(weights[name][prefix + key]) for key in network.state_dict()})
        return trained

    def place_of(self, role_index: int) -> tuple[str, str]:
        """The module that holds one kind's policy, and the prefix of that policy's weights."""
        raise NotImplementedError

    def devices(self) -> dict[str, str]:
        """Says where the world, the policies that play in it and the learner are."""
        return dict.fromkeys(("world", "policies", "learner"), self.on_learners(lambda own: own.device.type)[0])

    def share_weights(self) -> None:
        """Sends full weights, as runners may compute advantages. `sync_weights` wouldn't wait for them to arrive."""
        assert self.learner_group is not None
        state = {COMPONENT_RL_MODULE: self.learner_group.get_weights()}
        self.on_runners(lambda runner: runner.set_state(state))

    def on_runners(self, call: Callable[[Any], Any]) -> list[Any]:
        group = self.env_runner_group
        assert group is not None
        return group.foreach_env_runner(call, local_env_runner=not group.num_remote_env_runners(), healthy_only=False)

    def on_learners(self, call: Callable[[Any], Any]) -> list[Any]:
        assert self.learner_group is not None
        answers = [answer.get() for answer in self.learner_group.foreach_learner(call, healthy_only=False)]
        if errors := [answer for answer in answers if isinstance(answer, Exception)]:
            raise errors[0]
        return answers


def place(config: Any, lesson: Lesson, specs: dict[str, Any], runner: type, learner: type) -> Any:
    """Gives an algorithm's config its modules, runners, learners and GPUs."""
    settings = lesson.settings
    config = (
        config.environment(env_config={"lesson": lesson})
        .multi_agent(policies=set(specs), policy_mapping_fn=_unused_mapping)
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
        .env_runners(
            env_runner_cls=runner,
            num_env_runners=settings.runners,
            num_gpus_per_env_runner=settings.gpus_per_runner,
            create_local_env_runner=True,  # without one, RLlib looks for a Gymnasium environment
            merge_env_runner_states=False,
            broadcast_env_runner_states=False,
        )
        .learners(learner_class=learner, num_learners=settings.learners, num_gpus_per_learner=settings.gpus_per_learner)
        .learners(add_default_connectors_to_learner_pipeline=False)  # unused, and slow to build
        .fault_tolerance(restart_failed_env_runners=False)  # restarting would hide a fault that repeats
        .reporting(log_gradients=False)
        .debugging(seed=lesson.seed, log_sys_usage=False)
    )
    config._dont_auto_sync_env_runner_states = True
    return config


@contextmanager
def build(config: Any) -> Iterator[Any]:
    # A seed makes RLlib switch on torch's deterministic mode for good, which slows all later work in the process.
    deterministic = torch.are_deterministic_algorithms_enabled()
    built = config.build_algo()
    torch.use_deterministic_algorithms(deterministic)
    try:
        yield built
    finally:
        built.stop()


def _unused_mapping(agent: Any, episode: Any, **kwargs: Any) -> str:
    raise AssertionError("the tensor runner maps agents to policies by kind")
