"""A real MinIO stands behind a proxy that refuses requests as a busy server does."""

import itertools
import time

import pytest
from minio.credentials import StaticProvider

from benchmarks.rigs.proxy import THROTTLES, Refusal
from infra.errors import Damaged, Throttled, Unavailable
from infra.retrying import RetryPolicy
from infra.store.base import digest_of
from infra.store.s3 import S3Store

REFUSALS = [*THROTTLES, Refusal(500, "InternalError"), Refusal(503, "SlowDownRead"), Refusal(502)]


@pytest.fixture
def store(minio, proxy):
    minio.create_bucket("tests")
    return S3Store(proxy.endpoint, "tests", "throttled", StaticProvider(*minio.client_settings().values()))


@pytest.mark.parametrize("refusal", REFUSALS, ids=str)
def test_every_kind_of_request_is_tried_again(store, proxy, refusal):
    def refused_once(call, *arguments):
        refusals = iter([refusal])
        proxy.rule = lambda request: next(refusals, None)
        return call(*arguments)

    refused_once(store.require_bucket)
    digest = refused_once(store.put, b"episodes")
    assert refused_once(store.get, digest) == b"episodes" and digest in refused_once(store.sizes)
    refused_once(store.delete, digest)
    assert proxy.refused == 5 and digest not in store.sizes()


@pytest.mark.parametrize("refusal", REFUSALS, ids=str)
def test_an_outage_of_one_object_is_not_damage(store, proxy, refusal, monkeypatch):
    monkeypatch.setattr(Throttled, "least_wait_s", 0.1)
    digest = store.put(b"sound")
    proxy.rule = lambda request: refusal if request.command == "GET" and digest in request.path else None
    with pytest.raises(Unavailable, match=str(refusal.status)):
        store.get(digest)
    proxy.rule = None
    assert store.get(digest) == b"sound"


def test_a_key_that_aws_denies_is_missing_only_if_it_is_not_listed(store, proxy):
    digest = store.put(b"present")
    proxy.rule = lambda request: Refusal(403, "AccessDenied") if "?" not in request.path else None
    with pytest.raises(Damaged, match="missing"):
        store.get(digest_of(b"absent"))
    with pytest.raises(Exception, match="AccessDenied") as denial:
        store.get(digest)
    assert not isinstance(denial.value, Damaged)


def test_the_pauses_grow_and_end_at_the_limit(monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(time, "monotonic", lambda: 1 + sum(pauses))

    def refuse():
        raise Throttled("Busy.")

    with pytest.raises(Throttled):
        RetryPolicy()(refuse)
    assert all(later > 1.4 * earlier for earlier, later in itertools.pairwise(pauses[:6]))
    assert sum(pauses) == pytest.approx(Throttled.least_wait_s)
