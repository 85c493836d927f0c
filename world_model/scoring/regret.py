"""Regret: how far the learned world strays from a real episode, given the same start and actions.

An episode is cut into windows of `HORIZON` steps. Each starts from the real state and runs open-loop.
Errors are in standard deviations of their column, and a wrong class or status counts as 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from world_model.data.episode import Episode
from world_model.data.state import ALIVE, TERMINATED, TRUNCATED
from world_model.data.timeline import Timeline, batches
from world_model.networks.loss import known
from world_model.networks.model import SimulationModel
from world_model.simulation import chance
from world_model.simulation.server import WorldServer

HORIZON = 10
_CAP = 10.0  # one runaway window mustn't outweigh all others


@dataclass(frozen=True)
class Comparison:
    """A real episode beside its prediction, which takes the real value of whatever is `forgiven`."""

    model: SimulationModel
    predicted: Episode
    errors: np.ndarray  # [T, N, F + 2]: by column, then of the status, then of the reward
    step_error: np.ndarray  # [T]: the mean over entities of each one's root mean square error
    motion: float  # error in the change over each window's first step: did the actions have their effect?
    end_errors: np.ndarray  # [windows]: the error at the end of each full window (see `compare`)
    gaps: np.ndarray  # in the shape of `errors`: predicted minus real, in the world's own units
    forgiven: np.ndarray  # in the shape of `errors`: whether it was put down to chance
    chance: float  # the error that was put down to chance, and left out of all the others

    @property
    def regret(self) -> float:
        return float(self.step_error.mean())


def compare(
    model: SimulationModel,
    episodes: Sequence[Episode],
    horizon: int = HORIZON,
    forgive_chance: bool = False,
    units: SimulationModel | None = None,
) -> list[Comparison]:
    """`end_errors` is the mean distance between real and predicted positions, in the world's own units.

    In a world without positions it is the state's error in standard deviations. An episode shorter
    than the horizon is measured at its end. With `forgive_chance`, the prediction takes the real value
    of whatever chance decided. Scales may change from version to version, so to compare two versions,
    measure both in the `units` of one.
    """
    if not episodes:
        return []
    timeline = Timeline(model.spec, episodes)
    rows = timeline.transitions[timeline.step[timeline.transitions] % horizon == 0]
    cuts = np.cumsum([len(episode) for episode in episodes])[:-1]
    measured = _measure(model, timeline, rows, horizon, forgive_chance, units or model)
    fields = [np.split(field.numpy(), cuts) for field in measured]

    comparisons = []
    for episode, *own in zip(episodes, *fields, strict=True):
        values, status, rewards, errors, step_error, motion, gap, gaps, forgiven, luck = own
        ends = status[:, : rewards.shape[1]]
        acting = episode.alive[:-1, : rewards.shape[1]]
        predicted = replace(
            episode,
            values=np.concatenate([episode.values[:1], values]),
            alive=np.concatenate([episode.alive[:1], status == ALIVE]),
            rewards=rewards,
            terminated=(ends == TERMINATED) & acting,
            truncated=(ends == TRUNCATED) & acting,
        )
        end_errors = gap[horizon - 1 :: horizon] if len(gap) >= horizon else gap[-1:]
        motion, luck = float(motion[::horizon].mean()), float(luck.mean())
        comparisons.append(Comparison(model, predicted, errors, step_error, motion, end_errors, gaps, forgiven, luck))
    return comparisons


def mean_error(comparisons: Sequence[Comparison]) -> float:
    """The figure reported as a model's 10-step error."""
    return float(np.concatenate([comparison.end_errors for comparison in comparisons]).mean())


def miss_rate(comparisons: Sequence[Comparison], tolerance: float) -> float:
    """The share of windows that end with some column or status of some entity past the tolerance."""
    ends = [
        comparison.errors[HORIZON - 1 :: HORIZON] if len(comparison.errors) >= HORIZON else comparison.errors[-1:]
        for comparison in comparisons
    ]
    return float((np.concatenate(ends)[..., :-1].max((1, 2)) > tolerance).mean())


def from_starts(
    model: SimulationModel, timeline: Timeline, rows_B: Tensor, steps: int, forgive_chance: bool = False
) -> Tensor:
    """[B]: the regret of the window that starts at each row."""
    lengths_B = timeline.remaining[rows_B].clamp(max=steps)
    errors = _measure(model, timeline, rows_B, steps, forgive_chance, model)[4]
    return torch.segment_reduce(errors, "mean", lengths=lengths_B)


def _measure(
    model: SimulationModel, timeline: Timeline, rows: Tensor, steps: int, forgive: bool, units: SimulationModel
) -> list[Tensor]:
    server, luck = WorldServer(model), chance.outcomes(model, timeline) if forgive else None
    passes = [
        _open_loop(server, timeline, batch, steps, luck, units) for batch in batches(rows, len(model.spec.entities))
    ]
    return [torch.cat(parts) for parts in zip(*passes, strict=True)]


