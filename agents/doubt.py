"""What the model doesn't know can be priced: as a bonus for the adversary, or as a penalty for unchecked agents."""

from dataclasses import dataclass

import torch
from torch import Tensor

from agents.imagination import Rollout
from world_model.data.state import ALIVE
from world_model.networks.model import SimulationModel
from world_model.scoring.ensemble import Ensemble
from world_model.simulation.checkpoint import unpack

_USUAL = 2.0  # deviations of disagreement that cost nothing, since the data themselves reach them
_MOST = 10.0  # deviations, so that no single step outweighs an episode


@dataclass(frozen=True)
class DoubtPrice:
    """This is plain data, so that it can be sent to a runner. A negative `price` is a penalty."""

    ensemble: bytes  # its weights
    price: float  # in deviations of a reward, for each deviation of disagreement


class DoubtPay:
    """Works out the price on one device."""

    def __init__(self, model: SimulationModel, terms: DoubtPrice) -> None:
        self._model, self._price, self._ensemble = model, terms.price * model.rewards.deviation, Ensemble(model)
        self._ensemble.load_state_dict(unpack(terms.ensemble))
        self._ensemble.to(model.change_scale.device).requires_grad_(False)
        self.is_bonus = terms.price > 0

    def by_entity(self, values_NF: Tensor, actions_PA: Tensor) -> Tensor:
        """A bonus is zero on average over the data, so it gives no reason to end an episode or to prolong one."""
        doubt_N = self._ensemble.doubt(self._model, values_NF, actions_PA)
        return self._price * (doubt_N if self.is_bonus else (doubt_N - _USUAL).relu()).clamp(max=_MOST)

    def rewards_TBP(self, rollout: Rollout) -> Tensor:
        """Returns the rollout's rewards with the pay added. An agent is paid half for itself, and half for everything.

        The ensemble sees each entity alone, so a bonus also counts the error that the model expects and could learn
        away, if the rollout has that. It is high at contacts.
        """
        alive_TBN, rewards_TBP = rollout.status_TBN[:-1] == ALIVE, rollout.rewards_TBP
        pay_TBN = self.by_entity(rollout.values_TBNF[:-1], rollout.actions_TBPA)
        if self.is_bonus and (
            expected := [step.learnable_BN for step in rollout.steps if step.learnable_BN is not None]
        ):
            expected_TBN = torch.stack(expected)
            spread, centre = torch.std_mean(expected_TBN[alive_TBN], correction=0)
            pay_TBN = pay_TBN + self._price * ((expected_TBN - centre) / (spread + 1e-9)).clamp(max=_MOST)
        pay_TBN, seats = pay_TBN * alive_TBN, rewards_TBP.shape[-1]
        everything_TB1 = pay_TBN.sum(-1, keepdim=True) / alive_TBN.sum(-1, keepdim=True).clamp(min=1)
        return rewards_TBP + (pay_TBN[..., :seats] + everything_TB1) / 2 * alive_TBN[..., :seats]
