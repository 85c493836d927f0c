import json
import subprocess
import sys

import psutil
import pytest
from harness import survivors, wait_for
from minio.credentials import StaticProvider

from infra.errors import Busy, Damaged, InfraError, ServiceError
from infra.locks import exclusive
from infra.minio_server import local_minio
from infra.store.base import digest_of
from infra.store.folder import FolderStore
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


@pytest.fixture(params=["folder", "minio"])
def store(request, tmp_path):
    if request.param == "folder":
        yield FolderStore(tmp_path)
    else:
        with local_minio(tmp_path) as access:
            yield connect(access)


def test_objects_are_found_by_digest_and_checked(store):
    digest = store.put(b"payload")
    assert digest == digest_of(b"payload") == store.put(b"payload")
    assert store.get(digest) == b"payload"
    with pytest.raises(Damaged, match="missing"):
        store.get(digest_of(b"other"))
    store._write(store.uri(digest).removeprefix(f"{store.url}/"), b"paylaod")
    with pytest.raises(Damaged, match="digest"):
        store.get(digest)


def test_minio_is_shared_private_and_on_loopback(tmp_path):
    with local_minio(tmp_path) as first:
        server = server_in(tmp_path)
        with local_minio(tmp_path) as second:
            assert second == first
        assert {each.laddr.ip for each in server.net_connections() if each.status == "LISTEN"} - {"::1"} == {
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
