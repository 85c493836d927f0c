"""The world server: merges the model's predictions into the next shared state.

It applies the bounds that the spec declares or the model has learned, and knows no rule of any game.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from world_model.data.state import ABSENT, ALIVE, TERMINATED, State
from world_model.errors import NotFinite
from world_model.networks.categorical import choose
from world_model.networks.encoding import constant
from world_model.networks.model import Prediction, SimulationModel
from world_model.simulation import chance
from world_model.simulation.coverage import Coverage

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


class WorldServer(nn.Module):
    def __init__(self, model: SimulationModel, coverage: Coverage | None = None) -> None:
        """With `coverage`, the novelty of each step is added to its disagreement."""
        super().__init__()
        self.model, self.spec, self.coverage = model, model.spec, coverage
        device, count = model.change_scale.device, len(self.spec.entities)
        low_C, high_C = model.state_bounds()
        self.low = nn.Buffer(torch.where(model.numbers.whole_C, low_C.ceil(), low_C))
        self.high = nn.Buffer(torch.where(model.numbers.whole_C, high_C.floor(), high_C))
        self.noisy = model.regresses and bool(model.random_C.any())
        self.impossible_KD = constant(~_next_statuses(self.spec.rejoins).to(device))
        self.first_row_N = constant(4 * (torch.arange(count, device=device) >= model.participants))
        moves = [(len(model.moves.offsets) + 1, 1)] if model.moves else []
        groups = [*model.classes.groups, *moves, (4, 1)]  # Each is a number of outcomes, and the draws among them.
        self._draws = [draws for _, draws in groups]
        self.most_draws = count * sum(outcomes * draws for outcomes, draws in groups)  # by `step`, in one world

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
        if generator is None:
            paid = self.model.rewards(prediction.reward_outputs_BPD, likeliest=True)
            prediction = replace(prediction, reward_BP=paid.going_on_BP, final_reward_BP=paid.ending_BP)
        normal_BNC = None
        if generator is not None and self.noisy:
            normal_BNC = torch.randn(prediction.continuous_BNC.shape, generator=generator, device=self.low.device)
        return self._merge(state, actions_BPA, prediction, normal_BNC, partial(_outcome, generator=generator))

    def draw_noise(self, worlds: int, generator: torch.Generator) -> Noise:
        """Draws the random numbers that one call of `step_with_noise` takes."""
        shape, device = (worlds, len(self.spec.entities)), self.low.device
        continuous = len(self.model.encoder.continuous) * self.noisy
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
            noise.normal_BNC if self.noisy else None,
            lambda logits: _outcome_at(logits, next(uniforms)),
        )
        return step, _is_finite(prediction)

    @torch.no_grad()
    def step_with_stream(
        self, state: State, actions_BPA: Tensor, normal_BNC: Tensor, uniform_D: Tensor, nearest: Sequence[Tensor] = ()
    ) -> tuple[Step, Tensor, Tensor]:
        """Takes the very step that `step` does with its uncertainty, as one graph.

        It is given the numbers that the generator would give next, with `most_draws` uniform ones for each world.
        Beside the step, it returns whether the predictions were finite and how many of those numbers it used.
        """
        prediction, stream = self.model(state, actions_BPA, opinions=True, nearest=nearest), _Stream(uniform_D)
        step = self._merge(state, actions_BPA, prediction, normal_BNC if self.noisy else None, stream.outcome)
        return step, _is_finite(prediction), stream.used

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
        values_BNF[..., model.encoder.continuous] = model.numbers.settled(continuous_BNC).clamp(self.low, self.high)
        if prediction.class_logits:
            classes = [outcome(logits) for logits in prediction.class_logits]
            values_BNF[..., model.classes.columns] = torch.cat(classes, -1).float()
        if model.moves and prediction.move_logits_BND is not None:
            cells_BNKD = model.moves.cells(model.placed(state)[..., model.position], state.values_BNF)
            chosen_BN1D = outcome(prediction.move_logits_BND)[..., None, None].expand(-1, -1, 1, 2)
            for axis, column in enumerate(self.spec.position_columns):
                cell_BN = cells_BNKD.gather(2, chosen_BN1D)[:, :, 0, axis]
                values_BNF[..., column] = cell_BN.clamp(0, state.tiles_BXY.shape[1 + axis] - 1)
        impossible_BND = self.impossible_KD[self.first_row_N + state.status_BN]
        status_BN = outcome(prediction.status_logits_BND.masked_fill(impossible_BND, -1e9))
        if self.spec.final_step:
            over_BN = (state.step_B + 1 >= self.spec.final_step)[:, None] & state.alive_BN & (self.first_row_N == 0)
            status_BN = status_BN.masked_fill(over_BN, TERMINATED)
        ended_BN = status_BN == TERMINATED
        if model.regresses:
            usual_BNC = values_BNF[..., model.encoder.continuous]
            last_BNC = model.numbers.settled(model.at_ending(usual_BNC, state))
            values_BNF[..., model.encoder.continuous] = torch.where(ended_BN[..., None], last_BNC, usual_BNC)
        changes_BN = (state.alive_BN | (status_BN == ALIVE)) & (status_BN != ABSENT)
        values_BNF = torch.where(changes_BN[..., None] & model.dynamic_NF, values_BNF, state.values_BNF)

        following = state.advance(actions_BPA, values_BNF, status_BN)
        reward_BP = torch.where(ended_BN[:, : model.participants], prediction.final_reward_BP, prediction.reward_BP)
        reward_BP = reward_BP * state.alive_BN[:, : model.participants]
        doubts = () if prediction.opinions is None else self._uncertainty(prediction, state, actions_BPA)
        return Step(following, reward_BP, *doubts)

    def _uncertainty(self, prediction: Prediction, state: State, actions_BPA: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """All are sums over an entity's columns, in units of a typical step's change."""
        model = self.model
        assert prediction.opinions is not None
        continuous_MBNC, changes_MBND = prediction.opinions.continuous_MBNC, prediction.opinions.changes_MBND
        spread_BN = ((continuous_MBNC - continuous_MBNC.mean(0)).abs().mean(0) / model.change_scale).sum(-1)
        spread_BN += (
            (changes_MBND - changes_MBND.mean(0)).abs().mean(0) * model.dynamic_NF[:, model.discrete_columns]
        ).sum(-1)
        if self.coverage:
            spread_BN += self.coverage(state.values_BNF, actions_BPA)
        expected_BNF, random_BNF = chance.doubts(model, state, prediction)
        ending_BN = (1 - prediction.status_logits_BND.softmax(-1).amax(-1)) * state.alive_BN
        learnable_BN = ending_BN + (expected_BNF * ~random_BNF).sum(-1)
        return spread_BN * state.alive_BN, ending_BN + expected_BNF.sum(-1), learnable_BN


def _next_statuses(rejoins: bool) -> Tensor:
    """Flags the statuses that PettingZoo's conventions allow next: after each of a participant's, then of any other's.

    A participant can end but not vanish. Anything else can vanish but not end.
    """
    status, now = torch.arange(4), torch.arange(4)[:, None]
    of_participants = torch.where(now == ALIVE, status != ABSENT, status <= ALIVE)
    of_participants = torch.where(now >= TERMINATED, (status == now) | ((status == ALIVE) & rejoins), of_participants)
    return torch.cat([of_participants, (status <= ALIVE).expand(4, 4)])


class _Stream:
    """This hands uniform numbers to the outcomes that are open, in the order in which `_outcome` would draw them."""

    def __init__(self, uniform_D: Tensor) -> None:
        self._gumbel_D = -(-uniform_D.clamp(min=1e-12).log()).log()
        self.used = torch.zeros((), dtype=torch.long)

    def outcome(self, logits: Tensor) -> Tensor:
        logits_RK = logits.flatten(0, -2)
        likely_RK, count = logits_RK >= logits_RK.amax(-1, keepdim=True) - _LONG_ODDS, logits.shape[-1]
        taken_R = (likely_RK.float().sum(-1) > 1) * count
        ends_R = self.used + taken_R.cumsum(0)
        places_RK, self.used = (ends_R - taken_R)[:, None] + torch.arange(count), ends_R[-1]
        gumbel_RK = self._gumbel_D.index_select(0, places_RK.flatten()).view(-1, count)
        return (torch.where(likely_RK, logits_RK, -1e9) + gumbel_RK).argmax(-1).view(logits.shape[:-1])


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
