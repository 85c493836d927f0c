"""The part of each step that is linear in state and action, solved for in closed form.

Integrating a velocity or applying a thrust is then exact, and the network is left with what is
hard: contacts, limits and other exceptions. The fit is robust, so those exceptions don't bend it.
"""

import torch
from torch import Tensor, nn

from world_model.data.spec import WorldSpec
from world_model.networks.encoding import constant, indices

_MAX_INPUTS = 512
_MAX_PEERS = 8
_REWEIGHTINGS = 12


class LinearPrior(nn.Module):
    """One matrix for each kind.

    Without an adapter an observation describes the other agents too, by convention in slot order. So
    in a small world without positions the others' features are inputs as well, in that order.
    """

    def __init__(self, spec: WorldSpec, features: int, outputs: int) -> None:
        super().__init__()
        count = len(spec.entities)
        with_peers = not spec.position and count <= _MAX_PEERS + 1 and count * features <= _MAX_INPUTS
        seen = [[slot, *(other for other in range(count) if with_peers and other != slot)] for slot in range(count)]
        self.seen_NK = constant(torch.tensor(seen))
        self.kind_N = constant(indices(spec.kind_indices))
        self.weight = nn.Buffer(torch.zeros(len(spec.kinds), len(seen[0]) * features, outputs))
        self.bias = nn.Buffer(torch.zeros(len(spec.kinds), outputs))

    def _inputs(self, features_BND: Tensor) -> Tensor:
        return features_BND if self.seen_NK.shape[1] == 1 else features_BND[:, self.seen_NK].flatten(2)

    def forward(self, features_BND: Tensor) -> Tensor:
        inputs_NBD = self._inputs(features_BND).transpose(0, 1)
        with torch.autocast("cuda" if inputs_NBD.is_cuda else "cpu", enabled=False):  # bf16 would undo its exactness
            return torch.baddbmm(self.bias[self.kind_N, None], inputs_NBD.float(), self.weight[self.kind_N]).transpose(
                0, 1
            )

    def fit(self, features_BND: Tensor, targets_BNC: Tensor, usable_BN: Tensor) -> None:
        """Least absolute deviations, by reweighted ridge regression."""
        inputs_BND = self._inputs(features_BND)
        if inputs_BND.shape[-1] > _MAX_INPUTS or not targets_BNC.shape[-1]:
            return
        for kind in range(len(self.weight)):
            rows_BN = usable_BN & (self.kind_N == kind)
            x = nn.functional.pad(inputs_BND[rows_BN].double(), (0, 1), value=1.0)
            y = targets_BNC[rows_BN].double()
            if len(x) < 4 * x.shape[1]:
                continue
            trust = torch.ones(len(x), 1, dtype=x.dtype)
            for _ in range(_REWEIGHTINGS):
                weighted = (x * trust).T / trust.sum()
                solution = torch.linalg.solve(weighted @ x + 1e-5 * torch.eye(x.shape[1]), weighted @ y)
                trust = 1 / (x @ solution - y).norm(dim=1, keepdim=True).clamp(min=1e-3)
            self.weight[kind], self.bias[kind] = solution[:-1].float(), solution[-1].float()
