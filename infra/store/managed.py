"""This store is on a workspace's own MinIO, which is started again if it dies."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from minio.credentials import StaticProvider

from infra.errors import Throttled, Unavailable
from infra.minio_server import local_minio
from infra.store.base import T
from infra.store.s3 import S3Store


class ManagedStore(S3Store):
    def __init__(self, folder: Path, bucket: str, prefix: str, stack: ExitStack) -> None:
        """The server stays up until `stack` closes."""
        self._folder, self._stack = folder, stack
        endpoint, credentials = self._server()
        super().__init__(endpoint, bucket, prefix, credentials)

    def _server(self) -> tuple[str, StaticProvider]:
        access = self._stack.enter_context(local_minio(self._folder))
        return access.endpoint, StaticProvider(access.access_key, access.secret_key)

    def _remove(self, key: str) -> None:
        """MinIO only moves an object to its trash, and seldom runs for the minutes after which it would empty that."""
        super()._remove(key)
        for pattern in ("tmp/.trash/*", "tmp-old/*"):
            for entry in (self._folder / "data" / ".minio.sys").glob(pattern):
                shutil.rmtree(entry, ignore_errors=True)

    def _try(self, request: Callable[[], T]) -> T:
        def reviving() -> T:
            try:
                return request()
            except Throttled:
                raise
            except Unavailable:
                self._connect(*self._server())
                return request()

        return self.retry_policy(reviving)
