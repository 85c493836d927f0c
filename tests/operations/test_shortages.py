"""Running out of memory, and giving disk space back."""

import os
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from infra.store.managed import ManagedStore
from prowl.cli import entry
from prowl.errors import shortage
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
