"""The ledger is the one count of real steps.

Steps are written down before they are taken, a block at a time, and the unused part is returned
afterwards. So the count is exact, except that a killed run is charged for up to one block too many
for each instance of the reference.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sql

from infra.registry.tables import Spending
from prowl.errors import BudgetSpent
from prowl.workspace import Workspace

TEST = "test"  # the only purpose outside the budget
PROBE = "probe"
REPAIR = "repair"  # A repair brings its own steps, which are added to the budget.
BLOCK = 25


def entries(workspace: Workspace) -> list[Spending]:
    with workspace.registry.transaction() as tx:
        return tx.all(Spending)


def spent(workspace: Workspace) -> int:
    """Returns the real steps that count against the budget that the settings give."""
    return sum(entry.steps for entry in entries(workspace) if entry.purpose not in (TEST, REPAIR))


class Meter:
    """A meter charges real steps to the ledger, and refuses them once the budget is spent."""

    def __init__(self, charge: Callable[[int], None], available: float) -> None:
        self.available = available
        self._charge, self._prepaid, self._lock = charge, 0, threading.Lock()

    def count(self) -> None:
        """Pays for the step that is about to be taken."""
        if self.available < 1:
            raise BudgetSpent("The budget is spent. Raise budget.real_steps to go on.")
        if not self._prepaid:
            block = int(min(BLOCK, self.available))
            self._charge(block)
            self._prepaid = block
        self._prepaid -= 1
        self.available -= 1

    def take(self, wanted: int) -> int:
        """Pays for up to a block of steps, which are taken elsewhere. Any thread may call it."""
        with self._lock:
            if steps := int(min(wanted, BLOCK, self.available)):
                self._charge(steps)
                self.available -= steps
            return steps

    def give_back(self, steps: int) -> None:
        with self._lock:
            if steps:
                self._charge(-steps)
                self.available += steps

    def settle(self) -> None:
        if self._prepaid:
            self._charge(-self._prepaid)
            self._prepaid = 0


@contextmanager
def metered(workspace: Workspace, cycle: int, purpose: str, budget: int | None) -> Iterator[Meter]:
    """Gives a meter that refuses any step past `budget`. Only test episodes go without a budget."""
    assert (budget is None) == (purpose == TEST)

    def charge(steps: int) -> None:
        with workspace.registry.transaction() as tx:
            entry = sql.update(Spending).filter_by(workspace=tx.workspace, cycle=cycle, purpose=purpose)
            if not tx.session.connection().execute(entry.values(steps=Spending.steps + steps)).rowcount:
                tx.add(Spending(cycle=cycle, purpose=purpose, steps=steps))

    meter = Meter(charge, float("inf") if budget is None else budget - spent(workspace))
    try:
        yield meter
    finally:
        meter.settle()
