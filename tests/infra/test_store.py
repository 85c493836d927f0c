import json
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
from harness import survivors, wait_for
from minio.credentials import StaticProvider

from benchmarks.rigs.storage import Seaweed
from infra.errors import Busy, Damaged, InfraError, NotFound, ServiceError, Unavailable
from infra.locks import exclusive
from infra.minio_server import local_minio
from infra.retrying import RetryPolicy
from infra.store.base import digest_of
from infra.store.create_bucket import create_bucket
from infra.store.folder import FolderStore
from infra.store.managed import ManagedStore
from infra.store.s3 import S3Store


def connect(access, secret=None, **options):
    store = S3Store(
        access.endpoint, "tests", "one", StaticProvider(access.access_key, secret or access.secret_key), **options
    )
    store.ensure_bucket()
    return store


def server_in(folder):
    return psutil.Process(json.loads((folder / "access.json").read_text())["keeper"]).children()[0]


def holder(context):
    """Another process, inside the given context."""
    code = "from pathlib import Path\nfrom infra.minio_server import local_minio\nfrom infra.locks import exclusive\n"
    process = subprocess.Popen(
        [sys.executable, "-c", f"{code}with {context}: print(flush=True); input()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert process.stdout.readline() == b"\n"
    return process


@pytest.fixture(scope="module")
def seaweedfs():
    with Seaweed() as server:
        yield server


@pytest.fixture(params=["folder", "minio", "seaweedfs"])
def open_store(request, tmp_path):
    if request.param == "folder":
        return lambda name: FolderStore(tmp_path / name)
    return lambda name: request.getfixturevalue(request.param).store("tests", f"{tmp_path.name}/{name}")


@pytest.fixture
def store(open_store):
    return open_store("one")


def test_objects_are_found_by_digest_and_checked(store):
    digest = store.put(b"payload")
    assert digest == digest_of(b"payload") == store.put(b"payload")
    assert store.get(digest) == b"payload"
    with pytest.raises(Damaged, match="missing"):
        store.get(digest_of(b"other"))
    store._write(store.uri(digest).removeprefix(f"{store.url}/"), b"paylaod")
    with pytest.raises(Damaged, match="digest"):
        store.get(digest)


def test_a_store_lists_and_deletes_only_its_own(store, open_store):
    other, large = open_store("one-more"), bytes(range(256)) * 25_000  # several parts, on S3
    assert store.sizes() == {}
    digests = [store.put(data) for data in (b"", b"shared", large)]
    other.put(b"shared")
    assert store.sizes() == dict(zip(digests, (0, 6, len(large)), strict=True))
    assert store.get(digests[2]) == large
    for digest in digests * 2:
        store.delete(digest)
    assert (store.sizes(), other.get(digests[1])) == ({}, b"shared")


@pytest.mark.parametrize("server", ["minio", "seaweedfs"])
def test_a_missing_bucket_is_named_and_made_only_when_asked(request, server, monkeypatch):
    server = request.getfixturevalue(server)
    keys = server.client_settings()
    store = S3Store(server.endpoint, "mistyped", "one", StaticProvider(*keys.values()))
    with pytest.raises(NotFound, match="no bucket 'mistyped'"):
        store.require_bucket()
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    for _ in range(2):
        create_bucket(server.endpoint, "mistyped")
    assert store.get(store.put(b"made")) == b"made"


def test_signatures_are_not_objects(store):
    for name in ("host:/a b/ü", "host:/c"):
        store.sign(name)
    store.unsign("host:/c")
    assert (store.signatures(), store.sizes()) == ({"host:/a b/ü"}, {})


def test_a_patient_store_waits_for_its_server(minio):
    store = minio.store("tests", "patient")
    digest = store.put(b"before")
    minio.kill()
    with pytest.raises(Unavailable, match="when it is back"):
        store.get(digest)
    store.retry_policy = RetryPolicy(60, lambda message: minio.start())
    assert store.get(digest) == b"before"


@pytest.mark.parametrize(
    ("repeats", "file", "kept"),
    [(4000, "*/part.1", -1), (12_000, "*/part.1", -1), (40, "xl.meta", -1), (41, "xl.meta", 30)],
)
def test_corruption_on_minios_own_disk_is_damage_and_not_an_outage(minio, repeats, file, kept):
    store = minio.store("tests", "rot")
    digest = store.put(data := bytes(range(256)) * repeats)
    part = next(minio.folder.glob(f"data/tests/rot/objects/*/{digest}/{file}"))
    part.write_bytes(part.read_bytes()[:kept] + b"?")
    with pytest.raises(Damaged, match=digest):
        store.get(digest)
    assert store.get(store.put(data)) == data


def test_a_workspaces_own_minio_is_started_again(tmp_path):
    with ExitStack() as stack:
        store = ManagedStore(tmp_path, "tests", "one", stack)
        store.ensure_bucket()
        digest = store.put(b"before")
        server_in(tmp_path).kill()
        assert store.get(digest) == b"before"


def test_minio_is_shared_private_and_on_loopback(tmp_path):
    with local_minio(tmp_path) as first:
        server = server_in(tmp_path)
        with local_minio(tmp_path) as second:
            assert second == first
        assert {port.laddr.ip for port in server.net_connections() if port.status == "LISTEN"} - {"::1"} == {
            "127.0.0.1"
        }
        assert (tmp_path / "access.json").stat().st_mode & 0o077 == 0
        assert first.secret_key not in (tmp_path / "minio.log").read_text() + repr(first)
        with pytest.raises(InfraError, match="refused") as refusal:
            connect(first, secret="not-the-secret")
        assert "not-the-secret" not in str(refusal.value)
    wait_for(lambda: not survivors([server]), 30)


def test_minio_stops_when_its_last_user_is_killed(tmp_path):
    with holder(f"local_minio(Path({str(tmp_path)!r}))") as process:
        server = server_in(tmp_path)
        process.kill()
    wait_for(lambda: not survivors([server]), 30)


def test_an_upload_to_a_stalled_server_fails_and_a_retry_works(tmp_path):
    with local_minio(tmp_path) as access:
        store, server = connect(access, timeout_s=0.5), server_in(tmp_path)
        server.suspend()
        with pytest.raises(ServiceError, match="didn't answer"):
            store.put(b"x" * 100_000)
        server.kill()
        wait_for(lambda: not survivors([server]))
    with local_minio(tmp_path) as access:
        store = connect(access)
        with pytest.raises(Damaged, match="missing"):
            store.get(digest_of(b"x" * 100_000))
        assert len(store.get(store.put(b"x" * 100_000))) == 100_000


def test_a_lock_dies_with_its_holder(tmp_path):
    path = tmp_path / "run.lock"
    with holder(f"exclusive(Path({str(path)!r}), '')") as process:
        with pytest.raises(Busy, match=f"taken .process {process.pid}"), exclusive(path, "taken"):
            pass
        process.kill()
    with exclusive(path, "taken"), exclusive(path, "taken"):
        assert path.read_text().strip() != str(process.pid)
