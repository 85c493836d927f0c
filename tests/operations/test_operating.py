"""What people do between cycles, and when automation holds back."""

import pytest
from harness import runtime

from infra.errors import Refused
from prowl.errors import ProwlError
from prowl.mining.confirmed import cases
from prowl.operations import decisions
from prowl.operations.automation import reason_to_wait
from prowl.operations.status import status
from prowl.stages import cycle
from prowl.stages.sequence import run_all
from prowl.training import finetuning
from prowl.workspace import cycles, ledger, models, preparing

pytestmark = pytest.mark.usefixtures("ray_session")
LEARNS = ["world.name=toy_worlds:Homing", "budget.per_cycle=2000", "finetune.base_steps=1", "finetune.steps=150"]


def test_status_pins_and_dismissals_take_effect(tmp_path, monkeypatch):
    with runtime(tmp_path, *LEARNS) as opened:
        run_all(opened)
        workspace = opened.workspace
        pinned, dismissed, *_ = cases.search(workspace, cases.Filter(status="fixed"))["rows"]
        assert pinned["fixed_in"] == 2
        cases.mark(workspace, pinned["episode"], pinned=True, dismissed=False, note="")
        cases.mark(workspace, dismissed["episode"], pinned=False, dismissed=True, note="a bug of the simulator")
        findings = decisions.compare(workspace, "world_model@v1", "world_model@v2")["findings"]
        assert {each["rule"]: each["verdict"] for each in findings}["keeps_pinned"] == "failed"

    trained_on, mixture = set(), finetuning.mixture
    monkeypatch.setattr(
        finetuning, "mixture", lambda *given: trained_on.update(each.id for each in given[2]) or mixture(*given)
    )
    with runtime(tmp_path, "cycles=2", "budget.real_steps=3000", "finetune.steps=3") as opened:
        first, fit = opened.world(models.find(opened.workspace, "world_model@v1")).model, finetuning.fit
        monkeypatch.setattr(finetuning, "fit", lambda *given: (first, fit(*given)[1]))  # it forgets all that it learnt
        run_all(opened)
        assert pinned["episode"] in trained_on and dismissed["episode"] not in trained_on
        assert cases.find(opened.workspace, pinned["episode"]).status == "regressed"


def test_a_cycle_keeps_its_versions_and_a_rollback_during_it_holds(tmp_path):
    with runtime(tmp_path, *LEARNS) as opened:
        run_all(opened)
    with runtime(tmp_path, *LEARNS, "cycles=2") as opened:
        cycle.failure_set(opened, 2)
        decisions.roll_back(opened.workspace, "world_model")
        run_all(opened)
        made = models.show(opened.workspace, "world_model@v3")
        assert (made["parent"], made["judgements"][0]["against"], made["aliases"]) == (2, 2, [])
        assert decisions.promote(opened.workspace, "world_model@v3")["previous"] == 1


def test_held_agents_play_the_new_champion_before_promotion(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(decisions, "_by_record", lambda *given: [])  # as if one of the two had played no whole episode
    learning = ["finetune.base_steps=100", "agents.base_steps=1", "agents.learning_rate=0", "promotion.mode=manual"]
    with runtime(tmp_path, *LEARNS, *learning) as opened:
        run_all(opened)
    with runtime(
        tmp_path, "budget.per_cycle=2000", "cycles=2", "agents.learning_rate=0.01", "agents.steps=30000"
    ) as opened:
        run_all(opened)
        decisions.promote(opened.workspace, "agents@v2", force=True, reason="to move the champion")
        before = ledger.spent(opened.workspace)
    with (
        runtime(tmp_path, f"budget.real_steps={before + 30}") as opened,
        pytest.raises(Refused, match="budget is spent"),
    ):
        decisions.promote(opened.workspace, "agents@v3")  # Episodes of a few steps would give a false verdict.
    with runtime(tmp_path, "budget.real_steps=5000") as opened:
        assert decisions.promote(opened.workspace, "agents@v3")["action"] == "promote"
        assert [each["against"] for each in models.show(opened.workspace, "agents@v3")["judgements"]] == [1, 2]
        assert f"which took {ledger.spent(opened.workspace) - before:,} real steps" in caplog.text


def test_automation_waits_for_a_running_cycle_the_budget_and_progress(tmp_path):
    assert reason_to_wait(tmp_path) is None
    with runtime(
        tmp_path, "world.name=toy_worlds:Dice", "finetune.learning_rate=1e-9", "promotion.min_pairs=999"
    ) as opened:
        run_all(opened)
        assert reason_to_wait(tmp_path) == "A cycle is running."
    assert reason_to_wait(tmp_path) is None
    for setting, reason in (("automation.patience=1", "stalled"), ("budget.real_steps=600", "budget is spent")):
        with runtime(tmp_path, setting):
            pass
        assert reason in reason_to_wait(tmp_path)
    with pytest.raises(ProwlError, match="five cron fields"):
        preparing.choose(tmp_path, None, {"automation": {"cron": "daily please"}})


def test_a_cycle_stage_before_the_base_changes_nothing(tmp_path):
    with runtime(tmp_path, "world.name=toy_worlds:Dice") as opened:
        with pytest.raises(ProwlError, match="base stages"):
            cycle.failure_set(opened, 1)
        assert cycles.all_cycles(opened.workspace) == status(opened.workspace)["cycles"] == []
