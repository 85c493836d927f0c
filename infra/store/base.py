"""In every store an object's key is its SHA-256, and every read checks it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from infra.errors import Damaged
from infra.retrying import RetryPolicy

T = TypeVar("T")


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def object_uri(store_url: str, digest: str) -> str:
    return f"{store_url}/{_key(digest)}"


class Store(ABC):
    @cached_property
    def retry_policy(self) -> RetryPolicy:
        """By default a store waits for no server that is down. A run assigns a policy that does."""
        return RetryPolicy()

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        self._try(lambda: self._write(_key(digest), data))
        return digest

    def get(self, digest: str) -> bytes:
        data = self._try(lambda: self._read(_key(digest)))
        if data is None:
            raise Damaged(f"{self.uri(digest)} is missing.")
        if digest_of(data) != digest:
            raise Damaged(f"{self.uri(digest)} doesn't match its digest.")
        return data

    def delete(self, digest: str) -> None:
        """Deletes an object. One that isn't there is no error."""
        self._try(lambda: self._remove(_key(digest)))

    def sizes(self) -> dict[str, int]:
        """Returns every object's size, by digest. A half-written file has another name, which `delete` also takes."""
        return {key.rpartition("/")[2]: size for key, size in self._try(lambda: self._list("objects/")).items()}

    def sign(self, name: str) -> None:
        """Records beside the objects that the workspace folder with this name uses the store."""
        self._try(lambda: self._write(f"users/{digest_of(name.encode())}", name.encode()))

    def signatures(self) -> set[str]:
        return self._try(lambda: {(self._read(key) or b"").decode(errors="replace") for key in self._list("users/")})

    def unsign(self, name: str) -> None:
        self._try(lambda: self._remove(f"users/{digest_of(name.encode())}"))

    def uri(self, digest: str) -> str:
        return object_uri(self.url, digest)

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def _write(self, key: str, data: bytes) -> None:
        """The object becomes visible whole, or not at all."""

    @abstractmethod
    def _read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def _remove(self, key: str) -> None: ...

    @abstractmethod
    def _list(self, folder: str) -> dict[str, int]:
        """Returns the size of everything under the folder, by key."""

    def _try(self, request: Callable[[], T]) -> T:
        return self.retry_policy(request)


def _key(digest: str) -> str:
    return f"objects/{digest[:2]}/{digest}"
