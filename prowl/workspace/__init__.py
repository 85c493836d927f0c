"""A workspace is one experiment, with its settings, its registry and its store."""

import json
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infra.errors import Damaged
from infra.files import write_atomically
from infra.registry.database import Database
from infra.store.base import Store
from prowl.config.layers import Choices
from prowl.config.schema import Config, StoreConfig
from prowl.config.upgrades import upgraded
from prowl.errors import RESTORE, ProwlError
from prowl.paths import MARKER, workspace_path
from world_model import formats

if TYPE_CHECKING:
    from infra.store.s3 import S3Store

_REGISTRY = "registry.db"


@dataclass(frozen=True)
class Record:
    """This is what `workspace.json` holds."""

    id: str  # namespaces rows and objects on shared servers
    store: str  # "minio", "folder" or "s3": chosen once
    code_folder: str  # where a `module:callable` was found
    preset: str
    settings: dict[str, Any]

    @property
    def choices(self) -> Choices:
        return Choices(self.preset, self.settings)

    @staticmethod
    def new_id() -> str:
        return uuid.uuid4().hex

    @staticmethod
    def read(path: Path) -> "Record | None":
        try:
            data = json.loads((path / MARKER).read_bytes())
            formats.require_readable("workspace", version := data.pop("format"))
            if version == 1:
                data["settings"] = upgraded(data["preset"], data["settings"])
            return Record(**data)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Damaged(f"{path / MARKER} is damaged. {RESTORE}") from None

    def write(self, path: Path) -> None:
        data = {"format": formats.current("workspace"), **asdict(self)}
        write_atomically(path / MARKER, json.dumps(data, indent=2).encode())


class Workspace:
    """A workspace connects to the registry and the store on first use, and leaves closing them to `stack`."""

    def __init__(self, path: Path, record: Record, stack: ExitStack) -> None:
        self.path, self.record, self.stack = path, record, stack

    @cached_property
    def config(self) -> Config:
        return self.record.choices.resolve()

    @cached_property
    def plain_config(self) -> Config:
        """These are the settings without the world's, so reading results needs none of its environment variables."""
        settings = {key: value for key, value in self.record.settings.items() if key != "world"}
        return Choices(self.record.preset, settings).resolve()

    @cached_property
    def registry(self) -> Database:
        if not self.plain_config.registry.url and not (self.path / _REGISTRY).exists():
            raise Damaged(f"{self.path / _REGISTRY} is missing. {RESTORE}")
        database = Database(self.plain_config.registry.url or self.path / _REGISTRY, self.record.id)
        self.stack.callback(database.close)
        return database

    def create_registry(self) -> None:
        if not self.plain_config.registry.url:
            (self.path / _REGISTRY).touch()

    @property
    def home(self) -> str:
        """This name tells the workspace's folder from a copy of it."""
        return f"{socket.gethostname()}:{self.path}"

    @property
    def world_name(self) -> str:
        return self.record.settings["world"]["name"]

    @property
    def store_url(self) -> str:
        """This is known without starting a server."""
        if self.record.store == "folder":
            return (self.path / "store").as_uri()
        base = "s3://prowl" if self.record.store == "minio" else self.plain_config.store.url.rstrip("/")
        return f"{base}/{self.record.id}"

    @cached_property
    def store(self) -> Store:
        if self.record.store == "folder":
            from infra.store.folder import FolderStore

            return FolderStore(self.path / "store")
        from infra.store.managed import ManagedStore

        bucket, _, prefix = self.store_url.removeprefix("s3://").partition("/")
        if self.record.store == "minio":
            store: S3Store = ManagedStore(self.path / "minio", bucket, prefix, self.stack)
            store.ensure_bucket()
        else:
            store = external_store(self.plain_config.store, bucket, prefix)
            store.require_bucket()
        return store


def external_store(config: StoreConfig, bucket: str, prefix: str) -> "S3Store":
    from infra.store.credentials import ambient_credentials, ambient_region
    from infra.store.s3 import S3Store

    named = (config.endpoint, *map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")))
    endpoint = next(filter(None, named), "https://s3.amazonaws.com")
    return S3Store(endpoint, bucket, prefix, ambient_credentials(endpoint), region=ambient_region())


@contextmanager
def open_workspace(folder: str | os.PathLike[str] | None) -> Iterator[Workspace]:
    """Opens an existing workspace. None means the one in PROWL_WORKSPACE, or the default."""
    path = workspace_path(folder)
    record = Record.read(path)
    if record is None:
        raise ProwlError(
            f"There is no workspace in {path}. Start one with `prowl run`, or name another with --workspace."
        )
    with ExitStack() as stack:
        yield Workspace(path, record, stack)
