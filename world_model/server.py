"""The world server: merges the model's predictions into the next shared state.

It applies the bounds that the spec declares or the model has learned, and knows no rule of any game.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from world_model import chance
from world_model.categorical import choose
from world_model.errors import NotFinite
from world_model.model import Prediction, SimulationModel
from world_model.state import ABSENT, ALIVE, TERMINATED, State

NOT_FINITE = "The simulation model predicted NaN or infinity."
_LONG_ODDS = 7.0  # outcomes this many logits below the likeliest (under 0.1%) are never sampled


@dataclass(frozen=True)
class Step:
    state: State
    reward_BP: Tensor
    disagreement_BN: Tensor | None = None  # between independent heads: high on what is unfamiliar
    expected_error_BN: Tensor | None = None  # by the model's own estimate: high on what is hard
    learnable_BN: Tensor | None = None  # the part of that which isn't chance


@dataclass(frozen=True)
class Noise:
    """These random numbers decide one step of every world."""

    normal_BNC: Tensor  # It has no columns unless some are noisy by nature.
    uniform_BND: Tensor  # Each entity has one for each categorical column, for its move and for its status.


class WorldServer:
    def __init__(self, model: SimulationModel) -> None:
        self.model, self.spec = model, model.spec
        encoder = model.encoder
        self._low, self._high = model.state_bounds()
        self._noisy = model.regresses and bool(model.random_C.any())
        # A participant can end but not vanish. Anything else can vanish but not end.
        acts_N1 = torch.arange(len(self.spec.entities), device=encoder.mean.device)[:, None] < model.participants
        self._acts_N = acts_N1[:, 0]
        self._status = torch.arange(4, device=encoder.mean.device)
        self._draws = [*(count for _, count in model.classes.groups), *[1] * bool(model.moves), 1]

    def to(self, device: torch.device | str) -> "WorldServer":
        """Moves the server and its model to a device, and returns the server."""
        self.model.to(device)
        constants = (self._low, self._high, self._acts_N, self._status)
        self._low, self._high, self._acts_N, self._status = (tensor.to(device) for tensor in constants)
        return self

    @torch.no_grad()
    def step(
        self,
        state: State,
        actions_BPA: Tensor,
        generator: torch.Generator | None = None,
        *,
        uncertainty: bool = False,
    ) -> Step:
        """Takes one imagined step of every world. Without a generator, each outcome is the likeliest."""
        prediction = self.model(state, actions_BPA, opinions=uncertainty)
        if not _is_finite(prediction):
            raise NotFinite(NOT_FINITE)
        normal_BNC = None
        if generator is not None and self._noisy:
            normal_BNC = torch.randn(prediction.continuous_BNC.shape, generator=generator, device=self._status.device)
        return self._merge(state, actions_BPA, prediction, normal_BNC, partial(_outcome, generator=generator))

    def draw_noise(self, worlds: int, generator: torch.Generator) -> Noise:
        """Draws the random numbers that one call of `step_with_noise` takes."""
        shape, device = (worlds, len(self.spec.entities)), self._status.device
        continuous = len(self.model.encoder.continuous) * self._noisy
        return Noise(
            torch.randn(*shape, continuous, generator=generator, device=device),
            torch.rand(*shape, sum(self._draws), generator=generator, device=device),
        )

    @torch.no_grad()
    def step_with_noise(
        self, state: State, actions_BPA: Tensor, noise: Noise, *, uncertainty: bool = False
    ) -> tuple[Step, Tensor]:
        """Takes a step with the same odds as `step`, as one graph that never waits for a value from the device.

        So it can't raise `NotFinite`. It returns a flag beside the step, which is false if a prediction wasn't finite.
        """
        prediction = self.model(state, actions_BPA, opinions=uncertainty)
        uniforms = iter(noise.uniform_BND.split(self._draws, -1))
        step = self._merge(
            state,
            actions_BPA,
            prediction,
            noise.normal_BNC if self._noisy else None,
            lambda logits: _outcome_at(logits, next(uniforms)),
        )
        return step, _is_finite(prediction)

    def _merge(
        self,
        state: State,
        actions_BPA: Tensor,
        prediction: Prediction,
        normal_BNC: Tensor | None,
        outcome: Callable[[Tensor], Tensor],
    ) -> Step:
        """`outcome` picks from logits: first for each group of classes, then for the move, and last for the status."""
        model, continuous_BNC = self.model, prediction.continuous_BNC
        if normal_BNC is not None and prediction.log_error_BNC is not None:
            deviation_BNC = 1.2533 * prediction.log_error_BNC.exp() * model.change_scale  # from mean absolute error
            continuous_BNC = continuous_BNC + normal_BNC * deviation_BNC * model.random_C

        values_BNF = state.values_BNF.clone()
        values_BNF[..., model.encoder.continuous] = continuous_BNC.clamp(self._low, self._high)
        if prediction.class_logits:
            classes = [outcome(logits) for logits in prediction.class_logits]
            values_BNF[..., model.classes.columns] = torch.cat(classes, -1).float()
        if model.moves and prediction.move_logits_BND is not None:
            cells_BNKD = model.moves.cells(model.placed(state)[..., model.position], state.values_BNF)
            chosen_BN1D = outcome(prediction.move_logits_BND)[..., None, None].expand(-1, -1, 1, 2)
            for axis, column in enumerate(self.spec.position_columns):
                cell_BN = cells_BNKD.gather(2, chosen_BN1D)[:, :, 0, axis]
                values_BNF[..., column] = cell_BN.clamp(0, state.tiles_BXY.shape[1 + axis] - 1)
        status_BN = outcome(prediction.status_logits_BND.masked_fill(~self._possible(state), -1e9))
        changes_BN = (state.alive_BN | (status_BN == ALIVE)) & (status_BN != ABSENT)
        values_BNF = torch.where(changes_BN[..., None] & model.dynamic_NF, values_BNF, state.values_BNF)

        following = state.advance(actions_BPA, values_BNF, status_BN)
        reward_BP = model.bounded_reward(prediction.reward_BP) * state.alive_BN[:, : model.participants]
        doubts = () if prediction.opinions is None else self._uncertainty(prediction, state)
        return Step(following, reward_BP, *doubts)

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


def _outcome_at(logits: Tensor, uniform: Tensor) -> Tensor:
    """Picks the outcome at a uniform number's place in the cumulative odds. It cuts the same tail as `_outcome`."""
    behind = logits - logits.amax(-1, keepdim=True)
    cumulative = (behind.exp() * (behind >= -_LONG_ODDS)).cumsum(-1)
    return (cumulative <= uniform.reshape(*logits.shape[:-1], 1) * cumulative[..., -1:]).sum(-1)


def _is_finite(prediction: Prediction) -> Tensor:
    total = prediction.continuous_BNC.sum() + prediction.reward_BP.sum() + prediction.status_logits_BND.sum()
    return total.isfinite()
