"""Lets entities whose names keep changing take turns in a fixed number of slots."""

import heapq

import numpy as np

from prowl.captures import names
from prowl.captures.spec import TableSpec
from prowl.captures.spill import SpilledTable


def take_turns(spill: SpilledTable, spec: TableSpec, records: np.ndarray, slots: int, reuse: bool = True) -> np.ndarray:
    """Returns the slot of each record of one kind in one episode. A number from `slots` up means that none was free.

    A newcomer takes an unused slot, or else the one that was left longest ago. With `slots` at 0, as few are used as
    possible.
    """
    steps = np.rint((records["step"] - records["step"].min()) / spec.stride)
    entities, owner = np.unique(records["entity"], return_inverse=True)
    first, last, last_action = np.full(len(entities), np.inf), np.zeros(len(entities)), np.full(len(entities), -1.0)
    np.minimum.at(first, owner, steps)
    np.maximum.at(last, owner, steps)
    np.maximum.at(last_action, owner, np.where(spill.has_action(records), steps, -1))
    # A slot is empty for one state between two entities. An agent's last row is that state, unless it acts there.
    rests = (not spec.actions) | ((last_action >= 0) & ((last_action < last) | ("actions" in spec.arrival)))
    taken = np.zeros(len(entities), np.int64)
    in_use: list[tuple[float, int]] = []
    for index in sorted(range(len(entities)), key=lambda at: (first[at], names.natural(spill.entities[entities[at]]))):
        reusable = reuse and len(in_use) >= max(slots, 1) and in_use[0][0] <= first[index]
        taken[index] = heapq.heappop(in_use)[1] if reusable else len(in_use)
        heapq.heappush(in_use, (last[index] + (1 if rests[index] else 2), int(taken[index])))
    return taken[owner]
