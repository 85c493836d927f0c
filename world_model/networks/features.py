"""What the simulation model knows about each entity, before it looks at the others."""

import torch
from torch import Tensor, nn

from world_model.data.spec import WorldSpec
from world_model.data.state import State
from world_model.networks.encoding import ActionEncoder, ColumnEncoder, constant, squash
from world_model.networks.geometry import tiles_around

CLOCK_BUMPS = 32


def clock_features(step_B: Tensor, clock: int) -> Tensor:
    """[B, CLOCK_BUMPS]: the step number, as overlapping bumps over the first `clock` steps."""
    time_B1 = (step_B[:, None] * min(1.0, CLOCK_BUMPS / clock)).clamp(max=CLOCK_BUMPS - 1)
    return (1 - (time_B1 - torch.arange(CLOCK_BUMPS, device=step_B.device)).abs()).relu()


class EntityFeatures(nn.Module):
    def __init__(self, spec: WorldSpec, remembers: bool = False) -> None:
        """In a model that `remembers`, they hold only the last step. Its memory attends to the rest."""
        super().__init__()
        self.spec, self.history = spec, 1 if remembers else spec.history
        self.columns, self.actions = ColumnEncoder(spec.columns), ActionEncoder(spec)
        self.kind_ND = constant(nn.functional.one_hot(torch.tensor(spec.kind_indices), len(spec.kinds)).float())
        has_NF = torch.from_numpy(spec.column_mask())
        has_NF[:, spec.cell_columns] = False  # on a grid only offsets matter, so one model serves maps of any size
        self.has_ND = constant(has_NF[:, self.columns.sources].float())
        self.present_width = self.columns.width + self.actions.width
        self.width = self.present_width * (1 + self.history) + len(spec.kinds) + 1
        self.width += bool(spec.history) + CLOCK_BUMPS * bool(spec.clock)
        if spec.grid:
            self.tile_codes = constant(torch.eye(len(spec.grid.tiles)))
            self.width += (2 * spec.grid.reach + 1) ** 2 * len(spec.grid.tiles)

    def present(self, state: State, actions_BPA: Tensor) -> Tensor:
        """Its properties and its action."""
        features_BND = torch.cat([self.columns(state.values_BNF) * self.has_ND, self.actions(actions_BPA)], -1)
        return features_BND * state.alive_BN[..., None]

    def context(self, state: State, present_BND: Tensor, position_BND: Tensor, change_scale_C: Tensor) -> list[Tensor]:
        """Its kind, its recent changes and actions, the clock, and the tiles within its reach."""
        batch, count, _ = present_BND.shape
        spec, alive_BN1, device = self.spec, state.alive_BN[..., None].float(), present_BND.device
        context = [self.kind_ND.expand(batch, -1, -1), alive_BN1]
        if spec.history:
            state = state.with_history(self.history)
            earlier_BHND = self.columns(state.past_values_BHNF) * self.has_ND
            changes_BHND = present_BND[:, None, :, : self.columns.width] - earlier_BHND
            gain_D = torch.ones(self.columns.width, device=device)
            gain_D[: len(change_scale_C)] = self.columns.std / change_scale_C
            happened_BH = state.happened_BH
            past_BHND = torch.cat([squash(changes_BHND * gain_D), self.actions(state.past_actions_BHPA)], -1)
            context.append((past_BHND * happened_BH[..., None, None]).transpose(1, 2).flatten(2) * alive_BN1)
            context.append(happened_BH[:, :1, None].float().expand(-1, count, -1))
        if spec.clock:
            context.append(4 * clock_features(state.step_B, spec.clock)[:, None].expand(-1, count, -1))
        if spec.grid:
            tiles = tiles_around(state.tiles_BXY, position_BND, spec.grid.reach)
            context.append(self.tile_codes.index_select(0, tiles.flatten().int()).view(batch, count, -1))
        return context
