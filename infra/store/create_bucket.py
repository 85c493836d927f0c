"""Waits for an S3 server and creates a bucket on it: `python -m infra.store.create_bucket ENDPOINT BUCKET`."""

import sys

from infra.errors import InfraError
from infra.retrying import RetryPolicy
from infra.store.credentials import ambient_credentials, ambient_region
from infra.store.s3 import S3Store

_WAIT_S = 120


def create_bucket(endpoint: str, bucket: str) -> None:
    store = S3Store(endpoint, bucket, "", ambient_credentials(endpoint), region=ambient_region())
    store.retry_policy = RetryPolicy(_WAIT_S, print)
    store.ensure_bucket()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        create_bucket(*sys.argv[1:])
    except InfraError as error:
        sys.exit(f"Error: {error}")
