"""A table of mounts in the kernel's own format stands in for a machine with a network file system."""

import itertools
from contextlib import ExitStack, closing

import psutil
import pytest

from infra.registry.database import Database
from infra.registry.sqlite import network_warning
from prowl.config.reading import read_overrides
from prowl.operations.maintenance import doctor
from prowl.workspace import preparing


@pytest.fixture
def share(tmp_path, monkeypatch):
    """Returns a folder on NFS, in which `local` is a local disk and `remote` is SSHFS."""
    (share := tmp_path.resolve() / "my share").mkdir()
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/filesystems").write_text("\text4\nnodev\tnfs4\n")
    at = str(share).replace(" ", r"\040")
    mounts = ["/dev/sda / ext4", f"files:/home {at} nfs4", f"/dev/sdb {at}/local xfs", f"me@a: {at}/remote fuse.sshfs"]
    (tmp_path / "proc/self/mounts").write_text("".join(f"{mount} rw 0 0\n" for mount in mounts))
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path / "proc"))
    return share


def test_only_sqlite_on_a_network_file_system_is_warned_of(share, tmp_path):
    (tmp_path / "link").symlink_to(share)
    assert "(nfs4)" in network_warning(None, tmp_path / "link" / "new")
    assert "(fuse.sshfs)" in network_warning(f"sqlite:///{share}/remote/registry.db", tmp_path)
    for url, workspace in ((None, share / "local/one"), (None, tmp_path / "my share 2"), ("postgresql://db/a", share)):
        assert network_warning(url, workspace) is None


def test_a_registry_that_is_moved_to_a_network_file_system_gives_up_its_write_ahead_log(share):
    def journal(path):
        with closing(Database(path, "one")) as database, database.snapshot() as connection:
            return connection.exec_driver_sql("PRAGMA journal_mode").scalar()

    (share / "local").mkdir()
    assert journal(share / "local/registry.db") == "wal"
    assert journal((share / "local/registry.db").rename(share / "registry.db")) == "delete"


def test_the_doctor_and_only_the_first_run_warn(share):
    path, said = share / "workspace", []
    chosen = preparing.choose(path, None, read_overrides(["store.url=folder"]))
    *others, finding = itertools.islice(doctor.examine(path, chosen), 4)
    assert finding.ok and finding.warning and "network file system" in finding.detail
    assert not any(other.warning for other in others)
    for _ in range(2):
        with preparing.locked(path), ExitStack() as stack:
            preparing.save(path, chosen, share, stack, said.append)
    assert sum("network file system" in line for line in said) == 1
