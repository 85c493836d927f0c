"""A policy network as an RLlib RLModule."""

from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchDiagGaussian
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from agents.learners.distributions import Categorical, Mixed, MultiCategorical
from agents.policies.network import PolicyNetwork
from agents.team import Team
from world_model.networks.perceptron import zero_linear
from world_model.simulation.checkpoint import Checkpoint

SHARED = "shared_state"  # a column of the batches


def module_id(role_index: int) -> str:
    """RLlib restricts the characters of an id, and a kind's name is the user's."""
    return f"kind_{role_index}"


def module_specs(team: Team, shared_width: int) -> dict[str, RLModuleSpec]:
    """Each module is built with the team's weights, wherever RLlib builds it."""
    checkpoint = team.to_checkpoint().only_weights()
    return {
        module_id(index): RLModuleSpec(
            PolicyModule,
            observation_space=spaces.Box(-np.inf, np.inf, (network.input_width,)),
            action_space=network.role.actions.to_gymnasium(),
            model_config={
                "manifest": checkpoint.manifest,
                "files": checkpoint.files,
                "role": index,
                "shared": shared_width,
            },
        )
        for index, network in enumerate(team.networks)
    }


class PolicyModule(TorchRLModule, ValueFunctionAPI):
    """Its critic sees the shared state beside the agent's own view. Only training has the weights for that."""

    network: PolicyNetwork

    def setup(self) -> None:
        config: Any = self.model_config
        self.network = Team.from_checkpoint(Checkpoint(config["manifest"], config["files"])).networks[config["role"]]
        self.shared = zero_linear(config["shared"], self.network.critic[0].out_features)
        choices = self.network.choices
        if self.network.role.actions.mixed:
            self.action_dist_cls = Mixed.get_partial_dist_cls(choices=choices)
        elif len(choices) > 1:
            self.action_dist_cls = MultiCategorical.get_partial_dist_cls(input_lens=choices)
        else:
            self.action_dist_cls = Categorical if choices else TorchDiagGaussian

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        features = self.network.features(batch[Columns.OBS])
        distribution = self.network.distribution(batch[Columns.OBS], features)
        return {Columns.ACTION_DIST_INPUTS: distribution, Columns.EMBEDDINGS: features}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        return self.value(
            self.network.features(batch[Columns.OBS]) if embeddings is None else embeddings, batch[SHARED]
        )

    def value(self, features: Tensor, shared: Tensor) -> Tensor:
        critic = self.network.critic
        return critic[1:](critic[0](features) + self.shared(shared))[..., 0]
