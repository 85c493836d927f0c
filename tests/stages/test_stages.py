"""Whole cycles in this process, without Dagster."""

import numpy as np
import pytest
import toy_worlds
from harness import runtime

import prowl
from infra.errors import Damaged
from prowl.errors import BudgetSpent, ConfigError, ReferenceFault
from prowl.operations import decisions
from prowl.operations.maintenance.verifying import verify
from prowl.operations.status import status
from prowl.stages import base, cycle, report
from prowl.stages.sequence import run_all
from prowl.workspace import cycles, ledger, models
from world_model.errors import NotFinite

pytestmark = pytest.mark.usefixtures("ray_session")
HOMING = "world.name=toy_worlds:Homing"


def digests(opened):
    return [each["digest"] for each in models.listing(opened.workspace)]


@pytest.mark.parametrize("name", ["Zoo", "Masked", "Shifts", "Dice", "Endless", "Switchboard"])
def test_a_cycle_runs_on_awkward_worlds(name, tmp_path):
    with runtime(tmp_path, f"world.name=toy_worlds:{name}") as opened:
        run_all(opened)
        assert [each["state"] for each in status(opened.workspace)["cycles"]] == ["complete"]
        team, frame = prowl.load_agents(workspace=tmp_path), opened.reference.reset(1)
        actions = team.act(frame.observations, frame.infos)
        assert actions.keys() == frame.observations.keys()
        assert all(opened.reference.env.action_space(agent).contains(each) for agent, each in actions.items())
    assert toy_worlds.Toy.open_instances == 0


def test_the_ledger_counts_every_step_and_holds_the_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_TALLY", str(tally := tmp_path / "tally"))
    with runtime(tmp_path, HOMING, "cycles=2", "budget.real_steps=1500", "budget.per_cycle=750") as opened:
        run_all(opened)
        report.test_report(opened, 2)
        steps = status(opened.workspace)["real_steps"]
        assert (steps["budgeted"] + steps["test"], steps["test"]) == (len(tally.read_text()), 24)
        assert 1400 < steps["budgeted"] <= 1500
        unused = opened.episodes.recent_validation() + opened.episodes.training(cycle=2, purpose="evaluation")
        assert 0 < sum(map(len, unused)) <= 0.16 * 1500
        with ledger.metered(opened.workspace, 2, "mining", 1500) as meter, pytest.raises(BudgetSpent):
            for _ in range(101):
                meter.count()
        assert ledger.spent(opened.workspace) == 1500
    with runtime(tmp_path, "cycles=3") as opened, pytest.raises(BudgetSpent, match=r"Raise budget\.real_steps"):
        run_all(opened)
    with runtime(tmp_path, "budget.real_steps=2000") as opened:
        run_all(opened)
        assert cycles.completed(opened.workspace) == 3


def test_the_smallest_budget_is_named_and_works(tmp_path):
    with (
        pytest.raises(ConfigError, match=r"minimum is budget\.real_steps=480"),
        runtime(tmp_path, "budget.real_steps=479"),
    ):
        pass
    with runtime(tmp_path, HOMING, "cycles=3", "budget.real_steps=480", "budget.per_cycle=160") as opened:
        run_all(opened)
        assert cycles.completed(opened.workspace) == 3


def test_the_seed_fixes_the_digests_and_test_episodes_do_not(tmp_path):
    def run(folder, seed, tests):
        with runtime(tmp_path / folder, HOMING, f"seed={seed}") as opened:
            run_all(opened)
            if tests:
                report.test_report(opened, 1)
        with runtime(tmp_path / folder, "cycles=2") as opened:
            run_all(opened)
            return digests(opened)

    first = run("a", 0, tests=False)
    assert run("b", 0, tests=True) == first
    assert not set(run("c", 1, tests=False)) & set(first)


