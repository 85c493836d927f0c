import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from infra.errors import Busy, InfraError, NotFound, Refused, Unavailable
from infra.registry import versions
from infra.registry.database import VERSION_TABLE, Database
from infra.registry.tables import Judgement, LogEntry, Row, Version
from infra.retrying import RetryPolicy


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return tmp_path / "registry.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def registry(url):
    """Has v1 as champion; v2 and v3 passed against it, and v4 failed."""
    database = Database(url, "one")
    with database.transaction() as tx:
        for number, (against, verdict) in enumerate([(0, "passed"), (1, "passed"), (1, "passed"), (1, "failed")], 1):
            versions.register(tx, "agents", number, f"digest{number}", "manifest", {}, {})
            tx.add(
                Judgement(name="agents", version=number, against=against, verdict=verdict, evidence={"summary": "why"})
            )
    promote(database, 1)
    yield database
    database.close()


def promote(registry, number, **options):
    with registry.transaction() as tx:
        return versions.promote(tx, versions.resolve(tx, f"agents@v{number}"), "tester", **options)


def roll_back(registry):
    with registry.transaction() as tx:
        versions.roll_back(tx, "agents", "tester")
        return [versions.aliased(tx, "agents", alias) for alias in ("champion", "latest")]


def test_migrations_and_tables_agree(registry):
    with registry.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, Row.metadata) == []


def test_a_newer_schema_is_refused(registry, url):
    with registry.engine.begin() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(InfraError, match="Upgrade Prowl"):
        Database(url, "one")


def test_workspaces_do_not_see_each_other(registry, url):
    with Database(url, "two").transaction() as tx:
        assert tx.all(Version) == []
        assert versions.register(tx, "agents", 0, "digest", "manifest", {}, {}).version == 1


def test_a_failed_rule_needs_force_and_a_reason(registry):
    with pytest.raises(Refused, match="didn't pass"):
        promote(registry, 4)
    with pytest.raises(Refused, match="needs a reason"):
        promote(registry, 4, force=True, reason=" ")
    entry = promote(registry, 4, force=True, reason="'; DROP TABLE prowl_versions; --")
    assert (entry.action, entry.version, entry.previous) == ("force", 4, 1)


def test_of_two_racing_promotions_one_wins(registry):
    with ThreadPoolExecutor() as pool:
        errors = [job.exception() for job in [pool.submit(promote, registry, number) for number in (2, 3)]]
    assert sorted(type(error).__name__ for error in errors) == ["NoneType", "Refused"]


def test_rollbacks_unwind_in_order_and_are_logged(registry):
    promote(registry, 2)
    promote(registry, 4, force=True, reason="trying it")
    assert roll_back(registry) == [2, 2]
    assert roll_back(registry) == [1, 1]
    with pytest.raises(Refused, match="no earlier champion"):
        roll_back(registry)
    with pytest.raises(Refused, match="withdrawn"):
        promote(registry, 2)
    with registry.transaction() as tx:
        assert [entry.action for entry in tx.all(LogEntry)] == ["promote", "promote", "force", "rollback", "rollback"]


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ("agents", "isn't a REF"),
        ("agents@v9", "v1 to v4"),
        ("agents@best", "champion, latest"),
        ("agent@v1", "Models: agents"),
    ],
)
def test_a_bad_ref_says_what_exists(registry, ref, message):
    with registry.transaction() as tx, pytest.raises(NotFound, match=message):
        versions.resolve(tx, ref)


def test_workspaces_that_find_the_database_empty_at_once_both_open_it(url):
    code = (
        "import sys, pathlib; from infra.registry.database import Database; import alembic.command; print(flush=True)"
    )
    code += f"; input(); Database({f'pathlib.Path({str(url)!r})' if isinstance(url, Path) else repr(url)}, 'any')"
    racers = [
        subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in "ab"
    ]
    for racer in racers:
        racer.stdout.readline()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda racer: racer.communicate(b"\n"), racers))
    assert [racer.returncode for racer in racers] == [0, 0]


def test_postgres_keeps_a_copy_out_and_lets_another_workspace_in(postgres_url):
    own, copied, other = (Database(postgres_url, name) for name in ("one", "one", "two"))
    with own.exclusively(), other.exclusively(), pytest.raises(Busy, match="a copy"), copied.exclusively():
        pass
    with copied.exclusively():
        pass


def test_a_patient_registry_waits_for_postgres(postgres, postgres_url):
    database = Database(postgres_url, "one")
    postgres.kill()
    with pytest.raises(Unavailable, match="when it is back") as outage, database.transaction():
        pass
    assert postgres.password not in str(outage.value)
    database.retry_policy = RetryPolicy(60, lambda message: postgres.start())
    with database.transaction() as tx:
        assert tx.all(Version) == []
