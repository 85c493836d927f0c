"""This store keeps each object as a file in a folder."""

from contextlib import suppress
from pathlib import Path

from infra.errors import ServiceError
from infra.files import PARTIAL, write_atomically
from infra.store.base import Store


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    @property
    def url(self) -> str:
        return self.root.as_uri()

    def _write(self, key: str, data: bytes) -> None:
        try:
            write_atomically(self.root / key, data)
        except OSError as error:
            raise ServiceError(f"Writing to the store in {self.root} failed: {error.strerror}.") from error

    def _read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ServiceError(f"Reading {self.root / key} failed: {error.strerror}.") from error

    def _remove(self, key: str) -> None:
        name = key.rpartition("/")[2]
        try:
            for path in self.root.glob(f"objects/*/{name}") if name.startswith(PARTIAL) else [self.root / key]:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise ServiceError(f"Removing {self.root / key} failed: {error.strerror}.") from error

    def _list(self, folder: str) -> dict[str, int]:
        sizes = {}
        for path in (self.root / folder).rglob("*"):
            with suppress(FileNotFoundError):
                if path.is_file():
                    sizes[path.relative_to(self.root).as_posix()] = path.stat().st_size
        return sizes