def test_rules_promote_a_better_model_and_a_rollback_restarts_from_the_old(tmp_path):
    with runtime(tmp_path, HOMING, "budget.per_cycle=3000", "finetune.base_steps=1", "finetune.steps=200") as opened:
        run_all(opened)
        assert status(opened.workspace)["champions"]["world_model"] == 2
        assert models.show(opened.workspace, "world_model@v2")["lineage"]["failure_sets"] == [1]
        decisions.roll_back(opened.workspace, "world_model")
    with runtime(
        tmp_path, "cycles=2", "budget.real_steps=4000", "promotion.mode=manual", "finetune.steps=200"
    ) as opened:
        run_all(opened)
        assert models.find(opened.workspace, "world_model@v3").lineage["parent"] == 1
        assert status(opened.workspace)["cycles"][1]["promotion"]["world_model"] == "held"
        assert decisions.promote(opened.workspace, "world_model@v3")["previous"] == 1


def test_agents_do_not_practise_in_a_world_that_regressed(tmp_path):
    ruin = ["finetune.base_steps=200", "budget.per_cycle=3000", "finetune.weight_decay=0"]
    with runtime(tmp_path, HOMING, *ruin) as opened:
        for stage in (base.captures, base.base_world_model, base.base_agents):
            stage(opened, 0)
    with runtime(tmp_path, *ruin, "finetune.learning_rate=0.3", "finetune.steps=3") as opened:
        run_all(opened)
        assert models.find(opened.workspace, "world_model@latest").metrics["regressed"]
        assert models.find(opened.workspace, "agents@v2").lineage["world_model"] == 1
        assert status(opened.workspace)["champions"]["world_model"] == 1


def test_untrained_first_agents_are_champion_but_flagged(tmp_path):
    with runtime(tmp_path, "world.name=toy_worlds:Dice", "mining.min_regret=100") as opened:
        run_all(opened)
        first = models.show(opened.workspace, "agents@v1")
        assert first["flagged"] and cycles.claim(opened.workspace, 1).plan["champions"]["agents"] == 1
        assert status(opened.workspace)["cycles"][0]["failures"] == 0


def test_nan_stops_the_stage_by_name_and_registers_nothing(tmp_path, monkeypatch):
    with runtime(tmp_path, HOMING) as opened:
        for stage in (base.captures, base.base_world_model, base.base_agents):
            stage(opened, 0)
        cycle.failure_set(opened, 1)
        before = digests(opened)
        with monkeypatch.context() as patch, pytest.raises(NotFinite, match="Stage world_model of cycle 1"):
            patch.setattr("world_model.training.trainer._schedule", lambda *_: np.nan)
            cycle.world_model(opened, 1)
        assert digests(opened) == before
        run_all(opened)
        assert len(digests(opened)) == 4


def test_a_missing_checkpoint_stops_training_and_verify_names_it(tmp_path):
    with runtime(tmp_path, HOMING) as opened:
        run_all(opened)
        digest = models.find(opened.workspace, "agents@latest").digest
    next(tmp_path.rglob(digest)).unlink()
    with runtime(tmp_path, "cycles=2") as opened:
        with pytest.raises(Damaged, match=digest):
            run_all(opened)
        assert [each["object"] for each in verify(opened.workspace, lambda *_: None)["damaged"]] == [
            "agents@v2 weights"
        ]


def test_a_step_that_raises_is_still_counted(tmp_path):
    with runtime(
        tmp_path, "world.name=toy_worlds:Faulty", "world.kwargs.fault=raises", "world.failure_share=0"
    ) as opened:
        with pytest.raises(ReferenceFault, match="stalled"):
            base.captures(opened, 0)
        assert ledger.spent(opened.workspace) == 1


def test_two_ranks_with_zero_2_learn_and_one_rank_continues(tmp_path):
    with runtime(
        tmp_path,
        HOMING,
        "finetune.ranks=2",
        "finetune.zero_stage=2",
        "finetune.base_steps=100",
        "budget.per_cycle=3000",
    ) as opened:
        base.captures(opened, 0)
        result = base.base_world_model(opened, 0)
        assert (result.ranks, result.zero_stage, result.flagged) == (2, 2, False)
        assert result.losses[-1] < result.losses[0] * 0.9
    with runtime(tmp_path, "finetune.ranks=1", "finetune.zero_stage=3", "budget.per_cycle=3000") as opened:
        run_all(opened)
        metrics = models.find(opened.workspace, "world_model@v2").metrics
        assert (metrics["ranks"], metrics["zero_stage"]) == (1, 3)
        assert metrics["losses"][0] < result.losses[0]
