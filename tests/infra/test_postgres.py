"""A real PostgreSQL restarts under a run's lock, and checks its passwords."""

import os
import subprocess
from contextlib import ExitStack

import psycopg
import pytest

from benchmarks.rigs.server import program
from infra.errors import Busy, InfraError, Interrupted, ServiceError
from infra.registry import versions
from infra.registry.database import Database
from infra.registry.tables import Version
from infra.retrying import RetryPolicy
from prowl.config.reading import read_overrides
from prowl.workspace import open_workspace, preparing


def register(tx):
    versions.register(tx, "agents", 0, "digest", "manifest", {}, {})


def count(database):
    with database.transaction() as tx:
        return tx.count(Version)


def drop_lock(url):
    with psycopg.connect(url) as connection:
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        connection.execute(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' AND {here}"
        )


def test_a_run_takes_its_lock_again_after_a_restart(postgres, postgres_url):
    own, copied = Database(postgres_url, "one"), Database(postgres_url, "one")
    with own.exclusively():
        postgres.kill()
        postgres.start()
        with own.transaction() as tx:
            register(tx)
        with pytest.raises(Busy), copied.exclusively():
            pass
    assert count(copied) == 1


def test_a_run_whose_lock_was_taken_writes_nothing_more(postgres_url):
    own, copied = Database(postgres_url, "one"), Database(postgres_url, "one")
    with own.exclusively():
        drop_lock(postgres_url)
        with copied.exclusively(), pytest.raises(Busy, match="lost its lock"), own.transaction() as tx:
            register(tx)
        with pytest.raises(Busy), own.transaction() as tx:
            register(tx)
    assert count(own) == 0


def test_a_transaction_that_outlives_the_lock_is_undone(postgres_url):
    own = Database(postgres_url, "one")
    with own.exclusively():
        with pytest.raises(Interrupted, match="undone"), own.transaction() as tx:
            register(tx)
            drop_lock(postgres_url)
        assert count(own) == 0


@pytest.mark.parametrize(("password", "cause"), [("not-the-secret", "authentication failed"), ("", "no password")])
def test_a_wrong_password_is_not_waited_out(postgres_url, monkeypatch, password, cause):
    database = Database(postgres_url, "one")
    database.retry_policy = RetryPolicy(60, pytest.fail)
    database.close()
    monkeypatch.setenv("PGPASSWORD", password)
    with pytest.raises(InfraError, match=f"{cause}.*PGPASSWORD") as refusal:
        count(database)
    assert not isinstance(refusal.value, ServiceError) and "not-the-secret" not in str(refusal.value)


def test_a_missing_database_is_named_without_the_urls_passwords(postgres):
    with pytest.raises(InfraError, match="does not exist") as refusal:
        Database(f"{postgres.url}_typo?password={postgres.password}&sslpassword=hunter2", "one")
    assert not isinstance(refusal.value, ServiceError)
    assert postgres.password not in str(refusal.value) and "hunter2" not in str(refusal.value)


@pytest.fixture
def tls_options(postgres, postgres_url):
    """Turns TLS on, and returns the options of a client whose key has the password hunter2."""
    data = postgres.folder / "data"
    for name, protection in (("server", ["-nodes"]), ("client", ["-passout", "pass:hunter2"])):
        options = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj", "/CN=prowl"]
        files = ["-keyout", data / f"{name}.key", "-out", data / f"{name}.crt"]
        subprocess.run([program("openssl"), "req", *options, *protection, *files], check=True, capture_output=True)
    os.chown(data / "server.key", data.stat().st_uid, -1)
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET ssl = on")
        connection.execute("SELECT pg_reload_conf()")
        while connection.execute("SHOW ssl").fetchone() != ("on",):
            pass
        yield f"sslmode=require&sslcert={data}/client.crt&sslkey={data}/client.key"
        connection.execute("ALTER SYSTEM RESET ssl")
        connection.execute("SELECT pg_reload_conf()")


def test_sslpassword_and_pgpassword_both_work_and_neither_is_saved(
    postgres, postgres_url, tls_options, tmp_path, monkeypatch
):
    monkeypatch.setenv("PGSSLPASSWORD", "not-the-secret")
    settings = ["store.url=folder", f"registry.url={postgres_url}?sslpassword=hunter2&{tls_options}"]
    with ExitStack() as stack:
        chosen = preparing.choose(tmp_path, None, read_overrides(settings))
        assert count(preparing.for_storing(tmp_path, chosen, stack).registry) == 0
    assert os.environ["PGPASSWORD"] == postgres.password
    assert "hunter2" not in (tmp_path / "workspace.json").read_text()

    monkeypatch.setenv("PGSSLPASSWORD", "not-the-secret")
    with open_workspace(tmp_path) as workspace, pytest.raises(InfraError, match="private key"):
        count(workspace.registry)
