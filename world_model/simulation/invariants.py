"""Measuring the invariants that a spec declares."""

import torch
from torch import Tensor

from world_model.data.declarations import Apart, OffTiles
from world_model.data.spec import WorldSpec
from world_model.data.state import State
from world_model.networks.geometry import Shown, tile_flags, tiles_around


def broken(spec: WorldSpec, state: State) -> Tensor:
    """[B, N]: the entities that exist and break at least one invariant."""
    found_BN, shown_BN = torch.zeros_like(state.alive_BN), Shown(spec)(state)
    for invariant in spec.invariants:
        slots = list(spec.slots(*invariant.kinds))
        if not slots:
            continue
        position_BGD = state.values_BNF[:, slots][..., spec.position_columns]
        if isinstance(invariant, OffTiles):
            breaks_BG = tile_flags(spec, invariant.tiles)[tiles_around(state.tiles_BXY, position_BGD, 0)[..., 0].long()]
        elif isinstance(invariant, Apart):
            close_BGG = (position_BGD[:, :, None] - position_BGD[:, None]).norm(dim=-1) < invariant.distance
            breaks_BG = shown_BN[:, slots] & ((close_BGG & shown_BN[:, None, slots]).sum(-1) > 1)
        else:
            columns = [spec.span(spec.entities[slot].kind, invariant.range.property)[0] for slot in slots]
            value_BG = state.values_BNF[:, slots, columns]
            breaks_BG = (value_BG < invariant.range.low) | (value_BG > invariant.range.high)
        found_BN[:, slots] |= breaks_BG
    return found_BN & state.alive_BN
