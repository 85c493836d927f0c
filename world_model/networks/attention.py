"""Attention between entities, over the nearest few and on their relative geometry."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish

from world_model.data.spec import WorldSpec
from world_model.networks.encoding import constant, indices
from world_model.networks.geometry import square, square_index

_RADII = 4  # learned distances for each pair of kinds
_VECTORS = 4  # directed messages
_RANKS = 8


@dataclass(frozen=True)
class Pairs:
    """Each entity's neighbours, and how they stand to it."""

    index_BNK: Tensor
    present_BNK: Tensor
    features_ED: Tensor  # one row for each pair or, on a grid, the index of its offset
    direction_BNKD: Tensor | None


def pick(values_BND: Tensor, index_BNK: Tensor) -> Tensor:
    """[B, N, K, D]: the rows of `values_BND` that `index_BNK` names."""
    batch, count, width = values_BND.shape
    rows = index_BNK + count * torch.arange(batch, device=index_BNK.device)[:, None, None]
    return values_BND.flatten(0, 1).index_select(0, rows.reshape(-1)).view(*index_BNK.shape, width)


class Neighbourhood(nn.Module):
    """Chooses neighbours and describes each pair.

    With positions, a pair is described now and where the linear prior would put it next, against radii
    learned for its two kinds. On a grid it is known by its offset in cells. Without positions,
    neighbours are the closest slots and known by rank.
    """

    def __init__(self, spec: WorldSpec, neighbours: int) -> None:
        super().__init__()
        count, kinds = len(spec.entities), len(spec.kinds)
        self.neighbours = min(neighbours, count - 1)
        self.dimensions = len(spec.position_columns)
        self.sparse = bool(self.dimensions) and self.neighbours < count - 1
        self.width = 3 * self.dimensions + 4 * _RADII + 2 if self.dimensions else _RANKS
        self.kinds = kinds
        self.cell_radius = max(spec.grid.reach, 2) + 1 if spec.grid else 0  # its edge stands for all beyond
        self.kind_N = constant(indices(spec.kind_indices))
        gap_NN = (torch.arange(count)[:, None] - torch.arange(count)).abs().float().fill_diagonal_(torch.inf)
        self.by_slot_NK = constant(gap_NN.argsort(dim=1, stable=True)[:, : self.neighbours].sort(1).values)
        self.self_NN = constant(torch.eye(count) * 1e9)
        self.length: Tensor = nn.Buffer(torch.ones(()))  # the usual distance to the nearest neighbour
        if self.dimensions and not self.cell_radius:
            self.log_radii = nn.Parameter(torch.linspace(-1.6, 0.2, _RADII).repeat_interleave(kinds * kinds))

    def fit(self, position_BND: Tensor, alive_BN: Tensor) -> None:
        nearest_BN = self._separation(position_BND, alive_BN).amin(-1)[alive_BN]
        apart = nearest_BN[(nearest_BN > 0) & (nearest_BN < 1e8)]
        if len(apart):
            self.length = apart.median().sqrt()

    def _separation(self, position_BND: Tensor, alive_BN: Tensor) -> Tensor:
        """[B, N, N] squared distances, huge to oneself and to the absent."""
        total_BNN = self.self_NN + (~alive_BN)[:, None] * 1e9
        for axis_BN in position_BND.unbind(-1):
            total_BNN += (axis_BN[:, :, None] - axis_BN[:, None]).square_()
        return total_BNN

    def nearest(self, position_BND: Tensor, alive_BN: Tensor) -> Sequence[Tensor]:
        """Returns the squared distances and the slots of each entity's neighbours, as [B, N, K] each."""
        return self._separation(position_BND.detach(), alive_BN).topk(self.neighbours, largest=False)

    def forward(
        self, position_BND: Tensor, planned_BND: Tensor, alive_BN: Tensor, nearest: Sequence[Tensor] = ()
    ) -> Pairs:
        index_BNK = self.by_slot_NK.expand(len(alive_BN), -1, -1)
        if self.sparse:
            gaps_BNK, index_BNK = nearest or self.nearest(position_BND, alive_BN)
            present_BNK = gaps_BNK < 1e8
        else:
            present_BNK = alive_BN[:, self.by_slot_NK]
        if not self.dimensions:
            rank_K = torch.arange(self.neighbours, device=alive_BN.device).clamp(max=_RANKS - 1)
            return Pairs(
                index_BNK, present_BNK, nn.functional.one_hot(rank_K, _RANKS).float().repeat(alive_BN.numel(), 1), None
            )

        if self.cell_radius:
            offset_BNKD = pick(position_BND, index_BNK) - position_BND[:, :, None]
            return Pairs(index_BNK, present_BNK, square_index(offset_BNKD, self.cell_radius).flatten(), None)

        # Features lead here, so that each operation runs along the long axis of all pairs. X is now or planned.
        both_BND = torch.cat([position_BND, planned_BND], -1) / self.length
        offset_XDE = (
            (pick(both_BND, index_BNK) - both_BND[:, :, None]).flatten(0, 2).T.contiguous().unflatten(0, (2, -1))
        )
        distance_X1E = (offset_XDE.square().sum(1, keepdim=True) + 1e-8).sqrt()
        direction_XDE = offset_XDE / distance_X1E
        kinds_E = (self.kind_N[:, None] * self.kinds + self.kind_N[index_BNK]).flatten()
        depth_XDE = self.log_radii.exp().view(_RADII, -1).index_select(1, kinds_E) - distance_X1E
        features = [
            direction_XDE.flatten(0, 1),
            4 * (offset_XDE[1] - offset_XDE[0]),
            2 / (1 + distance_X1E[:, 0]),
            (8 * depth_XDE).relu().flatten(0, 1),
            nn.functional.hardsigmoid(48 * depth_XDE).flatten(0, 1),
        ]
        return Pairs(index_BNK, present_BNK, torch.cat(features).T, direction_XDE[0].T.unflatten(0, index_BNK.shape))


