"""AWS's ways of giving keys are mocked on loopback, and a real MinIO checks the keys, their region and their policy."""

import json
import threading
import traceback
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from minio.credentials import AssumeRoleProvider

from benchmarks.rigs.proxy import Refusal, S3Proxy
from benchmarks.rigs.storage import Minio
from infra.errors import Damaged, InfraError, Unavailable
from infra.store.base import digest_of
from infra.store.credentials import role_source
from prowl.config.schema import StoreConfig
from prowl.workspace import external_store

REGION, IDENTITY, SESSION = "eu-west-1", "a-web-identity-token", "a-metadata-session"
ROLES = "/latest/meta-data/iam/security-credentials/"
POLICY = [
    {"Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"], "Resource": ["arn:aws:s3:::team/prowl/*"]},
    {
        "Action": ["s3:ListBucket"],
        "Resource": ["arn:aws:s3:::team"],
        "Condition": {"StringLike": {"s3:prefix": ["prowl/*"]}},
    },
]


class RegionalMinio(Minio):
    def settings(self):
        return super().settings() | {"MINIO_SITE_REGION": REGION}

    def role_keys(self):
        """Returns new temporary keys, whose policy is limited to one prefix."""
        user, password = self.client_settings().values()
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule | {"Effect": "Allow"} for rule in POLICY]})
        options = {"access_key": user, "secret_key": password, "policy": policy, "region": REGION}
        return AssumeRoleProvider(sts_endpoint=self.endpoint, **options).retrieve()


class KeyService(BaseHTTPRequestHandler):
    """Answers as IMDSv2, a container's credentials service and STS do."""

    def do_PUT(self):
        self.reply(
            self.path == "/latest/api/token" and self.headers["X-aws-ec2-metadata-token-ttl-seconds"] and SESSION
        )

    def do_GET(self):
        if self.path == "/container":
            return self.reply(self.headers["Authorization"] == SESSION and json.dumps(self.keys("Token")))
        allowed = self.headers["X-aws-ec2-metadata-token"] == SESSION and self.path in (ROLES, f"{ROLES}trainer")
        self.reply(allowed and ("trainer" if self.path == ROLES else json.dumps(self.keys("Token"))))

    def do_POST(self):
        query = parse_qs(urlsplit(self.path).query)
        allowed = (query["Action"], query["WebIdentityToken"]) == (["AssumeRoleWithWebIdentity"], [IDENTITY])
        keys = "".join(f"<{name}>{value}</{name}>" for name, value in self.keys("SessionToken").items())
        result = f"<AssumeRoleWithWebIdentityResult><Credentials>{keys}</Credentials></AssumeRoleWithWebIdentityResult>"
        self.reply(allowed and "RoleArn" in query and f"<Response>{result}</Response>")

    def keys(self, token_field):
        """They expire so soon that the client must renew them for every request."""
        self.server.issued.append(keys := self.server.s3.role_keys())
        expiry = (datetime.now(UTC) + timedelta(seconds=5)).strftime("%Y-%m-%dT%H:%M:%SZ")
        pair = {"AccessKeyId": keys.access_key, "SecretAccessKey": keys.secret_key}
        return pair | {token_field: keys.session_token, "Expiration": expiry}

    def reply(self, text):
        self.send_response_only(503 if self.server.is_down else 200 if text else 401)
        self.end_headers()
        self.wfile.write((text or "").encode())


@pytest.fixture(scope="module")
def s3():
    with RegionalMinio() as server:
        server.create_bucket("team")
        yield server


@pytest.fixture
def aws(s3):
    """As AWS does under this policy, the proxy refuses to say where the bucket is, or whether it exists."""
    with S3Proxy(s3.port) as proxy:
        proxy.requests = []

        def rule(request):
            proxy.requests.append(request)
            return Refusal(403, "AccessDenied") if request.path in ("/team", "/team?location=") else None

        proxy.rule = rule
        yield proxy


