"""A fork opens only once it is whole. Until then a note in its folder says where its objects are."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prowl.workspace import Record, Workspace

_NOTE = "unfinished"


@contextmanager
def making(made: Workspace) -> Iterator[None]:
    """Clears away an earlier attempt, and makes the folder a workspace if the block ends well. Hold its lock."""
    discard(made.path, apply=True)
    _ = made.store
    made.record.write(made.path / _NOTE)
    yield
    made.record.write(made.path)
    shutil.rmtree(made.path / _NOTE)


def record_of(path: Path) -> Record | None:
    return Record.read(path / _NOTE)


def discard(path: Path, *, apply: bool) -> int:
    """Returns the bytes that a killed fork left in its store, and with `apply` removes them. Hold the folder's lock."""
    left, own = record_of(path), Record.read(path)
    # The store of a later workspace in the same folder may be the same one, whose objects `gc` tells apart by itself.
    if not left or (own and (own.id == left.id or own.store == left.store == "folder")):
        return 0
    with ExitStack() as stack:
        store = Workspace(path, left, stack).store
        sizes = store.sizes()
        for digest in sizes if apply else ():
            store.delete(digest)
    if apply:
        shutil.rmtree(path / _NOTE)
    return sum(sizes.values())
