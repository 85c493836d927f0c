"""Connections, migrations and transactions, scoped to one workspace."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, NoSuchModuleError
from sqlalchemy.orm import Session

from infra.errors import InfraError, Refused, ServiceError
from infra.registry.tables import Row

VERSION_TABLE = "prowl_schema"
HEAD = "0005"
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
    def __init__(self, url: str | Path, workspace: str) -> None:
        """A path names an SQLite file."""
        self.workspace = workspace
        try:
            parsed = sql.URL.create("sqlite", database=str(url)) if isinstance(url, Path) else sql.make_url(url)
            self.name = parsed.render_as_string(hide_password=True)
            on_sqlite = parsed.get_backend_name() == "sqlite"
            options = {"timeout": 30} if on_sqlite else {"connect_timeout": 10}
            self.engine = sql.create_engine(parsed, connect_args=options, pool_pre_ping=not on_sqlite)
        except (ArgumentError, NoSuchModuleError, ValueError):
            raise InfraError("registry.url isn't an SQLAlchemy URL such as postgresql://user@host/database.") from None
        except ImportError as error:
            raise InfraError(
                f"registry.url needs the driver {error.name!r}. For PostgreSQL: pip install 'psycopg[binary]'."
            ) from None
        if on_sqlite:
            _serialise_writers(self.engine)
        self._migrate()

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._translated(), Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield Transaction(session, self.workspace)

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        with self._translated(), self.engine.begin() as connection:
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
            raise ServiceError(
                f"The registry at {self.name} failed: {str(error.orig).strip().splitlines()[0]}"
            ) from None


def _serialise_writers(engine: sql.Engine) -> None:
    """SQLite can't upgrade a read to a write under contention, so each transaction takes the lock first."""

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, record: Any) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=NORMAL")

    @sql.event.listens_for(engine, "begin")
    def begin(connection: sql.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
