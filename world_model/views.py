"""Views: what each participant observes, computed in batch from the shared state."""

import torch
from torch import Tensor, nn

from world_model.encoding import constant, indices
from world_model.errors import SpecError
from world_model.spec import Others, Own, Role, WorldSpec
from world_model.state import ABSENT, State


class View(nn.Module):
    """The observations of one kind of participant, as rows in the order of `Space.flatten`."""

    def __init__(self, spec: WorldSpec, role: Role) -> None:
        super().__init__()
        self.role = role
        self.slots = constant(indices(role.slots))
        terms = [_Lookup(spec, role, spec.kind(role.name).view)]
        self.terms = nn.ModuleList(terms)
        self.mask_columns = constant(indices(spec.span(role.name, role.mask) if role.mask else ()))
        width = sum(term.width for term in terms)
        if width != role.observations.width:
            raise SpecError(
                f"The view of {role.name!r} has {width} numbers, and its space has {role.observations.width}."
            )

    def forward(self, state: State) -> Tensor:
        """[B, G, O]"""
        parts = [term(state) for term in self.terms]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def mask(self, state: State) -> Tensor:
        """[B, G, actions]: 1 where an action is legal. It has no columns for a kind without masks."""
        return state.values_BNF[:, self.slots[:, None], self.mask_columns]


class _Lookup(nn.Module):
    """A run of terms that copy or subtract cells of the state, as two gathers."""

    def __init__(self, spec: WorldSpec, role: Role, terms: tuple[Own | Others, ...]) -> None:
        super().__init__()
        cells = [[cell for term in terms for cell in _cells(spec, role, slot, term)] for slot in role.slots]
        table = torch.tensor(cells, dtype=torch.long).view(len(role.slots), -1, 3)
        self.width = table.shape[1]
        self.entity_GO = constant(table[..., 0])
        self.cell_GO = constant(table[..., 0] * len(spec.columns) + table[..., 1])
        self.origin_GO = constant(indices(role.slots)[:, None] * len(spec.columns) + table[..., 2].clamp(min=0))
        self.relative_GO = constant((table[..., 2] >= 0).float())
        self.sees_others = any(isinstance(term, Others) for term in terms)

    def forward(self, state: State) -> Tensor:
        flat = state.values_BNF.flatten(1)
        if not self.sees_others:
            return flat[:, self.cell_GO]
        seen_BGO = flat[:, self.cell_GO] - flat[:, self.origin_GO] * self.relative_GO
        return seen_BGO * (state.status_BN != ABSENT)[:, self.entity_GO]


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


def views_of(spec: WorldSpec, device: torch.device | str = "cpu") -> list[View]:
    return [View(spec, role).to(device) for role in spec.roles]
