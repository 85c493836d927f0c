"""Some benchmarks run many workspaces in one folder, and resume from it."""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from infra import ray_cluster
from prowl import paths
from prowl.cli.terminal import interruptible, quiet
from prowl.config.reading import Settings, read_overrides
from prowl.workspace import preparing

if TYPE_CHECKING:
    from prowl.stages.runtime import Runtime

Opener = Callable[[Path, Sequence[str]], AbstractContextManager["Runtime"]]


def code_files(settings: Settings) -> list[Path]:
    """Returns Prowl's own source files, and those of the world and the adapter that the settings name."""
    world = settings.get("world", {})
    modules = [re.split(r"[:.]", world.get(key) or "")[0] for key in ("name", "adapter")]
    installed = Path(paths.__file__).parent.parent
    roots = [installed / package for package in ("agents", "benchmarks", "infra", "prowl", "world_model")]
    roots += [Path(folder, module) for folder in (".", *sys.path) for module in modules if module.isidentifier()]
    files = (file for root in roots for file in (*sorted(root.rglob("*.py")), root.with_suffix(".py")))
    return list(dict.fromkeys(file.resolve() for file in files if file.is_file()))


def code_digest(files: Sequence[Path]) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


@contextmanager
def experiment(workspace: Path | None, name: str, overrides: Sequence[str]) -> Iterator[tuple[Path, Opener]]:
    """Gives a folder that belongs to these settings and this code, and a way to open workspaces in it with them."""
    shared = read_overrides(list(overrides))
    key = hashlib.sha256(json.dumps([shared, code_digest(code_files(shared))], sort_keys=True).encode()).hexdigest()[:8]
    folder = paths.workspace_path(workspace) / "bench" / f"{name}-{key}"
    config = preparing.choose(folder, None, shared).resolve()
    with (
        interruptible("The same command resumes."),
        quiet(paths.log_path(folder, "run")) as terminal,
        ray_cluster.connected(config.ray.address),
    ):
        from prowl.stages.runtime import open_runtime

        @contextmanager
        def opener(path: Path, own: Sequence[str]) -> Iterator["Runtime"]:
            terminal.tell(f"Running {path.relative_to(folder)}")
            chosen = preparing.choose(path, None, shared, read_overrides(list(own)))
            with open_runtime(path, chosen, terminal.tell) as runtime:
                runtime.watchers.append(terminal.progress)
                yield runtime

        terminal.tell(f"Runs are kept in {folder}")
        yield folder, opener
