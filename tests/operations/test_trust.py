"""The report, the model card, and users' own policies, on one small run."""

import json
import re
import shutil

import gymnasium
import pytest
import trust_worlds
from harness import runtime
from stable_baselines3 import PPO, SAC
from typer.testing import CliRunner

import prowl
from benchmarks.repair import measure
from prowl.cli.app import app
from prowl.cli.summary import repair_line
from prowl.operations import evaluating, repairing, trust
from prowl.operations.status import status
from prowl.stages import report
from prowl.stages.runtime import open_for_tests
from prowl.stages.sequence import run_all
from prowl.workspace import cycles, open_workspace

RAIL = [
    "world.name=trust_worlds:Rail",
    "world.kwargs={end: 2.0, label: hunter2}",
    "world.action_repeat=2",
    "policies.baseline=trust_worlds:right",
    "finetune.base_steps=100",
    "test.episodes=8",
]


@pytest.fixture(scope="module")
def rail(tmp_path_factory, ray_session):
    with runtime(path := tmp_path_factory.mktemp("rail"), *RAIL) as opened:
        run_all(opened)
        report.test_report(opened, 1)
    return path


@pytest.fixture
def testing(rail, tmp_path):
    with open_workspace(shutil.copytree(rail, tmp_path / "rail")) as workspace, open_for_tests(workspace) as opened:
        yield opened


def command(workspace, *arguments):
    done = CliRunner().invoke(app, [*map(str, arguments), "--workspace", str(workspace)], catch_exceptions=False)
    return done.stdout


def real_return(policy, seed):
    """Plays the plain simulator, with each action held."""
    env, total = trust_worlds.Rail(), 0.0
    observation, _ = env.reset(seed=seed)
    for _ in range(10):
        action = policy(observation)
        for _ in range(2):
            observation, reward, *_ = env.step(action)
            total += reward
    return pytest.approx(total, abs=1e-3)


def test_the_report_the_page_and_the_summary_lead_with_one_verdict(rail, tmp_path):
    found = json.loads(command(rail, "report", tmp_path / "report.html", "--json"))
    assert found["verdict"] in ("trusted", "doubtful", "misleading")
    assert {"return", "steps_ahead", "rewards", "baseline", "failures"} <= {one["name"] for one in found["checks"]}
    compared = next(check["figures"] for check in found["checks"] if check["name"] == "return")
    assert compared["real"] == pytest.approx(found["test"]["real_return"]["all"])

    page, summary = (tmp_path / "report.html").read_text(), command(rail, "status")
    assert found["headline"].split(":")[0] in page and "hunter2" not in page
    assert not re.search(r"<script|<link|(src|href)=\"(?!data:)", page)
    assert summary.index(found["headline"]) < summary.index("promotion")
    assert re.search(r"the baseline got \S+ The simulator failed in \d+% of them", summary)


def test_a_saved_verdict_lapses_when_its_grounds_change(testing):
    verdict = trust.assess(testing.workspace)
    assert status(testing.workspace)["trust"] == verdict
    report.test_report(testing, 0)
    assert status(testing.workspace)["trust"] is None


def test_by_default_tests_take_a_fifth_of_the_budget_and_at_least_one_episode(testing):
    testing.config.test.episodes = None
    before = status(testing.workspace)["real_steps"]["test"]
    assert report.test_report(testing, 0).episodes == 6
    assert 100 < status(testing.workspace)["real_steps"]["test"] - before <= 600 / 5
    player = evaluating.own_player(testing, "trust_worlds:home")
    assert [len(episode) for episode in report._whole_tests(testing, 0, player, 20, 3)] == [10]


def test_a_function_is_scored_in_both_worlds_on_episodes_that_can_be_repeated(testing):
    home, left = (evaluating.evaluate(testing, f"trust_worlds:{name}", 4) for name in ("home", "left"))
    returns = [one["return"] for one in left["played"]]
    assert returns == sorted(returns) == [real_return(trust_worlds.left, one["seed"]) for one in left["played"]]
    assert {(one["steps"], one["ending"]) for one in left["played"]} == {(10, "truncated")}
    assert home["imagined_return"]["all"] > left["imagined_return"]["all"]
    assert left["gap"]["all"]["mean"] == pytest.approx(left["imagined_return"]["all"] - left["return"]["all"])

    failing = evaluating.evaluate(testing, "trust_worlds:right", 6)
    assert 0 < failing["failed_share"] < 1 and failing["played"][0]["ending"] == "failed"
    needy = evaluating.evaluate(testing, "trust_worlds:by_the_clock", 2)
    assert needy["imagined_return"] is None and "KeyError" in needy["not_imagined"]


