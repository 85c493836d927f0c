"""This module gets a user's simulator code to workers, which may share no files with this machine."""

import importlib.util
import io
import logging
import os
import pickle
import re
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from prowl.config.schema import COMPILED
from prowl.config.world import WorldConfig
from prowl.errors import ConfigError
from prowl.execution.instances.sendable import IGNORE_FILE, files_to_send
from prowl.imports import user_folder
from prowl.worlds import in_memory

MAX_MEGABYTES, MAX_FILES = 100, 20_000
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Code:
    """This is the user's code, in a form that can be sent to a worker."""

    folders: list[Path]  # that hold the world's and the adapter's modules, unless those are installed
    current: Path
    archives: list[bytes] | None  # of the folders, for a worker that can't see them
    callables: bytes = pickle.dumps({})  # those that were given to prowl.train, and can't be imported

    @contextmanager
    def installed(self) -> Iterator[Path]:
        """Makes it importable in this process, and gives the folder to look in first."""
        with tempfile.TemporaryDirectory(prefix="prowl-code-") as scratch:
            folders, current = self.folders, self.current
            if self.archives is not None:
                folders = [Path(scratch, str(index)) for index in range(len(folders))]
                current = dict(zip(self.folders, folders, strict=True)).get(current, Path(scratch))
                for folder, archive in zip(folders, self.archives, strict=True):
                    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
                        opened.extractall(folder, filter="data")
            sys.path += map(str, folders)
            os.chdir(current)
            with in_memory.offering(pickle.loads(self.callables)):
                yield next(iter(folders), current)


def code_of(config: WorldConfig, folder: Path, *, shared_files: bool, policies: Sequence[str] = ()) -> Code:
    """Finds the folders of the world's, the adapter's and the policies' code, and archives them unless files are
    shared.
    """
    names = [name for name in (config.name, config.adapter, config.reward) if name]
    names = [name for name in names if name not in ("arena", "auto", "none") and not name.startswith(COMPILED)]
    checkpoints = [policy for policy in policies if (folder / Path(policy).expanduser()).exists()]
    modules = [re.split(r"[:.]", name)[0] for name in (*names, *policies) if name not in checkpoints]
    beside = [Path(checkpoint) for checkpoint in checkpoints if not Path(checkpoint).expanduser().is_absolute()]
    homes, folder = list(filter(None, (_home(module, folder) for module in modules))), folder.resolve()
    folders = list(dict.fromkeys([folder, *homes] if beside else homes))
    code = Code(folders, Path.cwd().resolve(), None)
    if not shared_files:
        listings = (
            files_to_send(home, beside if home == folder else (), only_named=home not in homes) for home in folders
        )
        code = replace(code, archives=list(map(_archive, folders, listings)))
    if callables := in_memory.pickled([*names, *policies], shared_files=shared_files):
        # They may use any module that this process can import.
        return replace(
            code, folders=[*folders, folder, *(Path(entry).resolve() for entry in sys.path)], callables=callables
        )
    return code


def _home(module: str, folder: Path) -> Path | None:
    with user_folder(folder), suppress(ImportError, ValueError):
        if module != "prowl" and (found := importlib.util.find_spec(module)):
            home = Path(os.path.abspath(next(iter(found.submodule_search_locations or ()), found.origin or ""))).parent
            libraries = (sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))
            installed = {"site-packages", "dist-packages"} & set(home.parts) or any(map(home.is_relative_to, libraries))
            return None if installed else home.resolve()
    return None


def _archive(folder: Path, files: Iterable[Path]) -> bytes:
    sizes: dict[Path, int] = {}
    total = 0
    for path in files:
        total += sizes.setdefault(path, path.lstat().st_size)
        if total > MAX_MEGABYTES * 2**20 or len(sizes) > MAX_FILES:
            largest = max(sizes, key=sizes.__getitem__).relative_to(folder)
            raise ConfigError(
                f"{folder} is too much to send to Ray's workers: the limits are {MAX_MEGABYTES} MB and "
                f"{MAX_FILES:,} files, and its largest so far is {largest}. "
                f"List what the simulator doesn't need in {folder / IGNORE_FILE}, or install it on every node."
            )
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w") as archive:
        for path in sizes:
            try:
                archive.add(path, path.relative_to(folder), filter=partial(_with_relative_link, path))
            except OSError as error:
                raise ConfigError(f"{path} can't be sent to Ray's workers: {error.strerror}.") from None
    _LOG.info(
        "These files of %s go to Ray's workers: %s.", folder, ", ".join(str(path.relative_to(folder)) for path in sizes)
    )
    return sink.getvalue()


def _with_relative_link(path: Path, entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(linkname=os.path.relpath(path.resolve(), path.parent)) if entry.issym() else entry