class PairAttention(nn.Module):
    """Each neighbour is weighed by its own gate, not a softmax, so that two pushes add up."""

    def __init__(self, width: int, pair_width: int, neighbourhood: Neighbourhood) -> None:
        super().__init__()
        self.ends = nn.Linear(width, 2 * pair_width)
        self.on_grid = bool(neighbourhood.cell_radius)
        self.geometry: nn.Module
        if self.on_grid:
            self.geometry = nn.Embedding(len(square(neighbourhood.cell_radius)), 3 * pair_width)
            nn.init.normal_(self.geometry.weight, std=0.5)
        else:
            self.geometry = nn.Linear(neighbourhood.width, pair_width, bias=False)
        self.mix = nn.Linear(pair_width, pair_width)
        self.weigh = nn.Linear(pair_width, 1 + _VECTORS)
        self.width = pair_width + _VECTORS * neighbourhood.dimensions * (not self.on_grid)

    def forward(self, hidden_BND: Tensor, pairs: Pairs) -> Tensor:
        own_BND, other_BND = self.ends(hidden_BND).chunk(2, -1)
        geometry_BNKD = self.geometry(pairs.features_ED).view(*pairs.index_BNK.shape, -1)
        if self.on_grid:  # the offset chooses which features of each end matter, such as a move toward the other
            own_gain, other_gain, bias = geometry_BNKD.chunk(3, -1)
            pair_BNKD = bias.addcmul(own_gain, own_BND[:, :, None]).addcmul(
                other_gain, pick(other_BND, pairs.index_BNK)
            )
        else:
            pair_BNKD = pick(other_BND, pairs.index_BNK) + own_BND[:, :, None] + geometry_BNKD
        pair_BNKD = self.mix(hardswish(pair_BNKD)).relu_()
        gate, strengths = self.weigh(pair_BNKD).split([1, _VECTORS], -1)
        gate = torch.sigmoid(gate) * pairs.present_BNK[..., None]
        message_BND = (pair_BNKD * gate).sum(2)
        if pairs.direction_BNKD is None:
            return message_BND
        directed = (pairs.direction_BNKD * gate).transpose(-1, -2) @ strengths
        return torch.cat([message_BND, directed.flatten(-2)], -1)
