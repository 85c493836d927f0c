"""A store on any S3 server, through plain S3 calls."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import certifi
import urllib3
from minio import Minio
from minio.credentials import AWSConfigProvider, ChainedProvider, EnvAWSProvider, EnvMinioProvider, Provider
from minio.error import MinioException, S3Error

from infra.errors import Damaged, InfraError, ServiceError, Unavailable
from infra.store.base import Store

_DENIED = ("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch")
_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded", "InsufficientStorage")


def ambient_credentials() -> Provider:
    """Credentials from the environment or the AWS config file. Prowl never stores them."""
    provider = ChainedProvider([EnvAWSProvider(), EnvMinioProvider(), AWSConfigProvider()])
    try:
        provider.retrieve()
    except ValueError:
        raise InfraError("An s3:// store needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.") from None
    return provider


class S3Store(Store):
    def __init__(self, endpoint: str, bucket: str, prefix: str, credentials: Provider, timeout_s: float = 20) -> None:
        self.bucket, self.prefix, self._timeout_s = bucket, prefix.strip("/"), timeout_s
        self._connect(endpoint, credentials)

    def _connect(self, endpoint: str, credentials: Provider) -> None:
        self.endpoint, timeout_s = endpoint, self._timeout_s
        address = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        # The client's own timeouts are five minutes, and MinIO asks for pauses of one. Both look like a hang.
        pool = urllib3.PoolManager(
            timeout=urllib3.Timeout(connect=min(5, timeout_s), read=timeout_s),
            retries=urllib3.Retry(
                total=2, backoff_factor=0.3, status_forcelist=[500, 502, 503, 504], respect_retry_after_header=False
            ),
            ca_certs=os.environ.get("SSL_CERT_FILE") or certifi.where(),
        )
        with self._translated():
            self._client = Minio(
                address.netloc, credentials=credentials, secure=address.scheme == "https", http_client=pool
            )

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"

    def ensure_bucket(self) -> None:
        with self._translated():
            try:
                if not self._client.bucket_exists(self.bucket):
                    self._client.make_bucket(self.bucket)
            except S3Error as error:
                if error.code != "BucketAlreadyOwnedByYou":  # another workspace has just made it
                    raise

    def has_bucket(self) -> bool:
        with self._translated():
            return self._client.bucket_exists(self.bucket)

    def _write(self, key: str, data: bytes) -> None:
        with self._translated():
            self._client.put_object(self.bucket, f"{self.prefix}/{key}", io.BytesIO(data), len(data))

    def _remove(self, key: str) -> None:
        with self._translated():
            self._client.remove_object(self.bucket, f"{self.prefix}/{key}")

    def _list(self, folder: str) -> dict[str, int]:
        with self._translated():
            found = self._client.list_objects(self.bucket, f"{self.prefix}/{folder}", recursive=True)
            return {
                str(each.object_name).removeprefix(f"{self.prefix}/"): each.size or 0
                for each in found
                if not each.is_dir
            }

    def _read(self, key: str) -> bytes | None:
        """A server whose own copy is corrupt answers as if it were down, but for that object alone."""
        try:
            return self._fetch(key)
        except Unavailable:
            self._fetch("absent")
        try:
            return self._fetch(key)
        except Unavailable:
            self._fetch("absent")
            raise Damaged(f"The server can't read {self.url}/{key}.") from None

    def _fetch(self, key: str) -> bytes | None:
        with self._translated():
            try:
                response = self._client.get_object(self.bucket, f"{self.prefix}/{key}")
            except S3Error as error:
                if error.code in ("NoSuchKey", "NoSuchBucket"):
                    return None
                raise
            try:
                return response.read()
            finally:
                response.close()
                response.release_conn()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        where = f"The S3 server at {self.endpoint}"
        try:
            yield
        except S3Error as error:
            if error.code in _FULL:
                raise ServiceError(f"{where} is out of space. Free some, or see `prowl gc`.") from None
            kind = InfraError if error.code in _DENIED else ServiceError
            raise kind(f"{where} refused a request for bucket {self.bucket!r}: {error.code}.") from None
        except (urllib3.exceptions.HTTPError, MinioException, OSError) as error:
            raise Unavailable(f"{where} didn't answer ({type(error).__name__}).") from None
        except ValueError as error:
            raise InfraError(f"s3://{self.bucket} at {self.endpoint} isn't a valid store: {error}.") from None
