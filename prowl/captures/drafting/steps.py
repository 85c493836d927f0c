"""Finds the column of steps in a table whose headers don't name one, by what its first rows hold."""

from collections.abc import Iterator

import numpy as np

from prowl.captures.cells import Numbers
from prowl.captures.drafting.profiles import Profile
from prowl.captures.tables.base import Batch, Table
from prowl.errors import BadCaptures

_NEARLY_ALL, _MOST = 0.9, 2 / 3  # A few wrong rows mustn't hide the steps: the import names those rows.


def guess_roles(table: Table, known: dict[str, str], leading: dict[str, Profile], times: list[str]) -> dict[str, str]:
    """Returns the step's column, with any that is also needed to tell rows apart, or nothing if rows are the steps.

    `leading` has the first columns of the table, as far as they may be counts or names.
    """
    has_flag = known.keys() & {"start", "terminated", "truncated"}
    columns = dict.fromkeys([*known.values(), *leading, *times])
    if not columns or (batch := next(table.batches(list(columns)), None)) is None:
        return {}
    for guess in _guesses(known, {} if has_flag else leading, times):
        try:
            if _tells_rows_apart(table, batch, known | guess, guess["step"] in times):
                return guess
        except BadCaptures:
            if not (has_flag or "episode" in known):
                return guess  # Only these times could show a pause or another order, so the import names the cell.
    return {}


def _guesses(known: dict[str, str], leading: dict[str, Profile], times: list[str]) -> Iterator[dict[str, str]]:
    """Yields the simplest guess first. Tables begin with the episode, the step and the entity, in that order."""
    names = [column for column, profile in leading.items() if profile.whole and column not in times]
    for roles in (["step"], ["episode", "step"], ["step", "entity"], ["episode", "step", "entity"]):
        others = [role for role in roles if role != "step"]
        if known.keys() & roles:
            continue
        if len(names) >= len(others):
            yield from ({**dict(zip(others, names, strict=False)), "step": time} for time in times)
        guess = dict(zip(roles, leading, strict=False))
        if len(guess) == len(roles) and all(guess[role] in names for role in others):
            step = leading[guess["step"]]
            if step.readable and (step.whole or step.low == 0):
                yield guess


def _tells_rows_apart(table: Table, batch: Batch, roles: dict[str, str], is_time: bool) -> bool:
    """Says whether these roles give each row a step of its own, and most rows a next one."""
    numbers = Numbers(table, None).read(batch, roles["step"], time=True)
    filled = ~np.isnan(numbers)
    distinct, steps = np.unique(numbers[filled], return_inverse=True)
    gaps = np.diff(distinct)
    if not len(gaps) or not (is_time or np.isclose(gaps, np.median(gaps)).mean() >= _NEARLY_ALL):
        return False
    owners = {
        role: batch.cells[roles[role]].filter(filled).to_pylist() for role in ("episode", "entity") if role in roles
    }
    if not owners and (np.diff(steps) > 0).mean() >= _MOST:  # Steps may begin again.
        return True
    rows, next_rows = (set(zip(steps + ahead, *owners.values(), strict=True)) for ahead in (0, 1))
    return len(rows) >= _NEARLY_ALL * len(steps) and 2 * len(rows & next_rows) >= len(rows)
