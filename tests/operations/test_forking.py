"""Forks of a small workspace into a changed simulator, and what `prowl failures explain` then says."""

import json
import sqlite3
from contextlib import ExitStack, closing

import numpy as np
import pytest
from fastapi.testclient import TestClient
from harness import runtime
from typer.testing import CliRunner

from pipelines import checks, metadata
from prowl.cli.app import app
from prowl.config.reading import read_overrides
from prowl.errors import ProwlError
from prowl.operations import explaining, forking
from prowl.operations.maintenance.verifying import verify
from prowl.operations.status import status
from prowl.stages import cycle, order
from prowl.stages.sequence import run_all
from prowl.training import finetuning
from prowl.web.console.app import create_app
from prowl.workspace import cycles, forks, ledger, models, open_workspace

pytestmark = pytest.mark.usefixtures("ray_session")
LEARNS = ["finetune.base_steps=250", "finetune.steps=150", "test.episodes=0", "mining.source=captures"]
LEARNS.append("budget.per_cycle=2400")
BUDGET = "budget.real_steps=1000"


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def fork(source, target, *overrides):
    with open_workspace(source) as opened:
        return forking.fork(opened, target, None, read_overrides([BUDGET, *overrides]))


def contents(path):
    with closing(sqlite3.connect(path / "registry.db")) as registry:
        rows = list(registry.iterdump())
    return rows, (path / "workspace.json").read_text(), sorted((path / "store").rglob("*"))


