"""This module decides whether a schedule or a sensor should start a cycle now."""

from pathlib import Path

from infra.errors import Unavailable
from infra.locks import is_held
from infra.ray_cluster import require_answer
from infra.registry.tables import Document
from prowl import paths
from prowl.config.schema import IN_MEMORY
from prowl.errors import BudgetSpent
from prowl.workspace import Record, Workspace, cycles, inbox, open_workspace

_NOTHING_NEW = "No new captures have been imported."


def reason_to_wait(path: Path, for_captures: bool = False) -> str | None:
    """Automation goes on past `cycles`, until the budget is spent or nothing improves any more.

    With `for_captures`, it goes on only while there are imported captures that no cycle has trained on.
    """
    if is_held(paths.lock_path(path)):
        return "A cycle is running."
    if Record.read(path) is None:
        return _NOTHING_NEW if for_captures else None
    try:
        return _reason_in(path, for_captures)
    except Unavailable as outage:
        return f"Waiting for a server. {outage}"


def next_cycle(path: Path) -> tuple[int, bool]:
    """Returns the registry's open or next cycle, and whether that has begun. The first begins with the base."""
    if Record.read(path) is None:
        return 1, True
    with open_workspace(path) as workspace:
        number = cycles.next_id(workspace)
        return number, number == 1 or len(cycles.all_cycles(workspace)) == number


def require_budget(workspace: Workspace, number: int) -> None:
    """Raises `BudgetSpent` if this cycle has yet to begin, and the budget can't pay for it."""
    if len(cycles.all_cycles(workspace)) < number:
        cycles.planned(workspace, number)


def _reason_in(path: Path, for_captures: bool) -> str | None:
    with open_workspace(path) as workspace:
        if workspace.world_name.startswith(IN_MEMORY):
            return "The world is a callable that can't be imported, so only prowl.train can run its cycles."
        if not (fresh := inbox.untrained(workspace)) and for_captures:
            return _NOTHING_NEW
        if workspace.record.store == "s3":
            _ = workspace.store
        if address := workspace.plain_config.ray.address:
            require_answer(address)
        config, number = workspace.plain_config, cycles.next_id(workspace)
        if len(cycles.all_cycles(workspace)) == number:
            return None  # An open cycle is always worth finishing.
        try:
            require_budget(workspace, number)
        except BudgetSpent as spent:
            return str(spent)
        patience = config.automation.patience
        recent = [
            cycles.result_of(workspace, earlier, "evaluation") or {}
            for earlier in range(max(1, number - patience), number)
        ]
    if not fresh and len(recent) == patience and not any(map(_shows_progress, recent)):
        return (
            f"Progress has stalled: nothing was shown to improve in {patience} cycles. "
            "Raise automation.patience, or launch a cycle by hand."
        )
    return None


def _shows_progress(evaluation: Document) -> bool:
    """Agents also pass when they only match the champion, so theirs must be a gain, and a sure one if it has bounds."""
    gains = (finding.get("low") or finding.get("gain") or 0 for finding in evaluation.get("agents_findings", ()))
    passed = {name for name, verdict in evaluation["verdicts"].items() if verdict == "passed"}
    return "world_model" in passed or ("agents" in passed and any(gain > 0 for gain in gains))
