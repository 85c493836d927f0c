"""The budget of real steps is shared out by cycle and purpose.

Two things are never trained on: validation episodes (at most 9% of the budget) and the last
evaluation (at most 6%).
"""

import math

from infra.registry.tables import Cycle
from prowl.config.schema import Config
from prowl.errors import BudgetSpent, ConfigError
from prowl.workspace import Workspace, ledger

MIN_CAPTURES, MIN_CYCLE = 160, 100
VALIDATION_SHARE = 0.09  # at most
_PROBES_LEFT_OUT = 40  # steps
_BASE_EVALUATION = 0.04  # of the budget
_EVALUATION_OF_CYCLE, _EVALUATION_OF_BUDGET = 0.35, 0.06
_WHOLE_EPISODES = 0.25  # of a cycle, with promotion.evidence=history


def total(config: Config, cycle: int = 0) -> int:
    """Returns the whole budget. Without `budget.real_steps`, it grows with the cycles."""
    return config.budget.real_steps or config.budget.per_cycle * max(config.cycles, cycle)


def minimum(config: Config) -> int:
    """Returns the smallest budget that pays for the captures and for every cycle."""
    share = config.budget.captures_share
    return math.ceil(max(MIN_CAPTURES / share, config.cycles * MIN_CYCLE / (1 - share - _BASE_EVALUATION)))


def require_enough(config: Config) -> None:
    if total(config) < minimum(config):
        raise ConfigError(
            f"A budget of {total(config)} real steps is too small for cycles={config.cycles}. "
            f"The minimum is budget.real_steps={minimum(config)}."
        )


def require_covers_spending(workspace: Workspace) -> None:
    cap, spent = workspace.config.budget.real_steps, ledger.spent(workspace)
    if cap is not None and cap < spent:
        raise ConfigError(f"budget.real_steps can't be {cap}: this workspace has already spent {spent}.")


def longest_evaluation(config: Config) -> int:
    """Returns the most steps that one evaluation episode may take, with promotion.evidence=history."""
    return max(1, min(config.mining.max_steps, config.budget.per_cycle // 2))


def sparing_evaluation(workspace: Workspace, cycle: Cycle) -> int:
    """Returns the budget less the steps that are kept for the cycle's evaluation.

    So the steps that an interruption loses come out of mining, and the cycle still gets its verdict. Paired
    evaluation can go without a probe's few steps. A whole episode that is cut short counts for nothing, so it can't.
    """
    probed = sum(entry.steps for entry in ledger.entries(workspace) if entry.purpose == ledger.PROBE)
    evaluation = cycle.plan["steps"]["evaluation"]
    yielded = 0 if workspace.config.promotion.evidence == "history" else min(probed, _PROBES_LEFT_OUT, evaluation // 2)
    return total(workspace.config, cycle.id) - evaluation + yielded


def allowances(config: Config, cycle: int, spent: int, probed: int = 0) -> dict[str, int]:
    """Returns what a cycle may spend on each purpose. What earlier cycles left is shared among the rest.

    The first few steps of probes are left out, so that a resumed run plans as an unbroken one does. They still count
    against the budget, so the last cycle goes without them.
    """
    whole = total(config, cycle)
    if cycle == 0:
        captures, evaluation = int(whole * config.budget.captures_share), int(whole * _BASE_EVALUATION)
        return {"captures": captures, "evaluation": min(evaluation, captures // 4) if config.dense else evaluation}
    if config.budget.paused:
        return {"mining": 0, "evaluation": 0}
    left = whole - spent
    if left < MIN_CYCLE:
        raise BudgetSpent(
            f"The budget is spent: {spent:,} of {whole:,} real steps, and a cycle needs {MIN_CYCLE}. "
            "Raise budget.real_steps to go on."
        )
    left += min(probed, _PROBES_LEFT_OUT)
    share = max(
        MIN_CYCLE, left // (config.cycles - cycle + 1) if cycle <= config.cycles else min(left, config.budget.per_cycle)
    )
    evaluation = int(min(share * _EVALUATION_OF_CYCLE, whole * _EVALUATION_OF_BUDGET))
    if config.promotion.evidence == "history":
        # No later cycle can lend the last one the steps to finish an episode, so it sets aside the longest.
        last = min(max(share // 2, longest_evaluation(config)), share - MIN_CYCLE // 2)
        evaluation = round(share * _WHOLE_EPISODES) if cycle < config.cycles else last
    return {"mining": share - evaluation, "evaluation": evaluation}
