"""Made-up runs follow the planner, without a simulator."""

import pytest

from prowl.config.layers import Choices
from prowl.config.reading import read_overrides
from prowl.config.upgrades import upgraded
from prowl.errors import BudgetSpent
from prowl.workspace import budget
from world_model.settings import FinetuneConfig


def choices(*overrides, before=None):
    return (before or Choices()).updated(None, read_overrides(overrides))


def whole_episodes_by_cycle(config, length):
    """Returns how many episodes each cycle mines and evaluates, and what they all spend."""
    spent, evaluated, cycles = budget.captures(config), 0, []
    for cycle in range(1, config.cycles + 1):
        try:
            steps, kept = budget.plan(config, cycle, spent, evaluated, 0, budget.Lengths(length, length))
        except BudgetSpent:
            break
        mined = steps["mining"]
        if length <= budget.LONGEST_WHOLE * config.budget.per_cycle:
            mined = min(
                max(1, round(mined / length)) * length, budget.total(config) - spent - kept - steps["evaluation"]
            )
        judged = steps["evaluation"] // length
        spent, evaluated = spent + mined + judged * length, evaluated + judged * length
        cycles.append((mined, judged))
    return cycles, spent, evaluated


@pytest.mark.parametrize(
    ("real_steps", "length"), [(5000, 1000), (10_000, 720), (25_000, 500), (30_000, 90), (600, 15)]
)
def test_the_budget_is_used_and_the_last_agents_play_a_whole_episode(real_steps, length):
    cycles, spent, evaluated = whole_episodes_by_cycle(choices(f"budget.real_steps={real_steps}").resolve(), length)
    assert cycles[-1][1] >= 1 and all(mined > 0 for mined, _ in cycles)
    assert 0.85 * real_steps < spent <= real_steps and evaluated < 0.35 * real_steps


@pytest.mark.parametrize("first", [(), ("budget.real_steps=5000",), ("budget.real_steps=9000", "cycles=3")])
def test_a_later_cap_leaves_the_size_of_the_cycles(first):
    began = choices(*first).to_save()
    later = choices("budget.real_steps=900000", before=began).resolve()
    assert (later.budget.per_cycle, later.effort) == (began.resolve().budget.per_cycle, began.resolve().effort)


def test_both_families_share_a_budget_alike():
    dense, entities = (
        choices("budget.real_steps=25000", f"model.architecture={name}").resolve() for name in ("dense", "entities")
    )
    assert (dense.cycles, dense.budget.per_cycle) == (entities.cycles, entities.budget.per_cycle) == (23, 1107)


def test_effort_scales_only_the_lengths_that_the_user_left_unset():
    config = choices("effort=2", "agents.steps=5", "finetune.base_steps=null").resolve()
    assert (config.agents.steps, config.finetune.base_steps) == (5, 2 * FinetuneConfig().base_steps)


@pytest.mark.parametrize(("architecture", "steps"), [("auto", 12_000), ("dense", 20_000)])
def test_an_older_workspace_keeps_its_budget_and_loses_the_settings_that_are_gone(architecture, steps):
    saved = {"model": {"layers": 2, "architecture": architecture}, "gate": {"enabled": True}, "agents": {"novelty": 1}}
    assert budget.total(Choices("quick", upgraded("quick", saved)).resolve()) == steps