@pytest.fixture(params=["instance role", "container", "web identity"])
def key_service(request, s3, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), KeyService) as server:
        server.s3, server.issued, server.is_down = s3, [], False
        url = f"http://127.0.0.1:{server.server_port}"
        (tmp_path / "token").write_text(IDENTITY)
        settings = {
            "instance role": {"EC2_METADATA_SERVICE_ENDPOINT": f"{url}/", "EC2_METADATA_DISABLED": "false"},
            "container": {
                "CONTAINER_CREDENTIALS_FULL_URI": f"{url}/container",
                "CONTAINER_AUTHORIZATION_TOKEN": SESSION,
            },
            "web identity": {
                "ENDPOINT_URL_STS": url,
                "WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
                "ROLE_ARN": "arn:aws:iam::000000000000:role/trainer",
            },
        }
        for name, value in settings[request.param].items():
            monkeypatch.setenv(f"AWS_{name}", value)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def rewrite_keys(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(path := tmp_path / "credentials"))

    def rewrite():
        keys = s3.role_keys()
        names = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
        lines = [f"aws_{name} = {value}" for name, value in (names | {"session_token": keys.session_token}).items()]
        path.write_text("\n".join(["[default]", *lines]))
        return keys.access_key

    rewrite()
    return rewrite


def store_at(server, prefix="prowl/one"):
    return external_store(StoreConfig(endpoint=server.endpoint), "team", prefix)


def test_a_roles_keys_are_fetched_and_renewed(aws, key_service):
    store = store_at(aws)
    digest = store.put(b"episodes")
    first = key_service.issued[-1].access_key
    assert store.get(digest) == b"episodes"
    assert first != key_service.issued[-1].access_key in aws.requests[-1].headers["Authorization"]


def test_a_key_service_that_fails_is_named_and_shows_no_token(aws, key_service):
    store = store_at(aws)
    key_service.is_down = True
    with pytest.raises(Unavailable, match="couldn't be renewed") as later:
        store.put(b"episodes")
    with pytest.raises(InfraError, match=r"needs credentials.* Asking .* gave none") as at_first:
        store_at(aws)
    for error in (later.value, at_first.value):
        assert error.__context__ is None and IDENTITY not in "".join(traceback.format_exception(error))


def test_a_rewritten_credentials_file_is_read_again(aws, rewrite_keys):
    store = store_at(aws)
    digest, new_key = store.put(b"episodes"), rewrite_keys()
    assert store.get(digest) and new_key in aws.requests[-1].headers["Authorization"]


@pytest.mark.parametrize("region", [REGION, None, "us-west-2"])
def test_a_policy_limited_to_the_prefix_is_enough_in_any_region(aws, rewrite_keys, region, monkeypatch):
    monkeypatch.setenv("AWS_REGION", region or "")
    store = store_at(aws, f"prowl/{region}")
    store.require_bucket()
    store.sign("host:/workspace")
    digest = store.put(large := bytes(6 * 2**20))
    assert (store.get(digest), store.sizes(), store.signatures()) == (large, {digest: len(large)}, {"host:/workspace"})
    store.delete(digest)
    with pytest.raises(Damaged, match="missing"):
        store.get(digest_of(large))
    assert (f"/{REGION}/" in aws.requests[0].headers["Authorization"]) == (region == REGION)
    with pytest.raises(InfraError, match="AccessDenied"):
        store_at(aws, "another-team").put(b"episodes")


def test_the_metadata_service_is_chosen_only_for_a_store_on_aws(monkeypatch):
    """`role_source` only names a service, and sends nothing."""
    assert role_source("https://s3.amazonaws.com") is None
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    assert role_source("https://s3.amazonaws.com") == ("the instance metadata service", None)
    assert [role_source(url) for url in ("", "http://127.0.0.1:9000", "s3.amazonaws.com.example.org")] == [None] * 3
