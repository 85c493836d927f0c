"""An ensemble that disagrees wherever the real data are thin.

The model's own heads share its inputs and its weight decay, and often agree on what none of them has seen. These are
whole networks with no normalisation, each trained on its own draws, so they part ways outside the data.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, silu

from world_model.data.state import ALIVE
from world_model.data.timeline import Timeline
from world_model.networks.model import SimulationModel
from world_model.networks.rewards import compressed

_MEMBERS, _WIDTH = 4, 64
_ROWS, _LEARNING_RATE = 128, 3e-3  # for each member, in a gradient step
_MOST_ROWS = 16_384  # that a fit learns from
_FURTHEST = 8.0  # deviations, at which inputs and targets are cut off


class Ensemble(nn.Module):
    """Each member predicts how an entity changes and what it is paid, from its own properties and action."""

    def __init__(self, model: SimulationModel, seed: int = 0) -> None:
        super().__init__()
        sizes = [model.features.present_width, _WIDTH, _WIDTH, len(model.spec.columns) + 1]
        generator = torch.Generator().manual_seed(seed)
        self.weights = nn.ParameterList(
            torch.randn(_MEMBERS, inputs, outputs, generator=generator) / inputs**0.5
            for inputs, outputs in itertools.pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(_MEMBERS, 1, outputs) for outputs in sizes[1:])
        self.usual_D: Tensor = nn.Buffer(torch.ones(sizes[-1]))
        self.centre: Tensor = nn.Buffer(torch.zeros(()))
        self.spread: Tensor = nn.Buffer(torch.ones(()))

    def doubt(self, model: SimulationModel, values_NF: Tensor, actions_PA: Tensor) -> Tensor:
        """[..., N]: how far the members differ, in deviations from how far they do on the data. It has a gradient."""
        inputs_ND = _inputs(model, values_NF, actions_PA)
        return ((self._disagreement(inputs_ND.flatten(0, -2)) - self.centre) / self.spread).view(inputs_ND.shape[:-1])

    def fit(self, model: SimulationModel, timeline: Timeline, steps: int, seed: int) -> None:
        inputs_RD, targets_RD = _examples(model, timeline)
        generator = torch.Generator().manual_seed(seed)
        optimizer = torch.optim.Adam(self.parameters(), _LEARNING_RATE, fused=True)
        for _ in range(steps):
            own_MR = torch.randint(len(inputs_RD), (_MEMBERS, _ROWS), generator=generator)
            optimizer.zero_grad()
            huber_loss(self._outputs(inputs_RD[own_MR]), targets_RD[own_MR], delta=3.0).backward()
            optimizer.step()
        with torch.no_grad():
            some_RD = inputs_RD[:: max(1, len(inputs_RD) // 2048)]
            self.usual_D = self._outputs(some_RD.expand(_MEMBERS, -1, -1)).var(0, correction=0).mean(0) + 1e-8
            spread, self.centre = torch.std_mean(self._disagreement(some_RD), correction=0)
            self.spread = spread + 1e-3

    def _outputs(self, rows_MRD: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            rows_MRD = torch.baddbmm(bias, silu(rows_MRD) if layer else rows_MRD, weight)
        return rows_MRD

    def _disagreement(self, inputs_RD: Tensor) -> Tensor:
        outputs_MRD = self._outputs(inputs_RD.expand(_MEMBERS, -1, -1))
        return torch.log1p((outputs_MRD - outputs_MRD.mean(0)).square().mean(0) / self.usual_D).mean(-1)


def _inputs(model: SimulationModel, values_NF: Tensor, actions_PA: Tensor) -> Tensor:
    features = model.features
    parts = [features.columns(values_NF) * features.has_ND, features.actions(actions_PA)]
    return torch.cat(parts, -1).clamp(-_FURTHEST, _FURTHEST)


@torch.no_grad()
def _examples(model: SimulationModel, timeline: Timeline) -> tuple[Tensor, Tensor]:
    """Returns the inputs and the targets of entities that lasted a step."""
    rows_B = timeline.spread(max(1, _MOST_ROWS // len(model.spec.entities)))
    before_BNF, after_BNF, continuous = timeline.values[rows_B], timeline.values[rows_B + 1], model.encoder.continuous
    now_BNC, change_BNF = before_BNF[..., continuous], (after_BNF - before_BNF).sign()
    change_BNF[..., continuous] = (
        model.numbers.nearest(after_BNF[..., continuous], now_BNC) - now_BNC
    ) / model.change_scale
    rewards_BP = compressed(timeline.rewards[rows_B], model.rewards.unit)
    rewards_BP = (rewards_BP - rewards_BP.median()) / model.reward_scale
    rewards_BN1 = nn.functional.pad(rewards_BP, (0, len(model.spec.entities) - model.participants))[..., None]
    targets_BND = torch.cat([change_BNF * model.dynamic_NF, rewards_BN1], -1).clamp(-_FURTHEST, _FURTHEST)
    alive_BN = timeline.status[rows_B] == ALIVE
    lasts_BN = alive_BN & (timeline.status[rows_B + 1] == ALIVE)
    chosen_BN = lasts_BN if lasts_BN.any() else alive_BN
    return _inputs(model, before_BNF, timeline.actions[rows_B])[chosen_BN], targets_BND[chosen_BN]
