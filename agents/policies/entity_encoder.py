"""Features for a view that lists entities, however many of them are in sight."""

import torch
from torch import Tensor, nn

from world_model.data.spec import Listing, Role
from world_model.networks.encoding import ColumnEncoder, columns_at, constant, indices, squash

_TOKEN_WIDTH = 24


class ListingAttention(nn.Module):
    """Pools the rows that are present, favouring near ones. Its weights don't depend on their number or order."""

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self.listing = listing
        self.token = nn.Linear(listing.row_width + 2 * listing.dimensions, _TOKEN_WIDTH)
        self.score = nn.Linear(_TOKEN_WIDTH, 1)

    def forward(self, rows_BKD: Tensor) -> Tensor:
        present_BK1, offset_BKD = rows_BKD[..., :1], rows_BKD[..., 1 : 1 + self.listing.dimensions]
        gap_BKD = offset_BKD.abs() * (5 / self.listing.radius)
        tokens_BKD = self.token(torch.cat([0.5 * rows_BKD, offset_BKD.sign(), (2 - gap_BKD).relu()], -1)).relu()
        weights_BK1 = (self.score(tokens_BKD) + 5 - gap_BKD.sum(-1, keepdim=True)).clamp(max=20).exp() * present_BK1
        return (tokens_BKD * (weights_BK1 / (weights_BK1.sum(-2, keepdim=True) + 1e-3))).sum(-2)


class EntityEncoder(nn.Module):
    """Takes an observation, followed by the listings of the one before: what has just left sight, or moved."""

    def __init__(self, role: Role, width: int) -> None:
        super().__init__()
        listed = [column for listing in role.listings for column in range(listing.start, listing.start + listing.width)]
        plain = sorted(set(range(role.observations.width)) - set(listed))
        self.remembered, self.plain = constant(indices(listed)), constant(indices(plain))
        self.columns = ColumnEncoder([role.observations.columns[index] for index in plain])
        self.listings, self.now = role.listings, role.observations.width
        self.attention = nn.ModuleList(ListingAttention(listing) for listing in role.listings)
        self.merge = nn.Linear(self.columns.width + 2 * _TOKEN_WIDTH * len(role.listings), width)
        self.width = width

    def fit(self, values_BO: Tensor, mask_BO: Tensor) -> None:
        self.columns.fit(values_BO[:, self.plain], mask_BO[:, self.plain])

    def forward(self, inputs: Tensor) -> Tensor:
        parts, earlier = [self.columns(columns_at(inputs, self.plain))], self.now
        parts[0][..., : len(self.columns.continuous)] = squash(parts[0][..., : len(self.columns.continuous)])
        for listing, attention in zip(self.listings, self.attention, strict=True):
            both = torch.stack([inputs[..., start : start + listing.width] for start in (listing.start, earlier)], -2)
            parts.append(attention(both.unflatten(-1, (-1, listing.row_width))).flatten(-2))
            earlier += listing.width
        return nn.functional.hardswish(self.merge(torch.cat(parts, -1)))
