"""A store can be on any S3 server. It needs only the rights to get, put, delete and list under its own prefix."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

import urllib3
from minio import Minio
from minio.credentials import Provider
from minio.error import InvalidResponseError, MinioException, S3Error, ServerError
from urllib3.exceptions import HTTPError, ProtocolError

from infra.errors import Damaged, InfraError, NotFound, ServiceError, Throttled, Unavailable
from infra.store.base import Store, T
from infra.store.credentials import connection_pool

_DENIED = ("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId")
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired")
_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded", "InsufficientStorage")
_BUSY = ("RequestTimeout", "SlowDown", "Throttling", "RequestLimitExceeded", "OperationAborted")
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)


class S3Store(Store):
    def __init__(
        self,
        endpoint: str,
        bucket: str,
        prefix: str,
        credentials: Provider,
        timeout_s: float = 20,
        region: str | None = None,
    ) -> None:
        """Without a `region`, or with a wrong one, the store takes the region that the server names."""
        self.bucket, self.prefix, self._timeout_s, self._region = bucket, prefix.strip("/"), timeout_s, region
        self._connect(endpoint, credentials)

    def _connect(self, endpoint: str, credentials: Provider) -> None:
        self.endpoint, self._credentials = endpoint, credentials
        address = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        # The client's own timeouts are five minutes, and MinIO asks for pauses of one. Both look like a hang.
        pool = connection_pool(
            timeout=urllib3.Timeout(connect=min(5, self._timeout_s), read=self._timeout_s),
            retries=urllib3.Retry(total=2, backoff_factor=0.3, respect_retry_after_header=False),
        )
        secure = address.scheme == "https"
        with self._translated():
            self._client = Minio(
                address.netloc, credentials=credentials, secure=secure, region=self._region, http_client=pool
            )

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"

    def ensure_bucket(self) -> None:
        """Creates the bucket if it is missing. A workspace does this only on its own MinIO."""

        def create() -> None:
            try:
                if not self._client.bucket_exists(self.bucket):
                    self._client.make_bucket(self.bucket)
            except S3Error as error:
                if error.code != "BucketAlreadyOwnedByYou":  # Another command has just made it.
                    raise

        self._try(lambda: self._request(create))

    def require_bucket(self) -> None:
        """Raises `NotFound` for a missing bucket. It lists the prefix, as a policy may forbid asking for the bucket."""
        self._try(lambda: self._request(lambda: self._has_anything_at("users/")))

    def _name(self, key: str) -> str:
        return f"{self.prefix}/{key}"

    def _has_anything_at(self, key: str) -> bool:
        return any(self._client.list_objects(self.bucket, self._name(key).lstrip("/")))

    def _write(self, key: str, data: bytes) -> None:
        self._request(lambda: self._client.put_object(self.bucket, self._name(key), io.BytesIO(data), len(data)))

    def _remove(self, key: str) -> None:
        self._request(lambda: self._client.remove_object(self.bucket, self._name(key)))

    def _list(self, folder: str) -> dict[str, int]:
        found = self._request(lambda: list(self._client.list_objects(self.bucket, self._name(folder), recursive=True)))
        return {
            str(entry.object_name).removeprefix(self._name("")): entry.size or 0 for entry in found if not entry.is_dir
        }

    def _read(self, key: str) -> bytes | None:
        def read() -> bytes | None:
            try:
                with self._opened(key) as response:
                    return response.read()
            except (S3Error, ProtocolError) as error:
                code = error.code if isinstance(error, S3Error) else None
                # AWS says AccessDenied for a missing key, unless the policy allows listing the whole bucket.
                if code == "NoSuchKey" or (code == "AccessDenied" and not self._has_anything_at(key)):
                    return None
                if self._is_corrupt_on_server(key, error):
                    raise Damaged(f"The server can't read {self.url}/{key}.") from None
                raise

        return self._request(read)

    def _is_corrupt_on_server(self, key: str, error: S3Error | ProtocolError) -> bool:
        """Tells a corrupt copy on MinIO's own disk from an outage, which looks much the same at first.

        For a corrupt copy, MinIO says SlowDownRead or breaks off in the middle. The proof is that it then accepts a
        request for the rest and sends not one byte, although it is still up.
        """
        if isinstance(error, S3Error) and error.code != "SlowDownRead":
            return error.code == "InternalError" and "cause(msgp" in str(error.message)  # It can't parse its record.
        offset = 0
        while True:
            with self._opened(key, request_headers={"Range": f"bytes={offset}-"}) as response:
                with suppress(ProtocolError):
                    for _ in response.stream():
                        pass
                    return False
                received = response.tell()
            if not received:
                self._client.stat_object(self.bucket, self._name(key))
                return offset > 0 or isinstance(error, S3Error)
            offset += received

    @contextmanager
    def _opened(self, key: str, **options: Any) -> Iterator[urllib3.BaseHTTPResponse]:
        response = self._client.get_object(self.bucket, self._name(key), **options)
        try:
            yield response
        finally:
            response.close()
            response.release_conn()

    def _request(self, call: Callable[[], T]) -> T:
        """Makes a call with the client, and again if the server says that the bucket is in another region."""
        with self._translated():
            for _ in range(2):
                try:
                    return call()
                except S3Error as error:
                    if (region := _region_to_try(error)) in (None, self._region):
                        raise
                    self._region = region
                    self._connect(self.endpoint, self._credentials)
            return call()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        server = f"The S3 server at {self.endpoint}"
        try:
            yield
        except S3Error as error:
            if error.code in _FULL:
                raise ServiceError(f"{server} is out of space. Free some, or see `prowl gc`.") from None
            if error.code == "NoSuchBucket":
                raise NotFound(f"{server} has no bucket {self.bucket!r}. Create it, or mend store.url.") from None
            if error.code in _BUSY or error.response.status in _BUSY_STATUSES:
                raise Throttled(f"{server} is busy or failing ({error.response.status} {error.code}).") from None
            if error.code in _EXPIRED:
                raise Unavailable(f"{server} says that the keys have expired. Renew them.") from None
            kind = InfraError if error.code in _DENIED else ServiceError
            raise kind(f"{server} refused a request for bucket {self.bucket!r}: {error.code}.") from None
        except (HTTPError, MinioException, ParseError, OSError) as error:
            if (status := _plain_status(error)) in _BUSY_STATUSES:
                raise Throttled(f"{server} is busy or failing ({status}).") from None
            raise Unavailable(f"{server} didn't answer ({type(error).__name__}).") from None
        except ValueError as error:
            raise InfraError(f"s3://{self.bucket} at {self.endpoint} isn't a valid store: {error}.") from None


def _plain_status(error: Exception) -> int | None:
    """Returns the HTTP status of an answer that had no S3 error in it, as a proxy or a load balancer gives."""
    if isinstance(error, ServerError):
        return error.status_code
    return error._code if isinstance(error, InvalidResponseError) else None


def _region_to_try(error: S3Error) -> str | None:
    """Returns the region that a refusal names, or the default one if a policy forbids asking for the region."""
    response = error.response
    lookup_denied = response.status == 403 and str(response.url).endswith("?location=")
    if response.status not in (301, 400) and not lookup_denied:
        return None
    in_body = re.search(rb"<Region>([\w-]+)</Region>", response.data or b"")
    named = response.headers.get("x-amz-bucket-region") or (in_body[1].decode() if in_body else None)
    return named or ("us-east-1" if lookup_denied else None)
