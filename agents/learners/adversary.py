"""The adversary: the agents' policies, rewarded for regret and held near their own play by a KL penalty."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from torch import Tensor

from agents.imagination import Rollout
from agents.learners.algorithm import build
from agents.learners.runner import Sample, TensorEnvRunner
from agents.learners.selfplay import ImaginedPPO, SoapLearner, configure
from agents.settings import AdversaryConfig, AgentsConfig
from agents.team import Team
from world_model.data.state import ALIVE, TRUNCATED
from world_model.data.timeline import Windows
from world_model.simulation.checkpoint import Checkpoint

_ANCHOR, _KL = "anchor_distribution", "anchor_kl"
_MOST = 10.0  # times the mean error: no single step outweighs an episode


class AnchoredLearner(SoapLearner):
    """PPO's loss, plus the weighted KL divergence of the policy from its anchor."""

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: dict[str, Any], fwd_out: dict[str, Any]
    ) -> Tensor:
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        kind = self.module[module_id].unwrapped().get_train_action_dist_cls()
        divergence = kind.from_logits(fwd_out[Columns.ACTION_DIST_INPUTS]).kl(kind.from_logits(batch[_ANCHOR])).mean()
        self.metrics.log_value((module_id, _KL), divergence.detach(), window=1)
        return loss + config.learner_config_dict[_KL] * divergence


class AdversaryRunner(TensorEnvRunner):
    """Pays each agent for the model's error on itself, and on everyone. The anchor is the team that it began as."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        team = Team.from_checkpoint(self.config.env_config["anchor"])
        self.anchors = [network.to(self.device) for network in team.networks]

    @torch.no_grad()
    def sample(self, **kwargs: Any) -> Sample:
        """In imagination the pay is the model's own estimate of the error that it could still learn away."""
        starts = self.starts[self.curriculum.draw(self.job.worlds, self.generator)]
        rollout = self.imagination.play(self.networks, starts, self.job.horizon, self.generator, uncertainty=True)
        estimates = [step.learnable_BN for step in rollout.steps if step.learnable_BN is not None]
        return self._paid(rollout, rollout.status_TBN, torch.stack(estimates))

    @torch.no_grad()
    def relive(self, real: Windows, errors_TBN: Tensor) -> Sample:
        """Its episodes in the reference, where the pay is the error that the model really made."""
        real = real.to(self.device)
        rollout = self.imagination.follow(self.networks, real)
        status_TBN = rollout.status_TBN
        over_TB1 = torch.nn.functional.pad(~real.valid_BT.T, (0, 0, 0, 1), value=True)[..., None]
        status_TBN = status_TBN.masked_fill(over_TB1 & (status_TBN == ALIVE), TRUNCATED)
        return self._paid(rollout, status_TBN, errors_TBN.to(self.device))

    def _paid(self, rollout: Rollout, status_TBN: Tensor, errors_TBN: Tensor) -> Sample:
        participants = rollout.actions_TBPA.shape[2]
        pay_TBP = errors_TBN[..., :participants] + errors_TBN.mean(-1, keepdim=True)
        usual = pay_TBP[status_TBN[:-1, :, :participants] == ALIVE].mean() + 1e-9
        scaled_TBP = (pay_TBP / usual).clamp(max=_MOST) * max(1 - self.config.gamma, 0.01)
        everyone_BP = torch.ones_like(pay_TBP[0], dtype=torch.bool)
        sample, _ = self.batched(rollout, scaled_TBP * self.job.return_scale, status_TBN, everyone_BP)
        for anchor, columns in zip(self.anchors, sample.columns.values(), strict=True):
            seen = torch.as_tensor(columns[Columns.OBS], device=self.device)
            columns[_ANCHOR] = self.for_learner(anchor.distribution(seen))
        return sample


class Adversary:
    def __init__(self, ppo: ImaginedPPO, anchor: Team) -> None:
        self._ppo, self._anchor = ppo, anchor

    @property
    def team(self) -> Team:
        return self._ppo.trained(self._anchor)

    @property
    def kl(self) -> float:
        """From the anchor, in nats for each action, at the last update."""
        learned = self._ppo.learned.values()
        return float(np.mean([float(figures[_KL].peek()) for figures in learned if _KL in figures]))

    def practise(self) -> int:
        """One iteration in the learned world. Returns the joint steps so far."""
        self._ppo.train()
        return self._ppo.imagined_steps

    def learn_from(self, real: Windows, errors_TBN: Tensor) -> None:
        assert self._ppo.env_runner is not None
        self._ppo.learn([self._ppo.env_runner.relive(real, errors_TBN)])


@contextmanager
def adversary(
    team: Team, world: Checkpoint, agents: AgentsConfig, settings: AdversaryConfig, seed: int, reset_share: float = 1.0
) -> Iterator[Adversary]:
    """It is small work beside self-play, and runs in this process."""
    local = replace(agents, runners=0, learners=0, entropy=0.0, curriculum=0.0, reset_share=reset_share)
    if not torch.cuda.is_available():  # the GPUs may be a cluster's
        local = replace(local, gpus_per_runner=0.0, gpus_per_learner=0.0)
    steps = math.ceil(settings.steps / len(team.spec.participants))
    config = configure(team, world, local, steps, seed, gated=False)
    config.environment(env_config={**config.env_config, "anchor": team.to_checkpoint()})
    config.env_runners(env_runner_cls=AdversaryRunner)
    config.learners(learner_class=AnchoredLearner, learner_config_dict={_KL: settings.kl_weight})
    with build(config) as ppo:
        yield Adversary(ppo, team)
