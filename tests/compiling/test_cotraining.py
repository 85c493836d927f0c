"""A compiled world as the reference."""

import numpy as np
import pytest
from harness import REPOSITORY, runtime
from pettingzoo.test import parallel_api_test

from benchmarks.compile.command import tasks
from prowl.compiling.requests import Request, run_request
from prowl.errors import ReferenceFault
from prowl.operations.maintenance.pruning import gc
from prowl.stages import base, sequence
from prowl.stages.report import play_tests
from prowl.workspace import models
from prowl.worlds.compiled import CompiledEnv
from prowl.worlds.playing.players import RandomPlayer, TeamPlayer
from prowl.worlds.playing.recording import record

EXAMPLES = REPOSITORY / "examples/compiled"


def check(workspace, source):
    (file := workspace.parent / "world.py").write_text(source)
    return run_request(
        workspace, Request("own", check=file), [{"store": {"url": "folder"}, "compile": {"check_steps": 500}}], print
    )


@pytest.mark.parametrize("name", ["couriers", "lander", "tug_of_war"])
def test_an_example_is_a_reference_whose_states_can_be_restored(name, tmp_path):
    source = (EXAMPLES / f"{name}.py").read_text()
    parallel_api_test(env := CompiledEnv(source), 100)
    env.close()
    check(tmp_path / "workspace", source)
    with runtime(tmp_path / "workspace") as opened:
        first, again = (
            record(opened.reference, RandomPlayer(opened.reference.spec), 1, 100, lambda: None) for _ in range(2)
        )
        np.testing.assert_array_equal(first.values, again.values)
        assert opened.reference.reset_options(first.values[2], first.alive[2], first.tiles)


def test_agents_learn_in_it_and_the_workspace_keeps_its_version(tmp_path, ray_session):
    source, workspace = tasks()["thermostat"]["behaviour"], tmp_path / "workspace"
    check(workspace, source)
    longer = ["finetune.base_steps=300", "agents.base_steps=60000", "model.width=64", "model.layers=2"]
    with runtime(workspace, "budget.per_cycle=2000", *longer) as opened:
        sequence.run_base(opened)
    assert check(workspace, source.replace('"heat": 2', '"heat": 3'))["aliases"] == ["champion", "latest"]
    with runtime(workspace, "budget.per_cycle=2000", "budget.real_steps=1200", "world.workers=2") as opened:
        sequence.run_all(opened)
        gc(opened.workspace, 0, apply=True)
        assert opened.reference.name == "compiled:own@v1"
        players = TeamPlayer(opened.team(models.find(opened.workspace, "agents@champion"))), RandomPlayer(opened.spec)
        trained, random = (
            np.mean([each.mean_return() for each in play_tests(opened, 1, one, 5, "t")]) for one in players
        )
    assert trained > 15 > 8 > random


def test_the_limits_hold_during_training(tmp_path):
    """The checks can't reach every state."""
    source = tasks()["thermostat"]["behaviour"].replace(
        "def reset():\n", "def reset():\n    while random.random() < 0.02:\n        while True: pass\n"
    )
    assert check(tmp_path / "workspace", "import random\n" + source)["passed"]
    with (
        pytest.raises(ReferenceFault, match="time limit"),
        runtime(tmp_path / "workspace", "budget.per_cycle=30000", "world.failure_share=0") as opened,
    ):
        base.captures(opened, 0)
