"""Connections, migrations and transactions, scoped to one workspace."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, NoSuchModuleError
from sqlalchemy.orm import Session

from infra.errors import Busy, InfraError, Interrupted, Refused, ServiceError, Unavailable
from infra.patience import Patience
from infra.registry.tables import Row

VERSION_TABLE = "prowl_schema"
HEAD = "0008"
R = TypeVar("R", bound=Row)


class Transaction:
    """Reads and writes the rows of one workspace, and no other's."""

    def __init__(self, session: Session, workspace: str) -> None:
        self.session, self.workspace = session, workspace

    def add(self, row: R) -> R:
        row.workspace = self.workspace
        self.session.add(row)
        self.session.flush()
        return row

    def all(self, table: type[R], **equal: Any) -> list[R]:
        """In the order of their keys."""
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
        self.workspace, self.patience = workspace, Patience()
        try:
            parsed = sql.URL.create("sqlite", database=str(url)) if isinstance(url, Path) else sql.make_url(url)
            self.name = parsed.render_as_string(hide_password=True)
            on_sqlite = parsed.get_backend_name() == "sqlite"
            self._on_postgres = parsed.get_backend_name() == "postgresql"
            options = {"timeout": 30} if on_sqlite else {"connect_timeout": 10}
            if self._on_postgres:  # notices a server whose machine has vanished
                options |= {"keepalives_idle": 20, "tcp_user_timeout": 60_000}
            self.engine = sql.create_engine(parsed, connect_args=options, pool_pre_ping=not on_sqlite)
        except (ArgumentError, NoSuchModuleError, ValueError):
            raise InfraError("registry.url isn't an SQLAlchemy URL such as postgresql://user@host/database.") from None
        except ImportError as error:
            raise InfraError(f"registry.url needs the driver {error.name!r}. Install it with pip.") from None
        if on_sqlite:
            _serialise_writers(self.engine)
        if migrate:
            self._migrate()
        else:
            self._connect().close()

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with (
            self._translated(),
            self.patience(self._connect) as connection,
            Session(connection, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield Transaction(session, self.workspace)

    @contextmanager
    def snapshot(self) -> Iterator[sql.Connection]:
        """Reads every table as it was at one moment."""
        with self._translated(), self.patience(self._connect) as connection:
            if self._on_postgres:
                connection.execution_options(isolation_level="REPEATABLE READ")
            with connection.begin():
                yield connection

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """On PostgreSQL, keeps out copies of this workspace in other folders. The lock ends with the connection."""
        if not self._on_postgres:
            yield
            return
        connection = self.patience(self._connect).execution_options(isolation_level="AUTOCOMMIT")
        try:
            with self._translated():
                connection.exec_driver_sql("SET tcp_keepalives_idle = 20")
                deadline = time.monotonic() + 1  # the server takes a moment to notice that a holder was killed
                while not connection.scalar(sql.select(sql.func.pg_try_advisory_lock(_lock_key(self.workspace)))):
                    if time.monotonic() > deadline:
                        raise Busy(
                            f"Another run is using this workspace's rows at {self.name}, from a copy of its folder. "
                            "`prowl copy` makes a copy that shares nothing."
                        )
                    time.sleep(0.05)
            yield
        finally:
            connection.invalidate()

    def corruption(self) -> str | None:
        """What SQLite finds wrong with its file. A server checks its own."""
        if self.engine.dialect.name != "sqlite":
            return None
        with self.snapshot() as connection:
            found = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()
        return None if found == "ok" else " ".join(str(found).split())

    def close(self) -> None:
        self.engine.dispose()

    def _connect(self) -> sql.Connection:
        try:
            return self.engine.connect()
        except DBAPIError as error:
            kind = ServiceError if self.engine.dialect.name == "sqlite" else Unavailable
            raise kind(self._failure(error)) from None

    def _failure(self, error: DBAPIError) -> str:
        return f"The registry at {self.name} failed: {str(error.orig).strip().splitlines()[0].rstrip('.')}."

    def _migrate(self) -> None:
        with self._translated(), self._connect() as connection, connection.begin():
            if self._on_postgres:  # two workspaces may find the database empty at once
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_lock_key(VERSION_TABLE))))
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


def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


def _serialise_writers(engine: sql.Engine) -> None:
    """SQLite can't upgrade a read to a write under contention, so each transaction takes the lock first."""

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, record: Any) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")

    @sql.event.listens_for(engine, "begin")
    def begin(connection: sql.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
