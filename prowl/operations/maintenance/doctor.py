"""`prowl doctor`: each check returns what it found, or raises an error that says how to mend it."""

import importlib.metadata
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from infra import ray_cluster
from infra.errors import Damaged, InfraError, ServiceError
from infra.locks import is_held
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


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str


def examine(path: Path, choices: Choices) -> Iterator[Finding]:
    """It creates no workspace, and takes no real step."""
    with ExitStack() as stack:
        patient = _Patient(path, choices, stack)
        checks: list[Callable[[], str]] = [patient.packages, patient.disk, patient.store, patient.registry]
        checks += [patient.champions, patient.reference, patient.hardware, patient.cluster, patient.lock]
        for check in checks:
            try:
                yield Finding(check.__name__, True, check())
            except EXPECTED as error:
                yield Finding(check.__name__, False, " ".join([str(error), *getattr(error, "__notes__", ())]))


class _Patient:
    def __init__(self, path: Path, choices: Choices, stack: ExitStack) -> None:
        self._path, self._config, record = path, choices.resolve(), Record.read(path)
        if record:
            record = Record(record.id, record.store, record.code_folder, choices.preset, choices.settings or {})
        self._workspace = Workspace(path, record, stack) if record else None

    def packages(self) -> str:
        from packaging.requirements import Requirement

        for each in map(Requirement, importlib.metadata.requires(_DISTRIBUTION) or ()):
            found = _version(each.name)
            if not each.marker and not (found and each.specifier.contains(found, prereleases=True)):
                raise ProwlError(f"Prowl needs {each}, and has {found or 'none'}. Run: pip install '{each}'")
        if _version("openai-agents"):
            raise ProwlError("openai-agents also installs `agents`. Give Prowl an environment of its own.")
        return ", ".join(f"{name} {version}" for name, version in _versions().items())

    def disk(self) -> str:
        folder = next(each for each in (self._path, *self._path.parents) if each.exists())
        if (free := shutil.disk_usage(folder).free / 1e9) < _LEAST_FREE_GB:
            raise ServiceError(f"Only {free:.2f} GB is free in {folder}. Free some, or see `prowl gc`.")
        return f"{free:,.0f} GB free in {folder}"

    def store(self) -> str:
        url = self._config.store.url
        try:
            if self._workspace:
                store = self._workspace.store
                store.delete(store.put(b"prowl doctor"))
                if others := store.signatures() - {self._workspace.home}:
                    return f"{store.url} takes writes. It has also been used from {', '.join(sorted(others))}."
                return f"{store.url} takes writes"
            if url.startswith("s3://"):
                bucket, _, prefix = url.removeprefix("s3://").partition("/")
                exists = external_store(self._config.store, bucket, prefix).has_bucket()
                return f"The server answers, and bucket {bucket} {'exists' if exists else 'will be made'}"
        except InfraError as error:
            if url.startswith("s3://"):
                error.add_note("Check store.endpoint, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
            raise
        if (kind := preparing.store_kind(url, lambda message: None)) == "minio":
            from infra.minio_server import require_binary

            return f"A new workspace will use {require_binary()}"
        return f"A new workspace will use a {kind}"

    def registry(self) -> str:
        from infra.registry.database import Database

        if not self._workspace and not self._config.registry.url:
            return "A new workspace will use an SQLite file"
        try:
            if not self._workspace:
                with closing(Database(str(self._config.registry.url), "", migrate=False)) as unused:
                    return f"{unused.name} answers"
            registry = self._workspace.registry
        except ServiceError as error:
            if self._config.registry.url:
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
        for each in aliases:
            try:
                version = models.numbered(workspace, each.name, each.version)
                (catalogue.record_of if each.name.startswith(COMPILED) else models.load)(workspace, version)
            except Damaged as error:
                error.add_note("Run `prowl verify --mend-from BACKUP`.")
                raise
        return "Loaded " + ", ".join(f"{each.name}@v{each.version}" for each in aliases) if aliases else "None yet"

    def reference(self) -> str:
        if self._config.offline:
            return "There is none: this workspace learns from its captures"
        from prowl.worlds.opening import open_world

        with open_world(self._path, self._config) as opened:
            return f"{opened.name} builds and resets, with {len(opened.spec.participants)} agents"

    def hardware(self) -> str:
        import torch

        try:
            preparing.require_hardware(self._config)
        except ProwlError as error:
            error.add_note("Ask for less, or name a cluster in ray.address.")
            raise
        return f"{torch.get_num_threads()} threads and {torch.cuda.device_count()} GPUs here"

    def cluster(self) -> str:
        if not (address := self._config.ray.address):
            return "Each run starts a private Ray"
        import ray

        from prowl.execution.instances.shipping import code_of

        folder = preparing.code_folder(self._path, self._config)
        code_of(self._config.world, folder, shared_files=False, policies=self._config.own_policies)
        with ray_cluster.connected(address), ray_cluster.remote_errors("The check"):
            ray_resources.require_cluster(self._config)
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
    """Without a build's suffix: a head with torch for CPU may lead workers with torch for CUDA."""
    try:
        return importlib.metadata.version(name).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return None