def _open_loop(
    server: WorldServer, timeline: Timeline, rows_B: Tensor, length: int, luck: Tensor | None, units: SimulationModel
) -> list[Tensor]:
    """The prediction and its errors, with one row for each real step. `luck` is from `chance.outcomes`."""
    windows, rows_BT = timeline.windows(rows_B, length), timeline.following(rows_B, length)
    model, state = server.model, windows.start
    continuous, participants = model.encoder.continuous, model.participants
    scale_F = torch.ones(len(model.spec.columns)).index_copy(0, continuous, units.encoder.std)
    change_F = torch.ones(len(model.spec.columns)).index_copy(0, continuous, units.change_scale)
    ceiling_F = torch.ones(len(model.spec.columns)).index_fill(0, continuous, _CAP)
    position = model.spec.position_columns
    moves_N = model.dynamic_NF[:, position].any(-1) if position else model.dynamic_NF.any(-1)

    real_before_BN, steps = state.status_BN, []
    for index in range(windows.valid_BT.shape[1]):
        step = server.step(state, windows.actions_BTPA[:, index])
        state, real_BN = step.state, windows.status_BTN[:, index]
        known_BN = known(real_before_BN, real_BN) & windows.observed(index)
        mask_BNF = known_BN[..., None] & model.dynamic_NF
        real_BNF = windows.values_BTNF[:, index].clone()
        real_BNF[..., continuous] = model.numbers.nearest(real_BNF[..., continuous], state.values_BNF[..., continuous])
        gap_BNF = (state.values_BNF - real_BNF).abs() * mask_BNF
        error_BNF, reward_BP = torch.minimum(gap_BNF / scale_F, ceiling_F), step.reward_BP
        forgiven_BN = torch.zeros_like(error_BNF[..., 0])
        which_BNF = torch.zeros(*forgiven_BN.shape, len(scale_F) + 2, dtype=torch.bool)
        if luck is not None:
            luck_BNF = luck[rows_BT[:, index]] & mask_BNF
            forgiven_BN = (error_BNF * luck_BNF).square().sum(-1)
            swayed_BP = (luck_BNF & (gap_BNF > chance.LEAST * change_F)).any(-1)[:, :participants]
            which_BNF[..., :-2], which_BNF[:, :participants, -1] = luck_BNF & (gap_BNF > 0), swayed_BP
            gap_BNF, error_BNF = gap_BNF * ~luck_BNF, error_BNF * ~luck_BNF
            state = replace(state, values_BNF=torch.where(luck_BNF, windows.values_BTNF[:, index], state.values_BNF))
            # A reward often follows from the outcome.
            reward_BP = torch.where(swayed_BP, windows.rewards_BTP[:, index], reward_BP)
        status_BN = ((state.status_BN != real_BN) & (real_before_BN < TERMINATED)).float()
        off_BN = torch.nn.functional.pad(reward_BP - windows.rewards_BTP[:, index], (0, len(moves_N) - participants))
        missed_BP = units.rewards.error(reward_BP, windows.rewards_BTP[:, index]).clamp(max=_CAP)
        reward_BN = torch.nn.functional.pad(missed_BP, (0, len(moves_N) - participants)) * (real_before_BN == ALIVE)

        columns_BN = mask_BNF.sum(-1)
        squares_BN = error_BNF.square().sum(-1)
        entity_BN = ((squares_BN + reward_BN.square()) / (columns_BN + 1) + status_BN).sqrt()
        motion_BN = torch.minimum(gap_BNF / change_F, ceiling_F).sum(-1) / columns_BN.clamp(min=1)
        end_BN = gap_BNF[..., position].norm(dim=-1) if position else (squares_BN / columns_BN.clamp(min=1)).sqrt()
        counted_BN = (columns_BN > 0) | (status_BN > 0) | (~windows.observed(index) & (reward_BN > 0))
        steps.append(
            (
                state.values_BNF,
                state.status_BN,
                reward_BP,
                torch.cat([error_BNF, status_BN[..., None], reward_BN[..., None]], -1),
                _entity_mean(entity_BN, counted_BN),
                _entity_mean(motion_BN, counted_BN),
                _entity_mean(end_BN, known_BN & moves_N),
                torch.cat([gap_BNF.copysign(state.values_BNF - real_BNF), status_BN[..., None], off_BN[..., None]], -1),
                which_BNF,
                _entity_mean((forgiven_BN / (columns_BN + 1)).sqrt(), counted_BN),
            )
        )
        real_before_BN = real_BN
    return [torch.stack(field, 1)[windows.valid_BT] for field in zip(*steps, strict=True)]


def _entity_mean(values_BN: Tensor, mask_BN: Tensor) -> Tensor:
    return (values_BN * mask_BN).sum(-1) / mask_BN.sum(-1).clamp(min=1)
