"""The world server: merges the model's predictions into the next shared state.

It applies the bounds that the spec declares or the model has learned, and knows no rule of any game.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from world_model import chance
from world_model.categorical import choose
from world_model.errors import NotFinite
from world_model.model import Prediction, SimulationModel
from world_model.state import ABSENT, ALIVE, TERMINATED, State

_LONG_ODDS = 7.0  # outcomes this many logits below the likeliest (under 0.1%) are never sampled


@dataclass(frozen=True)
class Step:
    state: State
    reward_BP: Tensor
    disagreement_BN: Tensor | None = None  # between independent heads: high on what is unfamiliar
    expected_error_BN: Tensor | None = None  # by the model's own estimate: high on what is hard
    learnable_BN: Tensor | None = None  # the part of that which isn't chance


class WorldServer:
    def __init__(self, model: SimulationModel) -> None:
        self.model, self.spec = model, model.spec
        encoder = model.encoder
        self._low, self._high = model.state_bounds()
        self._noisy = bool(model.random_C.any())
        # A participant can end but not vanish. Anything else can vanish but not end.
        acts_N1 = torch.arange(len(self.spec.entities), device=encoder.mean.device)[:, None] < model.participants
        self._acts_N = acts_N1[:, 0]
        self._status = torch.arange(4, device=encoder.mean.device)

    @torch.no_grad()
    def step(
        self,
        state: State,
        actions_BPA: Tensor,
        generator: torch.Generator | None = None,
        *,
        uncertainty: bool = False,
    ) -> Step:
        """One imagined step of every world. Without a generator, each outcome is the likeliest."""
        model = self.model
        prediction = model(state, actions_BPA, opinions=uncertainty)
        continuous_BNC = prediction.continuous_BNC
        if not torch.isfinite(continuous_BNC.sum() + prediction.reward_BP.sum() + prediction.status_logits_BND.sum()):
            raise NotFinite("The simulation model predicted NaN or infinity.")
        if generator is not None and self._noisy and prediction.log_error_BNC is not None:
            noise_BNC = torch.randn(continuous_BNC.shape, generator=generator, device=continuous_BNC.device)
            deviation_BNC = 1.2533 * prediction.log_error_BNC.exp() * model.change_scale  # from mean absolute error
            continuous_BNC = continuous_BNC + noise_BNC * deviation_BNC * model.random_C

        values_BNF = state.values_BNF.clone()
        values_BNF[..., model.encoder.continuous] = continuous_BNC.clamp(self._low, self._high)
        if prediction.class_logits:
            classes = [_outcome(logits, generator) for logits in prediction.class_logits]
            values_BNF[..., model.classes.columns] = torch.cat(classes, -1).float()
        if model.moves and prediction.move_logits_BND is not None:
            cells_BNKD = model.moves.cells(model.placed(state)[..., model.position], state.values_BNF)
            chosen_BN1D = _outcome(prediction.move_logits_BND, generator)[..., None, None].expand(-1, -1, 1, 2)
            for axis, column in enumerate(self.spec.position_columns):
                cell_BN = cells_BNKD.gather(2, chosen_BN1D)[:, :, 0, axis]
                values_BNF[..., column] = cell_BN.clamp(0, state.tiles_BXY.shape[1 + axis] - 1)
        status_BN = _outcome(prediction.status_logits_BND.masked_fill(~self._possible(state), -1e9), generator)
        changes_BN = (state.alive_BN | (status_BN == ALIVE)) & (status_BN != ABSENT)
        values_BNF = torch.where(changes_BN[..., None] & model.dynamic_NF, values_BNF, state.values_BNF)

        following = state.advance(actions_BPA, values_BNF, status_BN)
        reward_BP = model.bounded_reward(prediction.reward_BP) * state.alive_BN[:, : model.participants]
        return Step(following, reward_BP, *(self._uncertainty(prediction, state) if uncertainty else ()))

    def _possible(self, state: State) -> Tensor:
        """[B, N, 4]: the statuses that PettingZoo's conventions allow next."""
        now_BN1 = state.status_BN[..., None]
        of_participants = torch.where(now_BN1 == ALIVE, self._status != ABSENT, self._status <= ALIVE)
        after_ending = (self._status == now_BN1) | ((self._status == ALIVE) & self.spec.rejoins)
        of_participants = torch.where(now_BN1 >= TERMINATED, after_ending, of_participants)
        return torch.where(self._acts_N[:, None], of_participants, self._status <= ALIVE)

    def _uncertainty(self, prediction: Prediction, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """All are sums over an entity's columns, in units of a typical step's change."""
        model = self.model
        assert prediction.opinions is not None
        continuous_MBNC, changes_MBND = prediction.opinions.continuous_MBNC, prediction.opinions.changes_MBND
        spread_BN = ((continuous_MBNC - continuous_MBNC.mean(0)).abs().mean(0) / model.change_scale).sum(-1)
        spread_BN += (
            (changes_MBND - changes_MBND.mean(0)).abs().mean(0) * model.dynamic_NF[:, model.discrete_columns]
        ).sum(-1)
        expected_BNF, random_BNF = chance.doubts(model, state, prediction)
        ending_BN = (1 - prediction.status_logits_BND.softmax(-1).amax(-1)) * state.alive_BN
        learnable_BN = ending_BN + (expected_BNF * ~random_BNF).sum(-1)
        return spread_BN * state.alive_BN, ending_BN + expected_BNF.sum(-1), learnable_BN


def _outcome(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    """A softmax is never exactly zero, and over thousands of draws its tail would invent events."""
    best, chosen = logits.max(-1, keepdim=True)
    if generator is not None:
        likely = logits >= best - _LONG_ODDS
        open_ = likely.sum(-1) > 1  # most outcomes are certain, and need no draw
        chosen[open_] = choose(logits[open_].masked_fill(~likely[open_], -1e9), generator)[:, None]
    return chosen[..., 0]
