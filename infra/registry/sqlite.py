"""SQLite needs its writers to take turns, and needs care on a full disk or a network file system."""

import sqlite3
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sql

_NETWORK_FILE_SYSTEMS = {
    *("9p", "afpfs", "afs", "beegfs", "ceph", "ceph-fuse", "cifs", "davfs", "drvfs", "glusterfs", "gpfs", "lustre"),
    *("nfs", "nfs4", "panfs", "smb3", "smbfs", "webdav", "wekafs"),
    *("blobfuse", "blobfuse2", "gcsfuse", "juicefs", "rclone", "s3fs", "sshfs"),
}


class _ExclusiveConnection(sqlite3.Connection):
    """This connection keeps all others out of its file until it is closed."""


def connect(*arguments: Any, **options: Any) -> sqlite3.Connection:
    """Works like `sqlite3.connect`, but can also read on a full disk.

    Even to read, SQLite makes a file for the index of its write-ahead log. In exclusive mode that index is in memory.
    """
    connection = sqlite3.connect(*arguments, **options)
    try:
        connection.execute("PRAGMA schema_version").fetchall()
    except sqlite3.Error as error:
        connection.close()
        if not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
            raise
        connection = _ExclusiveConnection(*arguments, **options)
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
    return connection


def is_full(error: BaseException | None) -> bool:
    """Tells whether a write failed for lack of space. Over a quota, SQLite reports only that the write failed."""
    return isinstance(error, sqlite3.Error) and error.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")


def configure(engine: sql.Engine) -> None:
    """Makes each transaction take the write lock first, as SQLite can't upgrade a read to a write under contention."""
    # A write-ahead log is indexed in shared memory, which machines on a network file system don't share.
    journal = "DELETE" if _network_file_system(Path(engine.url.database or "")) else "WAL"

    @sql.event.listens_for(engine, "do_connect")
    def open_file(dialect: Any, record: Any, arguments: list[Any], options: dict[str, Any]) -> sqlite3.Connection:
        connection = connect(*arguments, **options)
        connection.isolation_level = None
        connection.execute(f"PRAGMA journal_mode={journal}")
        connection.execute("PRAGMA synchronous=FULL")
        return connection

    @sql.event.listens_for(engine, "begin")
    def begin(connection: sql.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    @sql.event.listens_for(engine, "checkin")
    def let_others_in(connection: Any, record: Any) -> None:
        if isinstance(connection, _ExclusiveConnection):
            record.invalidate()


def network_warning(url: str | None, workspace: Path) -> str | None:
    """Returns a warning if the registry is SQLite on a network file system. Without a URL, it is in the workspace."""
    if url and not url.startswith("sqlite"):
        return None
    path = Path(url.partition(":///")[2] if url else workspace)
    return (kind := _network_file_system(path)) and (
        f"{path} is on a network file system ({kind}). The registry is safe there if its locks work, but "
        "Dagster's history isn't, so run cycles and `prowl up` on one machine only."
    )


def _network_file_system(path: Path) -> str | None:
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((mounts[folder] for folder in (path.resolve(), *path.resolve().parents) if folder in mounts), "")
    return kind if kind.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS else None
