"""A database connects, migrates its schema, and gives transactions that see one workspace's rows."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, NoSuchModuleError
from sqlalchemy.orm import Session

from infra.errors import InfraError, Interrupted, Refused, ServiceError, Unavailable
from infra.registry import postgres, sqlite
from infra.registry.tables import Row
from infra.retrying import RetryPolicy

VERSION_TABLE = "prowl_schema"
HEAD = "0008"
R = TypeVar("R", bound=Row)


class Transaction:
    """A transaction reads and writes the rows of one workspace, and no other's."""

    def __init__(self, session: Session, workspace: str) -> None:
        self.session, self.workspace = session, workspace

    def add(self, row: R) -> R:
        row.workspace = self.workspace
        self.session.add(row)
        self.session.flush()
        return row

    def all(self, table: type[R], **equal: Any) -> list[R]:
        """Returns the matching rows in the order of their keys."""
        query = sql.select(table).filter_by(workspace=self.workspace, **equal).order_by(*table.__table__.primary_key)
        return list(self.session.scalars(query))

    def count(self, table: type[Row], **equal: Any) -> int:
        query = sql.select(sql.func.count()).select_from(table).filter_by(workspace=self.workspace, **equal)
        return self.session.scalar(query) or 0

    def one(self, table: type[R], **equal: Any) -> R | None:
        return self.session.scalars(sql.select(table).filter_by(workspace=self.workspace, **equal).limit(1)).first()


class Database:
    def __init__(self, url: str | Path, workspace: str, *, migrate: bool = True) -> None:
        """A path names an SQLite file. Without `migrate` it only checks that the database answers."""
        self.workspace, self.retry_policy = workspace, RetryPolicy()
        self._lock: postgres.RunLock | None = None
        self._migration_postponed = False
        try:
            parsed = sql.URL.create("sqlite", database=str(url)) if isinstance(url, Path) else sql.make_url(url)
            self.name = parsed.difference_update_query(["password", "sslpassword"]).render_as_string(hide_password=True)
            on_sqlite = parsed.get_backend_name() == "sqlite"
            self._on_postgres = parsed.get_backend_name() == "postgresql"
            options = {"timeout": 30} if on_sqlite else {"connect_timeout": 10}
            if self._on_postgres:
                options |= postgres.connection_options(parsed)
            self.engine = sql.create_engine(parsed, connect_args=options, pool_pre_ping=not on_sqlite)
        except (ArgumentError, NoSuchModuleError, ValueError):
            raise InfraError("registry.url isn't an SQLAlchemy URL such as postgresql://user@host/database.") from None
        except ImportError as error:
            raise InfraError(f"registry.url needs the driver {error.name!r}. Install it with pip.") from None
        if on_sqlite:
            sqlite.configure(self.engine)
        if migrate:
            self._migrate()
        else:
            self._connect().close()

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Inside `exclusively`, a transaction commits only if the lock was held from its start to its end."""
        with self._connection() as connection, Session(connection, expire_on_commit=False) as session, session.begin():
            if lock := self._lock:
                lock.hold()
            yield Transaction(session, self.workspace)
            if lock and not lock.is_held():
                raise Interrupted(f"The run's lock at {self.name} was lost in a transaction, which is undone.")

    @contextmanager
    def snapshot(self) -> Iterator[sql.Connection]:
        """Reads every table as it was at one moment."""
        with self._connection() as connection:
            if self._on_postgres:
                connection.execution_options(isolation_level="REPEATABLE READ")
            with nullcontext() if connection.in_transaction() else connection.begin():
                yield connection

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """On PostgreSQL, keeps out copies of this workspace in other folders.

        If the server restarts, the next transaction takes the lock again, or raises `Busy` if another run has it.
        """
        if not self._on_postgres:
            yield
            return
        lock = postgres.RunLock(lambda: self.retry_policy(self._connect), self.workspace, self.name)
        with self._translated():
            lock.hold()
        self._lock = lock
        try:
            yield
        finally:
            self._lock = None
            lock.release()

    def corruption(self) -> str | None:
        """Returns what SQLite finds wrong with its file. A server checks its own."""
        if self.engine.dialect.name != "sqlite":
            return None
        with self.snapshot() as connection:
            found = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()
        return None if found == "ok" else " ".join(str(found).split())

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _connection(self) -> Iterator[sql.Connection]:
        """Gives a connection that sees the current schema, even if a full disk kept the migration from committing.

        The migration is then repeated in memory, and is committed only along with a change to the rows.
        """
        with self._translated(), self.retry_policy(self._connect) as connection:
            if not self._migration_postponed:
                yield connection
                return
            with connection.begin() as transaction:
                connection.exec_driver_sql("PRAGMA cache_spill=OFF")
                self._upgrade(connection)
                changes = connection.scalar(count_changes := sql.select(sql.func.total_changes()))
                yield connection
                if connection.scalar(count_changes) == changes:
                    transaction.rollback()

    def _connect(self) -> sql.Connection:
        try:
            return self.engine.connect()
        except DBAPIError as error:
            if self._on_postgres and postgres.is_refusal(error):
                raise InfraError(f"{self._failure(error)} Check registry.url, and PGPASSWORD or ~/.pgpass.") from None
            kind = ServiceError if self.engine.dialect.name == "sqlite" else Unavailable
            raise kind(self._failure(error)) from None

    def _failure(self, error: DBAPIError) -> str:
        return f"The registry at {self.name} failed: {str(error.orig).strip().splitlines()[0].rstrip('.')}."

    def _migrate(self) -> None:
        with self._translated():
            try:
                with self._connect() as connection, connection.begin():
                    self._upgrade(connection)
            except DBAPIError as error:
                if not sqlite.is_full(error.orig):
                    raise
                self._migration_postponed = True

    def _upgrade(self, connection: sql.Connection) -> None:
        if self._on_postgres:  # two workspaces may find the database empty at once
            connection.execute(sql.select(sql.func.pg_advisory_xact_lock(postgres.lock_key(VERSION_TABLE))))
        if sql.inspect(connection).has_table(VERSION_TABLE):
            found = connection.scalar(sql.select(sql.column("version_num")).select_from(sql.table(VERSION_TABLE)))
            if found == HEAD:
                return
            if found and found > HEAD:
                raise InfraError(
                    f"The registry has schema {found}, and this release of Prowl reads up to {HEAD}. Upgrade Prowl."
                )
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        command.upgrade(config, HEAD)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise Refused("Another process changed the registry at the same moment. Look again, and retry.") from None
        except DBAPIError as error:
            raise (Interrupted if error.connection_invalidated else ServiceError)(self._failure(error)) from None
