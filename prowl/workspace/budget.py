"""The budget of real steps is shared out by cycle and purpose.

Each cycle gets `budget.per_cycle` steps. Episodes are played whole, so one may take more, and later ones repay it.
"""

from dataclasses import dataclass
from typing import NamedTuple

from infra.registry.tables import Cycle
from prowl.config.schema import Config
from prowl.errors import BudgetSpent, ConfigError
from prowl.workspace import Workspace, ledger

MIN_CAPTURES, MIN_CYCLE = 160, 100
VALIDATION_SHARE = 0.09  # at most
TEST_SHARE, MOST_TESTS = 0.2, 20  # Test episodes are outside the budget. By default they take at most this share again.
LONGEST_WHOLE = 1.5  # cycles. Mining cuts an episode that is longer, and only evaluation then plays it whole.
_MOST_CAPTURES = 1 / 3  # of the budget
_EVALUATION_SHARE = 0.25  # of the steps, over a run
_LAST_EVALUATION, _MOST_LAST_EVALUATION = 0.06, 1 / 3  # of the budget
_PROBES_LEFT_OUT, _LEAST_MINING = 40, 50  # steps


@dataclass(frozen=True)
class Lengths:
    """This is what real play has cost so far. Both are 0 before any has been seen."""

    episode: int = 0  # the steps of a whole episode
    verdict: int = 0  # the steps of the fewest whole episodes that a verdict on the agents takes


class Plan(NamedTuple):
    steps: dict[str, int]  # by purpose
    kept: int = 0  # for later cycles, whatever an episode that is under way may need


def total(config: Config, cycle: int = 0) -> int:
    """Returns the whole budget. Without `budget.real_steps`, it grows with the cycles."""
    return config.budget.real_steps or config.budget.per_cycle * max(config.cycles, cycle)


def captures(config: Config) -> int:
    """Little is learned from more random play than one cycle's worth."""
    if share := config.budget.captures_share:
        return int(share * total(config))
    return min(max(config.budget.per_cycle, MIN_CAPTURES), int(_MOST_CAPTURES * total(config)))


def require_enough(config: Config) -> None:
    share = config.budget.captures_share or _MOST_CAPTURES
    least = max(round(MIN_CAPTURES / share), MIN_CAPTURES + config.cycles * MIN_CYCLE)
    if total(config) < least:
        raise ConfigError(
            f"A budget of {total(config)} real steps is too small for cycles={config.cycles}. "
            f"The minimum is budget.real_steps={least}."
        )


def require_covers_spending(workspace: Workspace) -> None:
    cap, spent = workspace.config.budget.real_steps, ledger.spent(workspace)
    if cap is not None and cap < spent:
        raise ConfigError(f"budget.real_steps can't be {cap}: this workspace has already spent {spent}.")


def cap(workspace: Workspace, cycle: Cycle, purpose: str) -> int:
    """Returns how far a purpose may take the workspace's spending, so that this cycle and the last get their verdicts.

    Steps that an interruption loses therefore come out of mining. The last evaluation has a few to spare for probes.
    """
    most = total(workspace.config, cycle.id) - cycle.plan.get("kept", 0)
    if purpose not in ("mining", "reports"):
        return most
    probed = sum(entry.steps for entry in ledger.entries(workspace) if entry.purpose == ledger.PROBE)
    evaluation = cycle.plan["steps"]["evaluation"]
    return most - evaluation + min(probed, _PROBES_LEFT_OUT, evaluation)


def plan(
    config: Config, cycle: int, spent: int, evaluated: int = 0, probed: int = 0, lengths: Lengths | None = None
) -> Plan:
    """Returns what a cycle may spend. `evaluated` and `probed` are the parts of `spent` that went on those purposes.

    The first few steps of probes are left out, so that a resumed run plans as an unbroken one does.
    """
    size, whole, lengths = config.budget.per_cycle, total(config, cycle), lengths or Lengths()
    if cycle == 0:
        evaluation = int(_EVALUATION_SHARE * captures(config))
        return Plan({"captures": captures(config), "evaluation": evaluation}, whole - captures(config) - evaluation)
    if config.budget.paused:
        return Plan({"mining": 0, "evaluation": 0})
    reserve = _last_evaluation(min(whole, size * config.cycles), lengths) if cycle <= config.cycles else 0
    needed = _LEAST_MINING + lengths.verdict if reserve and config.budget.real_steps else MIN_CYCLE
    if whole - spent < needed:
        raise BudgetSpent(
            f"The budget is spent: {spent:,} of {whole:,} real steps, and a cycle needs {needed:,}. "
            "Raise budget.real_steps to go on."
        )
    spent -= min(probed, _PROBES_LEFT_OUT)
    reserve = min(reserve, whole - spent - _LEAST_MINING)
    spare, later_cycles = whole - spent - reserve, max(0, config.cycles - cycle)
    least_mining = lengths.episode if size / 2 < lengths.episode <= LONGEST_WHOLE * size else _LEAST_MINING
    if cycle == config.cycles or (reserve and spare < 2 * least_mining):
        return Plan({"mining": min(spare, 2 * size), "evaluation": reserve})

    owed = int((_EVALUATION_SHARE - reserve / whole) * (spent + size)) - evaluated
    evaluation = max(lengths.verdict, int(_EVALUATION_SHARE * min(size, spare)))
    is_due = lengths.verdict <= size / 3 or owed >= 0.75 * lengths.verdict
    if not is_due or evaluation > spare - least_mining * (1 + bool(later_cycles)):
        evaluation = 0
    saved = 0 if evaluation or reserve else min(max(owed, 0), spare - _LEAST_MINING)  # for a long episode, later
    mining = min(max(cycle * size - spent - max(evaluation, owed), size // 3), size)
    mining = min(mining, max((spare - evaluation - saved) // (1 + later_cycles) * 2, _LEAST_MINING))
    kept = reserve + saved + (_LEAST_MINING if reserve else MIN_CYCLE) * bool(later_cycles)
    return Plan({"mining": min(mining, whole - spent - kept - evaluation), "evaluation": evaluation}, kept)


def _last_evaluation(budget: int, lengths: Lengths) -> int:
    """Returns the steps that are kept for judging the last agents, or 0 if the budget can't afford to."""
    if lengths.verdict > _MOST_LAST_EVALUATION * budget:
        return 0
    steps = max(int(_LAST_EVALUATION * budget), min(2 * lengths.verdict, budget // 6))
    return max(1, steps // (lengths.verdict or 1)) * (lengths.verdict or 1) + _PROBES_LEFT_OUT


def overrun(config: Config, expected: int, limit: int) -> int:
    """Returns how far an episode that is under way may take a purpose past its steps.

    It is played whole if the time limit allows. Otherwise one that outlasts all expectation mustn't eat later cycles.
    """
    return limit if limit <= LONGEST_WHOLE * config.budget.per_cycle else min(limit, 2 * expected)
