"""This module gets a user's simulator code to workers, which may share no files with this machine."""

import fnmatch
import importlib.util
import io
import os
import pickle
import re
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from prowl.config.schema import COMPILED
from prowl.config.text_files import read_text
from prowl.config.world import WorldConfig
from prowl.errors import ConfigError
from prowl.imports import PACKAGES, ROOT, user_folder
from prowl.paths import MARKER
from prowl.worlds import in_memory

IGNORE_FILE = ".prowlignore"
MAX_MEGABYTES, MAX_FILES = 100, 20_000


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
    checkpoints = [policy for policy in policies if (folder / Path(policy).expanduser()).is_dir()]
    modules = [re.split(r"[:.]", name)[0] for name in (*names, *policies) if name not in checkpoints]
    beside = [folder.resolve() for checkpoint in checkpoints if not Path(checkpoint).expanduser().is_absolute()]
    folders = list(dict.fromkeys(filter(None, (*beside, *(_home(module, folder) for module in modules)))))
    code = Code(folders, Path.cwd().resolve(), None if shared_files else [_archive(home) for home in folders])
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


def _archive(folder: Path) -> bytes:
    sizes: dict[Path, int] = {}
    total = 0
    for path in _files(folder):
        total += sizes.setdefault(path, path.stat().st_size)
        if total > MAX_MEGABYTES * 2**20 or len(sizes) > MAX_FILES:
            largest = max(sizes, key=sizes.__getitem__).relative_to(folder)
            raise ConfigError(
                f"{folder} is too much to send to Ray's workers: the limits are {MAX_MEGABYTES} MB and "
                f"{MAX_FILES:,} files, and its largest so far is {largest}. "
                f"List what the simulator doesn't need in {folder / IGNORE_FILE}, or install it on every node."
            )
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w", dereference=True) as archive:
        for path in sizes:
            try:
                archive.add(path, path.relative_to(folder))
            except OSError as error:
                raise ConfigError(f"{path} can't be sent to Ray's workers: {error.strerror}.") from None
    return sink.getvalue()


def _files(folder: Path) -> Iterator[Path]:
    """Yields the files to send.

    It skips workspaces, Python environments, and hidden or `.env` files with their secrets.
    """
    lines = read_text(folder / IGNORE_FILE).splitlines() if (folder / IGNORE_FILE).is_file() else []
    patterns = [line.replace("\\", "/").removeprefix("./").strip("/") for line in map(str.strip, lines) if line]
    patterns = [os.fsdecode(pattern.encode()) for pattern in patterns if not pattern.startswith("#")] + [
        ".*",
        "*.env",
        "__pycache__",
    ]

    def wanted(path: Path) -> bool:
        names = (path.name, path.relative_to(folder).as_posix())
        ours = folder == ROOT and names[1] in (*PACKAGES, "prowl")
        ignored = any(fnmatch.fnmatch(name, pattern) for name in names for pattern in patterns)
        return not (ours or ignored or any(os.path.exists(path / marker) for marker in (MARKER, "pyvenv.cfg")))

    for place, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if wanted(Path(place, name)))
        yield from (path for name in sorted(files) if wanted(path := Path(place, name)) and path.is_file())
