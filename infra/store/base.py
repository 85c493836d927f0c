"""What every store does: an object's key is its SHA-256, and every read checks it."""

import hashlib
from abc import ABC, abstractmethod

from infra.errors import Damaged


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def object_uri(store_url: str, digest: str) -> str:
    return f"{store_url}/{_key(digest)}"


class Store(ABC):
    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        self._write(_key(digest), data)
        return digest

    def get(self, digest: str) -> bytes:
        data = self._read(_key(digest))
        if data is None:
            raise Damaged(f"{self.uri(digest)} is missing.")
        if digest_of(data) != digest:
            raise Damaged(f"{self.uri(digest)} doesn't match its digest.")
        return data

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


def _key(digest: str) -> str:
    return f"objects/{digest[:2]}/{digest}"
