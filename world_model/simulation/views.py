"""Views: what each participant observes, computed in batch from the shared state."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from world_model.data.declarations import Nearest, Others, Own, Surroundings
from world_model.data.spec import Role, WorldSpec
from world_model.data.state import ABSENT, State
from world_model.devices import is_free_to_read
from world_model.errors import SpecError
from world_model.networks.attention import pick
from world_model.networks.encoding import columns_at, constant, indices
from world_model.networks.geometry import LineOfSight, Shown, square, square_index, tiles_around


class View(nn.Module):
    """The observations of one kind of participant, as rows in the order of `Space.flatten`."""

    def __init__(self, spec: WorldSpec, role: Role) -> None:
        super().__init__()
        self.role, self.position_columns = role, constant(indices(spec.position_columns))
        self.slots = constant(indices(role.slots))
        self.mask_columns = constant(indices(spec.span(role.name, role.mask) if role.mask else ()))
        declared = spec.kind(role.name).view
        width = sum(spec.term_width(role.name, term) for term in declared)
        if width != role.observations.width:
            raise SpecError(
                f"The view of {role.name!r} has {width} numbers, and its space has {role.observations.width}."
            )
        radii = [int(term.radius) for term in declared if isinstance(term, Nearest | Surroundings)]
        self.sight = LineOfSight(spec, max(radii)) if spec.grid and radii else None
        self.terms = nn.ModuleList()
        for spatial, run in itertools.groupby(declared, lambda term: isinstance(term, Nearest | Surroundings)):
            terms = list(run)
            if not spatial:
                self.terms.append(_Lookup(spec, role, [term for term in terms if isinstance(term, Own | Others)]))
            for term in terms:
                if isinstance(term, Nearest):
                    self.terms.append(_NearestRows(spec, role, term, max(radii)))
                elif isinstance(term, Surroundings):
                    self.terms.append(_Tiles(spec, role, term, max(radii)))

    def forward(self, state: State) -> Tensor:
        """[B, G, O]"""
        visible_BGD = None
        if self.sight:
            visible_BGD = self.sight(state.tiles_BXY, state.values_BNF[:, self.slots][..., self.position_columns])
        parts = [term(state, visible_BGD) for term in self.terms]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def mask(self, state: State) -> Tensor:
        """[B, G, actions]: 1 where an action is legal. It has no columns for a kind without masks."""
        return state.values_BNF[:, self.slots[:, None], self.mask_columns]


class _Lookup(nn.Module):
    """A run of terms that copy or subtract cells of the state, as two gathers."""

    def __init__(self, spec: WorldSpec, role: Role, terms: Sequence[Own | Others]) -> None:
        super().__init__()
        cells = [[cell for term in terms for cell in _cells(spec, role, slot, term)] for slot in role.slots]
        table = torch.tensor(cells, dtype=torch.long).view(len(role.slots), -1, 3)
        self.entity_GO = constant(table[..., 0])
        self.cell_GO = constant(table[..., 0] * len(spec.columns) + table[..., 1])
        self.origin_GO = constant(indices(role.slots)[:, None] * len(spec.columns) + table[..., 2].clamp(min=0))
        self.relative_GO = constant((table[..., 2] >= 0).float())
        self.sees_others = any(isinstance(term, Others) for term in terms)

    def forward(self, state: State, visible_BGD: Tensor | None) -> Tensor:
        flat = state.values_BNF.flatten(1)
        if not self.sees_others:
            return _at(flat, self.cell_GO)
        seen_BGO = _at(flat, self.cell_GO).addcmul_(_at(flat, self.origin_GO), self.relative_GO, value=-1)
        absent_BN = state.status_BN == ABSENT
        if is_free_to_read(absent_BN) and not absent_BN.any():
            return seen_BGO
        return seen_BGO.masked_fill_(_at(absent_BN, self.entity_GO), 0)


def _at(values_BD: Tensor, index_GO: Tensor) -> Tensor:
    return columns_at(values_BD, index_GO.flatten()).unflatten(1, index_GO.shape)


def _cells(spec: WorldSpec, role: Role, slot: int, term: Own | Others) -> list[tuple[int, int, int]]:
    """(entity, column, the observer's column to subtract or -1) for each number of a term."""
    if isinstance(term, Own):
        return [(slot, column, -1) for column in spec.span(role.name, term.property)]
    return [
        (other, column, spec.span(role.name, term.property)[index] if term.relative else -1)
        for other in spec.slots(*term.kinds)
        if other != slot
        for index, column in enumerate(spec.span(spec.entities[other].kind, term.property))
    ]


class _NearestRows(nn.Module):
    """S counts the entities of the term's kinds."""

    def __init__(self, spec: WorldSpec, role: Role, term: Nearest, sight_radius: int) -> None:
        super().__init__()
        self.term, self.sight_radius = term, sight_radius
        self.position_columns = constant(indices(spec.position_columns))
        self.shown = Shown(spec)
        self.observers, self.subjects = constant(indices(role.slots)), constant(indices(spec.slots(*term.kinds)))
        self.other_GS = constant(self.observers[:, None] != self.subjects)
        self.kind_SD = constant(
            torch.tensor([[float(each.kind == kind) for kind in term.kinds] for each in spec.entities])[self.subjects]
        )
        self.columns = constant(
            indices([column for name in term.properties for column in spec.shared_span(term.kinds, name)])
        )

    def forward(self, state: State, visible_BGD: Tensor | None) -> Tensor:
        position_DBN = state.values_BNF.permute(2, 0, 1)[self.position_columns]
        offset_DBGS = position_DBN[:, :, None, self.subjects] - position_DBN[:, :, self.observers, None]
        seen_BGS = (
            self.shown(state)[:, None, self.subjects] & self.other_GS & (offset_DBGS.abs().amax(0) <= self.term.radius)
        )
        if visible_BGD is not None:
            seen_BGS &= visible_BGD.gather(-1, square_index(offset_DBGS.permute(1, 2, 3, 0), self.sight_radius))
        distance_BGS = offset_DBGS.square().sum(0).masked_fill_(~seen_BGS, torch.inf)
        order_BGK = distance_BGS.argsort(dim=-1, stable=True)[..., : self.term.count]

        facts_BSD = torch.cat(
            [self.kind_SD.expand(len(state), -1, -1), state.values_BNF[:, self.subjects][..., self.columns]], -1
        )
        present_BGK1 = seen_BGS.gather(-1, order_BGK)[..., None].float()
        offset_BGKD = offset_DBGS.gather(-1, order_BGK.expand(len(offset_DBGS), -1, -1, -1)).permute(1, 2, 3, 0)
        rows_BGKD = torch.cat([present_BGK1, offset_BGKD, pick(facts_BSD, order_BGK)], -1) * present_BGK1
        return nn.functional.pad(rows_BGKD, (0, 0, 0, self.term.count - order_BGK.shape[-1])).flatten(2)


class _Tiles(nn.Module):
    def __init__(self, spec: WorldSpec, role: Role, term: Surroundings, sight_radius: int) -> None:
        super().__init__()
        if spec.grid is None:
            raise SpecError(f"The view of {role.name!r} has Surroundings, and the world has no grid.")
        self.radius, self.unseen = term.radius, len(spec.grid.tiles)
        self.position_columns = constant(indices(spec.position_columns))
        self.observers = constant(indices(role.slots))
        self.in_sight = constant(square_index(square(term.radius), sight_radius))

    def forward(self, state: State, visible_BGD: Tensor) -> Tensor:
        tiles_BGD = tiles_around(
            state.tiles_BXY, state.values_BNF[:, self.observers][..., self.position_columns], self.radius
        )
        return torch.where(visible_BGD[..., self.in_sight], tiles_BGD, self.unseen).float()


def views_of(spec: WorldSpec, device: torch.device | str = "cpu") -> list[View]:
    return [View(spec, role).to(device) for role in spec.roles]
