"""Running out of memory, and giving disk space back."""

import os
import tarfile
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from harness import REPOSITORY

from infra.store.managed import ManagedStore
from prowl.cli import entry
from prowl.config.reading import read_overrides
from prowl.errors import shortage
from prowl.operations.forking import fork
from prowl.operations.maintenance.pruning import gc_folder
from prowl.workspace import open_workspace
from world_model.data.spaces import Space


@pytest.mark.parametrize(
    ("work", "setting"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), "finetune.batch_size or agents.seats"),
        (lambda: Space("Box", (1,)).flatten(np.broadcast_to(np.int8(0), 2**57)), "finetune.megabytes"),
    ],
)
def test_running_out_of_memory_is_one_line_that_names_a_setting(work, setting, monkeypatch):
    monkeypatch.setattr("prowl.cli.app.app", work)
    monkeypatch.setattr("infra.allocator.keep_freed_memory", lambda: None)
    with pytest.raises(SystemExit, match=f"^Error: Memory ran out. Lower .*{setting}, and run again.$"):
        entry.main()
    assert shortage(RuntimeError("The memory has 4 steps.")) is None


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_deleting_from_a_workspaces_own_minio_frees_the_disk_at_once(tmp_path):
    with ExitStack() as stack:
        store = ManagedStore(tmp_path, "prowl", "one", stack)
        store.ensure_bucket()
        going, staying = store.put(os.urandom(4 * 2**20)), store.put(b"kept")
        store.delete(going)
        assert bytes_in(tmp_path / "data") < 2**20 and store.get(staying) == b"kept"


def test_gc_and_the_next_fork_both_clear_away_a_killed_fork(tmp_path):
    def kill(task, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with tarfile.open(REPOSITORY / "tests/released/schema-0007.tar.gz") as archive:
        archive.extractall(tmp_path / "source", filter="data")
    target, settings = tmp_path / "fork", read_overrides(["budget.real_steps=900"])
    with open_workspace(tmp_path / "source") as source:
        with pytest.raises(KeyboardInterrupt):
            fork(source, target, None, settings, progress=kill)
        left = bytes_in(target / "store")
        for apply in (False, True):
            assert gc_folder(target, 0, apply=apply, only_copy=False)["bytes"] == left > 0
        assert bytes_in(target / "store") == 0

        with pytest.raises(KeyboardInterrupt):
            fork(source, target, None, settings, progress=kill)
        (target / "store/objects/00").mkdir(exist_ok=True)
        (stray := target / "store/objects/00" / ("0" * 64)).write_bytes(b"PAR1, which only the first attempt copied")
        fork(source, target, None, settings)
    assert not stray.exists() and not (target / "unfinished").exists()