def mined(path):
    """Runs a fork's first mining, and returns what it found to have changed."""
    with runtime(path, *LEARNS) as opened:
        cycle.failure_set(opened, 1)
        return explaining.explain(opened.workspace)["changes"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source")
    with runtime(path, "world.name=faulty_worlds:Field", "budget.real_steps=2400", *LEARNS) as opened:
        run_all(opened)
    return path


@pytest.fixture(scope="module")
def windy(source, tmp_path_factory):
    """A fork with a band of wind after one cycle, the source's contents before it, and what fine-tuning could draw."""
    path, before, given, fit = tmp_path_factory.mktemp("windy"), contents(source), [], finetuning.fit
    fork(source, path, "world.kwargs.fault=wind")
    with pytest.MonkeyPatch.context() as patch, runtime(path, *LEARNS) as opened:
        patch.setattr(finetuning, "fit", lambda *arguments: given.extend(arguments[3:5]) or fit(*arguments))
        run_all(opened)
    return path, before, given


def test_a_fork_starts_from_its_sources_models_and_has_spent_nothing(source, tmp_path):
    assert "Next: prowl run" in command("fork", source, BUDGET, "--workspace", tmp_path / "new")
    with open_workspace(source) as old, open_workspace(tmp_path / "new") as new:
        for ref in ("world_model@champion", "agents@champion", "agents@latest"):
            theirs, ours = models.find(old, ref), models.find(new, ref)
            assert (ours.digest, ours.lineage["forked_from"]) == (theirs.digest, f"{theirs.ref} of {source}")
        assert (ledger.spent(new), forks.record_of(new).steps) == (0, ledger.spent(old))
        assert verify(new, lambda *_: None)["ok"]
        for stage in order.BASE:
            result = cycles.result_of(new, 0, stage.name)
            assert metadata.of_result(new, stage.name, 0, result)["real_steps_spent"] == 0
            assert all(check.passed for check in checks.check_results(result, stage.checks))
    assert f"a fork of {source}" in command("status", "--workspace", tmp_path / "new")


def test_a_fork_pays_only_for_new_steps_and_leaves_its_source_alone(source, windy):
    with open_workspace(windy[0]) as opened:
        steps = status(opened)["real_steps"]
    assert 900 < steps["budgeted"] <= steps["budget"] == 1000 and steps["by_purpose"]["comparison"] > 100
    assert contents(source) == windy[1]


def test_explain_says_what_changed_and_that_the_next_version_learned_it(windy):
    report = json.loads(command("failures", "explain", "--json", "--workspace", windy[0]))
    for found in (report["changes"]["regions"][0], report["patterns"][0]):
        (condition,) = found["conditions"]
        assert condition["column"] == "observation.place[1]"
        assert (condition["low"], condition["high"]) == pytest.approx((0.3, 0.7), abs=0.06)
    first, *_, last = report["patterns"][0]["errors"]
    assert last["error"] < 0.7 * first["error"] and report["patterns"][0]["failures"]
    text = command("failures", "explain", 1, "--workspace", windy[0])
    assert (
        "world.kwargs.fault=wind (was unset)" in text and "now leaves observation.place[0] higher by about 0.2" in text
    )


def test_the_asset_and_the_console_show_the_patterns(windy):
    with open_workspace(windy[0]) as opened, ExitStack() as stack:
        shown = metadata.of_result(opened, "failure_set", 1, cycles.result_of(opened, 1, "failure_set"))
        client = TestClient(create_app(windy[0], stack), base_url="http://localhost:3001")
        pattern = client.get("/api/patterns").json()["patterns"][0]
        assert shown["pattern_1"] == pattern["text"]
        assert client.get(f"/api/failures/{pattern['failures'][0]}").json()["faults_remain"]
        assert client.get("/api/patterns?cycle=9").status_code == 404


def test_a_failure_is_fixed_only_when_its_fault_is_gone(windy):
    with open_workspace(windy[0]) as opened, ExitStack() as stack:
        latest = models.find(opened, "world_model@latest")
        client = TestClient(create_app(windy[0], stack), base_url="http://localhost:3001")
        assert latest.metrics["faults_left"]
        for episode in latest.metrics["faults_left"][:3]:
            found = client.get(f"/api/failures/{episode}?version={latest.version}").json()
            assert found["case"]["latest_regret"] <= found["case"]["threshold"]
            assert (found["case"]["status"], found["faults_remain"]) == ("open", True)


def test_only_the_contradicted_old_steps_are_no_longer_trained_on(windy):
    path, _, (timeline, chances) = windy
    values = timeline.values[:, 0].numpy()
    rows = timeline.transitions.numpy()
    y, pushed = (
        values[rows, 1],
        values[rows + 1, 0] - values[rows, 0] - 0.1 * timeline.actions[rows, 0, 0].numpy() > 0.1,
    )
    drawn, in_band = chances.numpy() > 0, (y > 0.36) & (y < 0.64) & (values[rows, 0] < 2.5)
    assert (in_band & ~pushed).sum() > 100 and not drawn[in_band & ~pushed].any()
    assert drawn[pushed].all() and drawn[np.abs(y - 0.5) > 0.3].mean() > 0.9
    with runtime(path, *LEARNS) as opened:
        assert all(episode.id >= forks.inherited_episodes(opened.workspace) for episode in opened.episodes.validation())


@pytest.mark.slow
def test_a_fork_of_a_fork_keeps_what_was_contradicted(windy, tmp_path):
    fork(windy[0], tmp_path)
    assert not mined(tmp_path)["changed"]
    with open_workspace(windy[0]) as parent, open_workspace(tmp_path) as child:
        assert forks.contradictions(child) == forks.contradictions(parent) != []


def test_an_edit_that_changes_every_step_is_found_with_the_same_settings(source, tmp_path, monkeypatch):
    monkeypatch.setattr("faulty_worlds.Field.__init__.__defaults__", ("gravity", 3.0))
    fork(source, tmp_path)
    found = mined(tmp_path)
    assert (found["changed"], found["contradicted_share"]) == (True, 1)
    assert "at step 1 observation.place[1]" in found["lines"][1]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("world.kwargs.reach=4", r"'place' in the observation space of '\w+' is Box\(-4.0, 4.0.*was Box\(-3.0"),
        ("world.name=toy_worlds:Homing", r"its agents are \['walker_0', 'walker_1'\]"),
        ("model.width=64", "keeps its source's model.width"),
        ("cycles=20", "at least budget.real_steps=2000"),
        ("world.name=captures", "can't have world.name=captures"),
    ],
)
def test_a_fork_that_cannot_work_is_refused_by_name(source, tmp_path, override, cause):
    with pytest.raises(ProwlError, match=cause):
        fork(source, tmp_path / "new", override)
    assert not (tmp_path / "new").exists()


def test_a_fork_overwrites_nothing(source, windy):
    for target, cause in ((source, "already holds"), (windy[0], "already holds"), (source / "new", "inside")):
        with pytest.raises(ProwlError, match=cause):
            fork(source, target)
