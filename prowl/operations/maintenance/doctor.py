"""Each check of `prowl doctor` returns what it found, or raises an error that says how to mend it."""

import importlib.metadata
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from infra import ray_cluster
from infra.errors import Damaged, InfraError, NotFound, ServiceError
from infra.locks import is_held
from infra.registry import sqlite
from infra.registry.tables import Alias
from prowl import paths
from prowl.config.layers import Choices
from prowl.config.schema import COMPILED
from prowl.errors import EXPECTED, ProwlError
from prowl.execution import ray_resources
from prowl.operations.maintenance.verifying import registry_problem
from prowl.workspace import Record, Workspace, catalogue, external_store, models, preparing

_DISTRIBUTION = "prowl-cotrain"
_LEAST_FREE_GB = 1
_CHECKS = ("packages", "disk", "store", "registry", "champions", "reference", "hardware", "cluster", "lock")


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str
    warning: bool = False


def examine(path: Path, choices: Choices) -> Iterator[Finding]:
    """Runs every check. It creates no workspace, and takes no real step."""
    with ExitStack() as stack:
        checks = _Checks(path, choices, stack)
        for name in _CHECKS:
            try:
                detail = getattr(checks, name)()
                warning = sqlite.network_warning(checks.config.registry.url, path) if name == "registry" else None
                yield Finding(name, True, f"{detail}. {warning}" if warning else detail, bool(warning))
            except EXPECTED as error:
                yield Finding(name, False, " ".join([str(error), *getattr(error, "__notes__", ())]))


class _Checks:
    def __init__(self, path: Path, choices: Choices, stack: ExitStack) -> None:
        self._path, self.config, record = path, choices.resolve(), Record.read(path)
        if record:
            record = Record(record.id, record.store, record.code_folder, choices.preset, choices.settings or {})
        self._workspace = Workspace(path, record, stack) if record else None

    def packages(self) -> str:
        from packaging.requirements import Requirement

        for requirement in map(Requirement, importlib.metadata.requires(_DISTRIBUTION) or ()):
            found = _version(requirement.name)
            if not requirement.marker and not (found and requirement.specifier.contains(found, prereleases=True)):
                raise ProwlError(
                    f"Prowl needs {requirement}, and has {found or 'none'}. Run: pip install '{requirement}'"
                )
        if _version("openai-agents"):
            raise ProwlError("openai-agents also installs `agents`. Give Prowl an environment of its own.")
        return ", ".join(f"{name} {version}" for name, version in _versions().items())

    def disk(self) -> str:
        folder = next(folder for folder in (self._path, *self._path.parents) if folder.exists())
        if (free := shutil.disk_usage(folder).free / 1e9) < _LEAST_FREE_GB:
            raise ServiceError(f"Only {free:.2f} GB is free in {folder}. Free some, or see `prowl gc`.")
        return f"{free:,.0f} GB free in {folder}"

    def store(self) -> str:
        url = self.config.store.url
        try:
            if self._workspace:
                store = self._workspace.store
                store.delete(store.put(b"prowl doctor"))
                if others := store.signatures() - {self._workspace.home}:
                    return f"{store.url} takes writes. It has also been used from {', '.join(sorted(others))}."
                return f"{store.url} takes writes"
            if url.startswith("s3://"):
                bucket, _, prefix = url.removeprefix("s3://").partition("/")
                external_store(self.config.store, bucket, prefix).require_bucket()
                return f"The server answers, and bucket {bucket} exists"
        except InfraError as error:
            if url.startswith("s3://") and not isinstance(error, NotFound):
                error.add_note("Check store.endpoint, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
            raise
        if (kind := preparing.store_kind(url, lambda message: None)) == "minio":
            from infra.minio_server import require_binary

            return f"A new workspace will use {require_binary()}"
        return f"A new workspace will use a {kind}"

    def registry(self) -> str:
        from infra.registry.database import Database

        if not self._workspace and not self.config.registry.url:
            return "A new workspace will use an SQLite file"
        try:
            if not self._workspace:
                with closing(Database(str(self.config.registry.url), "", migrate=False)) as unused:
                    return f"{unused.name} answers"
            registry = self._workspace.registry
        except ServiceError as error:
            if self.config.registry.url:
                error.add_note("Check that the server is up, and registry.url and PGPASSWORD.")
            raise
        if problem := registry_problem(self._workspace):
            raise Damaged(problem)
        preparing.require_records(self._workspace)
        return f"{registry.name} answers"

    def champions(self) -> str:
        if not (workspace := self._workspace):
            return "There is no workspace yet"
        with workspace.registry.transaction() as tx:
            aliases = tx.all(Alias, alias="champion")
        for alias in aliases:
            try:
                version = models.numbered(workspace, alias.name, alias.version)
                (catalogue.record_of if alias.name.startswith(COMPILED) else models.load)(workspace, version)
            except Damaged as error:
                error.add_note("Run `prowl verify --mend-from BACKUP`.")
                raise
        return "Loaded " + ", ".join(f"{alias.name}@v{alias.version}" for alias in aliases) if aliases else "None yet"

    def reference(self) -> str:
        if self.config.offline:
            return "There is none: this workspace learns from its captures"
        from prowl.worlds.playing.opening import open_world

        with open_world(self._path, self.config) as opened:
            return f"{opened.name} builds and resets, with {len(opened.spec.participants)} agents"

    def hardware(self) -> str:
        import torch

        try:
            preparing.require_hardware(self.config)
        except ProwlError as error:
            error.add_note("Ask for less, or name a cluster in ray.address.")
            raise
        return f"{torch.get_num_threads()} threads and {torch.cuda.device_count()} GPUs here"

    def cluster(self) -> str:
        if not (address := self.config.ray.address):
            return "Each run starts a private Ray"
        import ray

        from prowl.execution.instances.shipping import code_of

        folder = preparing.code_folder(self._path, self.config)
        code_of(self.config.world, folder, shared_files=False, policies=self.config.own_policies)
        with ray_cluster.connected(address), ray_cluster.remote_errors("The check"):
            ray_resources.require_cluster(self.config)
            for node in (nodes := ray_cluster.working_nodes()):
                task = ray.remote(_versions).options(
                    num_cpus=0, scheduling_strategy=ray_cluster.on_node(node["NodeID"])
                )
                if (theirs := ray.get(task.remote(), timeout=120)) != _versions():
                    raise InfraError(f"Node {node['NodeManagerAddress']} has {theirs}. Install what this machine has.")
            cpus, gpus = map(ray_cluster.total, ("CPU", "GPU"))
            return f"{len(nodes)} working nodes, with {cpus:g} CPUs and {gpus:g} GPUs"

    def lock(self) -> str:
        path = paths.lock_path(self._path)
        return f"Process {path.read_text().strip()} is running" if path.exists() and is_held(path) else "Nothing runs"


def _versions() -> dict[str, str | None]:
    return {name: _version(name) for name in (_DISTRIBUTION, "torch", "ray", "deepspeed")}


def _version(name: str) -> str | None:
    """Returns a version without its build's suffix: a head with torch for CPU may lead workers with torch for CUDA."""
    try:
        return importlib.metadata.version(name).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return None
