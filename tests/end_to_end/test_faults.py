"""The quick part of `python -m benchmarks faults`, in the stages that need no Ray, and the other trials in short."""

import random
from collections import Counter
from contextlib import ExitStack

import pytest
from harness import benchmark_json

from benchmarks.faults import suite
from benchmarks.faults.kinds import KINDS, Kind, kill
from benchmarks.faults.rig import Rig
from benchmarks.rigs.commands import Orphans


@pytest.fixture(scope="module")
def inject(tmp_path_factory):
    with ExitStack() as stack:
        orphans, rig = stack.enter_context(Orphans()), Rig(tmp_path_factory.mktemp("faults"), stack)
        yield lambda kind, stage, seed="quick": suite.inject(rig, orphans, kind, stage, seed)["problems"]


@pytest.mark.parametrize(
    ("kind", "stage"),
    [
        ("kill", "base_world_model"),
        ("ctrl_c", "captures"),
        ("postgres_stops", "captures"),
        pytest.param("store_throttled", "captures", marks=pytest.mark.slow),
        ("disk_fills", "captures"),
        ("flipped_bit", "base_world_model"),
        ("reference_nan", "captures"),
        ("two_runs", "captures"),
    ],
)
def test_a_fault_loses_nothing(inject, kind, stage):
    if not KINDS[kind].possible():
        pytest.skip("no user namespaces")
    assert inject(kind, stage) == []


@pytest.mark.slow
def test_a_run_stops_if_a_copy_takes_its_lock_in_a_restart(inject):
    assert random.Random(seed := "twin").random() < 0.5  # This draw gives the run a rival.
    assert inject("postgres_restarts", "captures", seed) == []


def test_the_checks_notice_a_step_that_nobody_paid_for(inject, monkeypatch):
    def unpaid(trial):
        kill(trial)
        with (trial.rig.folder / "tally").open("ab") as tally:
            tally.write(bytes(100))

    monkeypatch.setitem(KINDS, "unpaid", Kind(unpaid, 1, ()))
    (problem,) = inject("unpaid", "captures")
    assert "ledger is out" in problem


def test_a_hundred_faults_cover_every_kind_by_its_share():
    shares = {name: kind.share for name, kind in KINDS.items() if kind.possible()}
    assert Counter(kind for kind, _ in suite.plan(sum(shares.values()), [])) == shares
    assert sum(kind.share for kind in KINDS.values()) == 100


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("command", "figure", "value"),
    [
        ("cluster --kill-in agents", "cycles", 2),
        ("soak --cycles 2 --sensor", "cycles", 2),
    ],
)
def test_the_other_trials_pass(tmp_path, command, figure, value):
    assert benchmark_json(tmp_path / "unused", *command.split())["figures"][figure] == value
