"""Resuming: the probe of the reference, and checkpoints inside a stage."""

import errno

import numpy as np
import pytest
import toy_worlds
from harness import runtime

from benchmarks.faults import audit
from prowl.errors import ReferenceFault, is_out_of_space
from prowl.operations.maintenance.verifying import registered
from prowl.stages import base
from prowl.workspace import ledger, models

HOMING = "world.name=toy_worlds:Homing"
MOVE = toy_worlds.Homing.move


def probed(opened):
    return sum(each.steps for each in ledger.entries(opened.workspace) if each.purpose == ledger.PROBE)


@pytest.mark.parametrize(
    ("method", "change", "cause"),
    [
        ("move", lambda self, actions: MOVE(self, {key: 2 * each for key, each in actions.items()}), "of 'walker_"),
        ("move", lambda self, actions: MOVE(self, actions) | {"walker_1": 7}, "reward of 'walker_1' is 7"),
        ("begin", lambda self: setattr(self, "at", dict.fromkeys(self.possible_agents, 0.5)), "at step 0"),
    ],
)
def test_a_changed_reference_stops_a_resumed_run(tmp_path, monkeypatch, method, change, cause):
    with runtime(tmp_path, HOMING) as opened:
        base.captures(opened, 0)
    monkeypatch.setattr(toy_worlds.Homing, method, change)
    with runtime(tmp_path) as opened:
        with pytest.raises(ReferenceFault, match=f"has changed.*{cause}.*new folder: prowl fork "):
            base.base_world_model(opened, 0)
        assert models.listing(opened.workspace) == []
    with runtime(tmp_path, "world.probe_steps=0") as opened:
        assert base.base_world_model(opened, 0).version == 1


@pytest.mark.parametrize(
    ("name", "unseeded"), [("Homing", False), ("Masked", False), ("Shifts", False), ("Homing", True), ("Endless", True)]
)
def test_an_unchanged_reference_passes_and_the_probe_is_counted(tmp_path, monkeypatch, capsys, name, unseeded):
    if unseeded:
        noise = np.random.default_rng(0)
        monkeypatch.setattr(toy_worlds.Homing, "move", lambda *given: MOVE(*given) | {"walker_0": noise.random()})
    monkeypatch.setenv("TOY_TALLY", str(tally := tmp_path / "tally"))
    with runtime(tmp_path, f"world.name=toy_worlds:{name}") as opened:
        base.captures(opened, 0)
        assert probed(opened) == 0
    with runtime(tmp_path, "finetune.base_steps=1") as opened:
        base.base_world_model(opened, 0)
        assert ("doesn't repeat by seed" in capsys.readouterr().out) == unseeded
        if name != "Endless":
            assert probed(opened) > 0 and ledger.spent(opened.workspace) == tally.stat().st_size


@pytest.mark.parametrize(
    ("harm", "said", "first_step"), [(0, "Resuming", 100), (1, "is damaged", 50), (2, "starts over", 50)]
)
def test_a_stage_resumes_from_its_last_whole_checkpoint(tmp_path, capsys, harm, said, first_step):
    settings = [HOMING, "finetune.base_steps=110", "finetune.batch_size=16", "recovery.checkpoint_s=0"]

    def interrupt(task, done, total):
        if done == 100:
            raise KeyboardInterrupt

    with runtime(tmp_path, *settings) as opened:
        base.captures(opened, 0)
        opened.watchers.append(interrupt)
        with pytest.raises(KeyboardInterrupt):
            base.base_world_model(opened, 0)
        saved = [digest for digest, label in registered(opened.workspace).items() if "checkpoint" in label]
    for digest in saved[::-1][:harm]:
        next(tmp_path.rglob(digest)).write_bytes(b"")
    steps = []
    with runtime(tmp_path, *settings) as opened:
        opened.watchers.append(lambda task, done, total: steps.append(done))
        assert len(base.base_world_model(opened, 0).losses) == 3
        assert opened.workspace.store.sizes().keys() == registered(opened.workspace).keys()
    assert said in capsys.readouterr().out and next(filter(None, steps)) == first_step
    assert not audit.has_checkpoint(tmp_path)


def test_a_full_disk_is_found_under_errors_that_wrap_each_other():
    outer, inner = RuntimeError(), ValueError()
    outer.__cause__, inner.__cause__ = inner, outer
    assert not is_out_of_space(outer)
    inner.__cause__ = OSError(errno.ENOSPC, "full")
    assert is_out_of_space(outer)
