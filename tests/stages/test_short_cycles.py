"""Worlds of one vector: their defaults, and that they are learned."""

import pytest
from harness import runtime

from prowl import load_agents, load_world
from prowl.config.layers import Choices
from prowl.config.reading import read_overrides
from prowl.stages import report, sequence
from prowl.stages.runtime import open_runtime
from prowl.workspace import ledger, models, preparing
from prowl.workspace.results import EvaluationResult
from world_model.simulation.checkpoint import TRAINING
from world_model.training.resuming import thaw


def test_a_workspace_that_has_begun_keeps_its_model(tmp_path):
    began = Choices().updated(None, read_overrides(["world.name=Pendulum-v1", "budget.real_steps=15000"])).to_save()
    with open_runtime(tmp_path, began.updated(None, {"store": {"url": "folder"}})) as opened:
        assert opened.config.family.name == "entities"


def test_a_late_reward_is_learned_with_the_default_settings(tmp_path, ray_session):
    """Only the rewards of later steps tell the agents to give up the reward at hand."""
    settings = ["world.name=control_worlds:Haul", "store.url=folder", "budget.real_steps=4400", "cycles=3"]
    quick = ["model.width=32", "agents.width=32", "finetune.base_steps=100", "finetune.steps=60", "test.episodes=2"]
    quick += ["adversary.share=0"]
    with open_runtime(tmp_path, preparing.choose(tmp_path, None, read_overrides(settings + quick))) as opened:
        sequence.run_all(opened)
        assert ledger.spent(opened.workspace) <= 4400
        assert report.test_report(opened, 3).real_return["all"] > 300
        last = EvaluationResult.of(opened.workspace, 3)
        assert last.imagined_return["all"] == pytest.approx(last.real_return["all"], rel=0.25)
    assert load_world(workspace=tmp_path, compiled=False).max_cycles == 500


def test_two_agents_learn_as_a_team_and_their_optimizers_carry_over(tmp_path, ray_session):
    with runtime(
        tmp_path, "world.name=control_worlds:Seesaw", "agents.base_steps=30000", "finetune.base_steps=150"
    ) as opened:
        sequence.run_all(opened)

        def updates(ref):
            saved = thaw(models.checkpoint_of(opened.workspace, models.find(opened.workspace, ref)).files[TRAINING])
            states = saved["team"]["optimizer"] if "team" in saved else saved["ranks"][0]
            return max(state.get("count", 0) for state in states)

        assert updates("world_model@v2") == 150 + 20
        assert updates("agents@v2") == updates("agents@v1") + 2
        exported = models.export(opened.workspace, "agents@v2", tmp_path / "export")
    assert not any(TRAINING in file.name for file in exported)
    team = load_agents(tmp_path / "export")
    team.reset()
    actions = team.act({"rider_0": [0.0], "rider_1": [0.0]})
    assert actions["rider_0"][0] < -0.3 < 0.3 < actions["rider_1"][0]
    assert team.act({"rider_1": [0.0]})["rider_1"] == pytest.approx(actions["rider_1"], abs=1e-5)


def test_a_discrete_choice_learns_to_keep_clear_of_whatever_is_in_any_row(tmp_path, ray_session):
    """Random play lasts about 6 of the 20 steps."""
    settings = ["world.name=control_worlds:Traffic", "budget.per_cycle=3000", "test.episodes=100", "agents.width=64"]
    longer = ["finetune.base_steps=300", "finetune.steps=600", "agents.steps=300000", "agents.learning_rate=0.01"]
    with runtime(tmp_path, *settings, *longer) as opened:
        sequence.run_all(opened)
        assert opened.team(models.find(opened.workspace, "agents@v2")).settings.learner == "value_gradients"
        assert report.test_report(opened, 1).real_return["all"] > 10


@pytest.mark.parametrize(("share", "finds"), [(0.75, True), (0, False)])
def test_the_adversary_finds_a_reward_that_the_agents_own_play_does_not(share, finds, tmp_path, ray_session):
    settings = ["world.name=number_worlds:Hidden", "cycles=5", "budget.per_cycle=400", f"adversary.share={share}"]
    lengths = ["finetune.base_steps=60", "finetune.steps=60", "agents.base_steps=12000", "agents.steps=38000"]
    with runtime(tmp_path, *settings, *lengths, "adversary.steps=25000") as opened:
        sequence.run_all(opened)
        assert any(episode.rewards.max() > 0 for episode in opened.episodes.read()) is finds
        assert (report.test_report(opened, 5).real_return["all"] > 5) is finds
