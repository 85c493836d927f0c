"""A small network predicts the `info` fields that a user names, such as `crashed` or `speed`.

It reads a step that has already been taken, so it can be added to any simulation model without changing that model.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, hardswish, smooth_l1_loss

from world_model.data.episode import Episode, pad_last_step
from world_model.data.spec import WorldSpec
from world_model.data.state import TERMINATED
from world_model.data.timeline import Timeline, batches
from world_model.errors import SpecError
from world_model.networks.encoding import ActionEncoder, ColumnEncoder, constant, masked_moments, squash
from world_model.networks.perceptron import zero_linear

_WIDTH, _STEPS, _BATCH, _RATE, _DECAY = 64, 600, 256, 1e-2, 0.1
_ENDING_GAIN = 8.0  # A flag often just names the cause of an ending, which is then the first thing that is learned.
_SCALED_BY = 4096  # steps


class InfoModel(nn.Module):
    """I counts the fields. A field that was only ever 0 or 1 is one of `flags`, and is predicted as true or false."""

    def __init__(self, spec: WorldSpec, names: Sequence[str], flags: Sequence[str]) -> None:
        super().__init__()
        self.names, self.flags, self.participants = list(names), list(flags), len(spec.participants)
        self.columns, self.actions = ColumnEncoder(spec.columns), ActionEncoder(spec)
        self.kind_ND = constant(nn.functional.one_hot(torch.tensor(spec.kind_indices), len(spec.kinds)).float())
        self.flag_I = constant(torch.tensor([name in flags for name in names]))
        self.change_scale_F: Tensor = nn.Buffer(torch.ones(len(spec.columns)))
        self.mean_I: Tensor = nn.Buffer(torch.zeros(len(names)))
        self.std_I: Tensor = nn.Buffer(torch.ones(len(names)))
        inputs = self.columns.width + len(spec.columns) + self.actions.width + len(spec.kinds) + 1
        self.embed, self.merge = nn.Linear(inputs, _WIDTH), nn.Linear(2 * _WIDTH, _WIDTH)
        self.output = zero_linear(inputs + _WIDTH, len(names))

    def forward(self, before_BNF: Tensor, actions_BPA: Tensor, after_BNF: Tensor, status_BN: Tensor) -> Tensor:
        """Returns each participant's fields after a step, as [B, P, I]. A flag is 0 or 1."""
        outputs_BPI = self.standardised(before_BNF, actions_BPA, after_BNF, status_BN)
        return torch.where(self.flag_I, (outputs_BPI > 0).float(), outputs_BPI * self.std_I + self.mean_I)

    def standardised(self, before_BNF: Tensor, actions_BPA: Tensor, after_BNF: Tensor, status_BN: Tensor) -> Tensor:
        """Returns the logit of each flag, and each number in standard deviations."""
        parts = (
            self.columns(after_BNF),
            squash((after_BNF - before_BNF) / self.change_scale_F),
            self.actions(actions_BPA),
            self.kind_ND.expand(len(after_BNF), -1, -1),
            _ENDING_GAIN * (status_BN == TERMINATED)[..., None].float(),
        )
        inputs_BND = torch.cat(parts, -1)
        own_BND = hardswish(self.embed(inputs_BND))
        hidden_BND = hardswish(self.merge(torch.cat([own_BND, own_BND.mean(1, True).expand_as(own_BND)], -1)))
        return self.output(torch.cat([inputs_BND, hidden_BND], -1))[:, : self.participants]


def fit_infos(spec: WorldSpec, episodes: Sequence[Episode], names: Sequence[str], seed: int) -> InfoModel:
    """Trains a new model on the steps of these episodes on which the simulator reported the fields."""
    require_recorded(episodes, names)
    timeline, targets_RPI = Timeline(spec, episodes), _targets(episodes, names)
    known_RPI = ~targets_RPI.isnan()
    rows_R, targets_RPI = torch.nonzero(known_RPI.flatten(1).any(1))[:, 0], targets_RPI.nan_to_num()
    binary_I = ((targets_RPI == 0) | (targets_RPI == 1)).flatten(0, 1).all(0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = InfoModel(spec, names, [name for name, binary in zip(names, binary_I, strict=True) if binary])
        before_BNF, _, after_BNF, _ = _steps(timeline, timeline.spread(_SCALED_BY))
        everywhere_BF = torch.ones_like(after_BNF.flatten(0, 1), dtype=torch.bool)
        model.columns.fit(after_BNF.flatten(0, 1), everywhere_BF)
        model.change_scale_F = masked_moments((after_BNF - before_BNF).flatten(0, 1), everywhere_BF)[1]
        model.mean_I, model.std_I = masked_moments(targets_RPI.flatten(0, 1), known_RPI.flatten(0, 1))
        optimizer = torch.optim.AdamW(model.parameters(), _RATE, weight_decay=_DECAY)
        for step in range(_STEPS):
            rows_B = rows_R[torch.randint(len(rows_R), (max(32, _BATCH // len(spec.entities)),))]
            outputs_BPI, real_BPI = model.standardised(*_steps(timeline, rows_B)), targets_RPI[rows_B]
            loss_BPI = torch.where(
                model.flag_I,
                binary_cross_entropy_with_logits(outputs_BPI, real_BPI * model.flag_I, reduction="none"),
                smooth_l1_loss(outputs_BPI, (real_BPI - model.mean_I) / model.std_I, reduction="none"),
            )
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimizer.zero_grad()
            (loss_BPI * known_RPI[rows_B]).mean().backward()
            optimizer.step()
    return model


def require_recorded(episodes: Sequence[Episode], names: Sequence[str]) -> None:
    recorded = sorted({name for episode in episodes for name in episode.step_infos})
    if missing := [name for name in names if name not in recorded]:
        raise SpecError(
            f"world.infos names {missing[0]!r}, and no real step has such a number or flag in its info. "
            f"Those that were recorded: {', '.join(recorded) or 'none'}."
        )


@torch.no_grad()
def info_errors(model: InfoModel, spec: WorldSpec, episodes: Sequence[Episode]) -> dict[str, float]:
    """Returns each field's mean absolute error on real steps. For a flag, that is the share that it gets wrong."""
    if not episodes:
        return {}
    timeline, targets_RPI = Timeline(spec, episodes), _targets(episodes, model.names)
    passes = batches(timeline.transitions, len(spec.entities))
    errors_BPI = torch.cat([(model(*_steps(timeline, rows_B)) - targets_RPI[rows_B]).abs() for rows_B in passes])
    errors = zip(model.names, errors_BPI.nanmean((0, 1)).tolist(), strict=True)
    return {name: error for name, error in errors if not np.isnan(error)}


def _steps(timeline: Timeline, rows_B: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return timeline.values[rows_B], timeline.actions[rows_B], timeline.values[rows_B + 1], timeline.status[rows_B + 1]


def _targets(episodes: Sequence[Episode], names: Sequence[str]) -> Tensor:
    """Returns the fields for each row of the episodes' timeline, with NaN where none was reported."""
    tables = []
    for episode in episodes:
        unreported = np.full_like(episode.rewards, np.nan)
        tables.append(pad_last_step(np.stack([episode.step_infos.get(name, unreported) for name in names], -1), np.nan))
    return torch.from_numpy(np.concatenate(tables))
