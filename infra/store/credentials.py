"""S3 keys come from the places where AWS's own tools look for them. Prowl never stores them."""

import configparser
import os
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import certifi
import urllib3
from minio.credentials import (
    AWSConfigProvider,
    Credentials,
    EnvAWSProvider,
    EnvMinioProvider,
    IamAwsProvider,
    Provider,
)

from infra.errors import InfraError, Unavailable

# The client's providers raise all of these. Their messages are never shown, as one holds the web identity token.
_FAILURES = (ValueError, KeyError, OSError, SyntaxError, configparser.Error, urllib3.exceptions.HTTPError)
_CONTAINER_VARIABLES = ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI")


def ambient_credentials(endpoint: str = "") -> Provider:
    """Returns the first source that has keys for the S3 server at `endpoint`."""
    sources: dict[str, Provider] = {
        "the AWS variables": EnvAWSProvider(),
        "the MinIO variables": EnvMinioProvider(),
        "the AWS credentials file": AWSConfigProvider(),
    }
    if role := role_source(endpoint):
        name, url = role
        # Without retries, urllib3 logs no warning with the request's URL in it.
        pool = connection_pool(timeout=urllib3.Timeout(connect=2, read=10), retries=False)
        sources[name] = IamAwsProvider(custom_endpoint=url, http_client=pool)
    for name, provider in sources.items():
        with suppress(*_FAILURES):
            provider.retrieve()
            return _Refreshing(name, provider)
    raise InfraError(
        "An s3:// store needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        + (f" Asking {role[0]} gave none." if role else "")
    )


def role_source(endpoint: str) -> tuple[str, str | None] | None:
    """Names the service that has the keys of an IAM role, with its address unless that is the client's default.

    The instance metadata service is asked only for a store on AWS, or if the environment gives its address.
    """
    if os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        return "STS with AWS_WEB_IDENTITY_TOKEN_FILE", _first_set("AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL")
    if _first_set(*_CONTAINER_VARIABLES):
        return "the container's credentials service", None
    url = _first_set("AWS_EC2_METADATA_SERVICE_ENDPOINT")
    host = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}").hostname or ""
    on_aws = host.endswith((".amazonaws.com", ".amazonaws.com.cn"))
    if (url or on_aws) and os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "true":
        return "the instance metadata service", url and url.rstrip("/")
    return None


def ambient_region() -> str | None:
    return _first_set("AWS_REGION", "AWS_DEFAULT_REGION")


def connection_pool(**options: Any) -> urllib3.PoolManager:
    """Returns a pool that trusts the same certificates as the MinIO client's own."""
    return urllib3.PoolManager(ca_certs=os.environ.get("SSL_CERT_FILE") or certifi.where(), **options)


class _Refreshing(Provider):
    """Asks one provider for every request, so a rewritten file is read again and a role's keys are renewed.

    The client's `ChainedProvider` would keep for ever any keys that state no expiry.
    """

    def __init__(self, name: str, provider: Provider) -> None:
        self._name, self._provider = name, provider

    def retrieve(self) -> Credentials:
        with suppress(*_FAILURES):
            return self._provider.retrieve()
        raise Unavailable(f"The S3 keys couldn't be renewed from {self._name}.")


def _first_set(*variables: str) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)