@pytest.mark.parametrize(("algorithm", "options"), [(PPO, {"use_sde": True}), (SAC, {"buffer_size": 10})])
def test_a_saved_model_of_stable_baselines_plays_as_it_predicts(testing, tmp_path, algorithm, options):
    model = algorithm("MlpPolicy", gymnasium.wrappers.TimeLimit(trust_worlds.Rail(), 20), seed=0, **options)
    model.save(tmp_path / "model.zip")
    for one in evaluating.evaluate(testing, str(tmp_path / "model.zip"), 2)["played"]:
        assert one["return"] == real_return(lambda seen: model.predict(seen, deterministic=True)[0], one["seed"])


def test_an_export_plays_as_its_version_does_and_so_does_its_cards_code(testing, tmp_path):
    command(testing.workspace.path, "models", "export", "agents@champion", folder := tmp_path / "agents", "--onnx")
    played = evaluating.evaluate(testing, "agents@champion", 2)["played"]
    returns = pytest.approx([one["return"] for one in played], abs=1e-3)
    assert [one["return"] for one in evaluating.evaluate(testing, str(folder), 2)["played"]] == returns

    card, names = (folder / "README.md").read_text(), {"folder": folder}
    for code in re.findall(r"(?s)```python\n(.*?)```", card)[:2]:
        exec(code, names)
    assert [names["play"](trust_worlds.Rail(), one["seed"]) for one in played] == returns
    assert card.splitlines()[2] == f"**{trust.assess(testing.workspace)['headline']}**"
    assert "Test score" in card and "for 2 steps" in card and "hunter2" not in card


def test_a_repair_mends_the_copy_where_a_policy_goes_and_later_cycles_keep_it(rail, tmp_path):
    path = shutil.copytree(rail, tmp_path / "rail")
    with runtime(path, *RAIL, "finetune.steps=150") as opened:
        before = status(opened.workspace)["real_steps"]
    repair = prowl.Run(path).repair(lambda observation: [-1.0], real_steps=200, progress=False)
    assert repair["outcome"] == "promoted" and repair["after"]["regret"] < repair["before"]["regret"] / 2
    assert abs(repair["after"]["gap"]["all"]["mean"]) < abs(repair["before"]["gap"]["all"]["mean"]) / 2

    with runtime(path, *RAIL, "cycles=2") as opened:
        found = status(opened.workspace)
        assert found["champions"]["world_model"] == repair["version"] and found["trust"] is None
        assert found["real_steps"]["budgeted"] - before["budgeted"] == repair["real_steps"] == 200
        assert found["real_steps"]["budget"] == 2 * 600 + found["real_steps"]["by_purpose"]["repair"]
        assert cycles.claim(opened.workspace, 2).plan["parents"]["world_model"] == repair["version"]
        assert {episode.id for episode in opened.episodes.read(purpose="repair")} <= opened.episodes.fresh_ids(2)
        with pytest.raises(prowl.ProwlError, match="finished cycle"):
            repairing.repair(opened, "trust_worlds:left", 200)


def test_a_repair_that_makes_the_copy_worse_is_not_promoted(rail, tmp_path):
    with runtime(shutil.copytree(rail, tmp_path / "rail"), *RAIL, "finetune.learning_rate=1") as opened:
        champions = status(opened.workspace)["champions"]
        repair = repairing.repair(opened, "trust_worlds:home", 100)
        assert repair["outcome"] == "failed" and status(opened.workspace)["champions"] == champions
        assert "failed" in repair_line(repair)


@pytest.mark.slow
def test_the_loop_of_training_and_repairs_runs(rail, tmp_path):
    figures = measure(shutil.copytree(rail, tmp_path / "rail"), 0, repairs=1, real_steps=200, steps=20_000, episodes=4)
    assert figures["real_steps"] > 700 and figures["mean_return"] > 15
