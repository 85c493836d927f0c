"""The shared state as PPO's critics see it."""

import torch
from torch import Tensor

from world_model.data.state import ALIVE
from world_model.networks.encoding import squash
from world_model.networks.model import SimulationModel

_MOST_NUMBERS = 192  # A larger state is given as a mean for each kind.


class SharedState:
    """Gives every entity's standardised properties, and whether it is present, as one row."""

    def __init__(self, model: SimulationModel) -> None:
        self._features, has_ND = model.features, torch.nn.functional.pad(model.features.has_ND, (0, 1), value=1.0)
        kind_KN = model.features.kind_ND.T
        fits = has_ND.sum() <= _MOST_NUMBERS
        self._mix_GN = (
            torch.eye(len(has_ND), device=has_ND.device) if fits else kind_KN / kind_KN.sum(1, True).clamp(min=1)
        )
        self._used = torch.nonzero((self._mix_GN @ has_ND).flatten())[:, 0]
        self.width = len(self._used)

    def __call__(self, values_NF: Tensor, status_N: Tensor) -> Tensor:
        alive_N1 = (status_N == ALIVE)[..., None].float()
        features_ND = torch.cat([squash(self._features.columns(values_NF)) * alive_N1, alive_N1], -1)
        return (self._mix_GN @ features_ND).flatten(-2).index_select(-1, self._used)
