"""Attention over recent steps is the memory of a simulation model, or of a policy, in a world with hidden state."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish

from world_model.data.properties import Column
from world_model.data.spec import WorldSpec
from world_model.data.state import State
from world_model.networks.encoding import ActionEncoder, ColumnEncoder, squash

NUMBER = Column("", "", 0, -torch.inf, torch.inf)
_HEADS = 4
_AGE_GAIN = 8.0  # lets a head settle on one delay in few gradient steps
_FOCUS = 4.0  # is added to the score of the step that a head is pointed at
_NEVER = 30.0  # is taken from the score of a step that didn't happen


class StepAttention(nn.Module):
    """Pools a window of steps. Each head chooses among them by what they hold and by how long ago they were."""

    def __init__(self, columns: Sequence[Column], steps: int, width: int) -> None:
        super().__init__()
        self.encoder, self.width = ColumnEncoder(columns), width
        self.token = nn.Linear(self.encoder.width, width)
        self.age_HD = nn.Parameter(0.3 * torch.randn(steps, width))
        self.score = nn.Linear(width, _HEADS)
        self.age_score_HK = nn.Parameter(torch.zeros(steps, _HEADS))

    def fit(self, steps_BD: Tensor) -> None:
        """Fits the normaliser to these real steps."""
        self.encoder.fit(steps_BD, torch.ones_like(steps_BD, dtype=torch.bool))

    def refit(self, steps_BD: Tensor) -> None:
        """Fits it again. That rescales the tokens' weights, so that they stay about as they were."""
        self.encoder.refit(steps_BD, torch.ones_like(steps_BD, dtype=torch.bool), [self.token])

    @torch.no_grad()
    def focus(self, delay: int) -> None:
        """Points half of the heads at the step so long ago. Training would take several times longer to find it."""
        self.age_score_HK[delay - 1, : _HEADS // 2] = _FOCUS / _AGE_GAIN

    def forward(self, steps_HD: Tensor, happened_H1: Tensor) -> Tensor:
        """The newest step comes first. Any leading axes are a batch."""
        tokens_HD = hardswish(squash(self.token(self.encoder(steps_HD))) + self.age_HD)
        scores_HK = self.score(tokens_HD) + _AGE_GAIN * self.age_score_HK + _NEVER * (happened_H1 - 1)
        weights_HK1 = (scores_HK.softmax(-2) * happened_H1)[..., None]
        return 2 * (tokens_HD.unflatten(-1, (_HEADS, -1)) * weights_HK1).sum(-3).flatten(-2)


class ModelMemory(nn.Module):
    """What a simulation model recalls of the states and actions that a `State` carries.

    It is `joint` in a dense model, whose tokens are whole steps. Otherwise each entity attends to its own past.
    """

    def __init__(self, spec: WorldSpec, joint: bool) -> None:
        super().__init__()
        self.actions, self.joint, self.steps = ActionEncoder(spec), joint, spec.history
        columns = [*spec.columns, *[NUMBER] * self.actions.width] * (len(spec.entities) if joint else 1)
        self.width = 64 if len(columns) > 16 else 32
        self.attention = StepAttention(columns, self.steps, self.width)
        self.fitted: Tensor = nn.Buffer(torch.tensor(False))

    def follow(self, state: State, actions_BPA: Tensor) -> None:
        """Fits the normaliser to these real steps."""
        steps_BD = self._steps(state.values_BNF[:, None], actions_BPA[:, None]).flatten(0, 2)
        (self.attention.refit if self.fitted else self.attention.fit)(steps_BD)
        self.fitted.fill_(True)

    def forward(self, state: State) -> Tensor:
        """[B, N, D], or [B, 1, D] if it is joint."""
        state = state.with_history(self.steps)
        happened_B1H1 = state.happened_BH[:, None, :, None].float()
        return self.attention(self._steps(state.past_values_BHNF, state.past_actions_BHPA), happened_B1H1)

    def _steps(self, values_BHNF: Tensor, actions_BHPA: Tensor) -> Tensor:
        steps_BHND = torch.cat([values_BHNF, self.actions(actions_BHPA)], -1)
        return steps_BHND.flatten(2)[:, None] if self.joint else steps_BHND.transpose(1, 2)
