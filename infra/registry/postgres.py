"""PostgreSQL holds a run's lock, and may refuse a connection for reasons that waiting won't mend."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError, OperationalError

from infra.errors import Busy

# libpq reads the login's password from PGPASSWORD, but has no variable for the password of a client's TLS key.
SSL_PASSWORD_VARIABLE = "PGSSLPASSWORD"
# libpq gives no error code for a connection that failed, so only the text can tell.
_REFUSAL = re.compile(
    r"password|authentication failed|pg_hba\.conf|does not exist|not permitted to log in|permission denied for"
    r"|certificate|private key|does not support SSL|invalid \w+ value"
)


def connection_options(url: sql.URL) -> dict[str, Any]:
    options: dict[str, Any] = {"keepalives_idle": 20, "tcp_user_timeout": 60_000}  # These notice a vanished machine.
    if "sslpassword" not in url.query and (password := os.environ.get(SSL_PASSWORD_VARIABLE)):
        options["sslpassword"] = password
    return options


def export_passwords(url: str) -> None:
    """Puts each password of a URL in its environment variable, and leaves a variable alone if the URL has none."""
    with suppress(sql.exc.ArgumentError, ValueError):
        parsed = sql.make_url(url)
        if password := parsed.password or parsed.query.get("password"):
            os.environ["PGPASSWORD"] = str(password)
        if password := parsed.query.get("sslpassword"):
            os.environ[SSL_PASSWORD_VARIABLE] = str(password)


def is_refusal(error: DBAPIError) -> bool:
    """Tells whether a connection failed on its settings, such as a wrong password, and not on an outage."""
    return not isinstance(error, OperationalError) or bool(_REFUSAL.search(str(error.orig)))


def lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


class RunLock:
    """An advisory lock on one workspace's rows. It ends with its connection, and so with a restart of the server."""

    def __init__(self, connect: Callable[[], sql.Connection], workspace: str, registry_name: str) -> None:
        self._connect, self._key, self._registry_name = connect, lock_key(workspace), registry_name
        self._connection: sql.Connection | None = None
        self._mutex = threading.RLock()
        self._was_held = self._was_lost = False

    def hold(self) -> None:
        """Takes the lock unless it is still held. Once another run has been found with it, this always raises."""
        with self._mutex:
            if not self._was_lost and (self.is_held() or self._take()):
                self._was_held = True
                return
            self._was_lost = True
        raise Busy(
            ("This run lost its lock along with its connection, and has written nothing since. " * self._was_held)
            + f"Another run is using this workspace's rows at {self._registry_name}, from a copy of its folder. "
            "`prowl copy` makes a copy that shares nothing."
        )

    def is_held(self) -> bool:
        with self._mutex:
            if self._connection:
                try:
                    self._connection.exec_driver_sql("SELECT 1")
                except DBAPIError:
                    self.release()
            return self._connection is not None

    def release(self) -> None:
        with self._mutex:
            if self._connection:
                self._connection.invalidate()
                self._connection = None

    def _take(self) -> bool:
        connection = self._connect().execution_options(isolation_level="AUTOCOMMIT")
        try:
            connection.exec_driver_sql("SET tcp_keepalives_idle = 20")
            deadline = time.monotonic() + 1  # The server takes a moment to notice that a holder was killed.
            while not connection.scalar(sql.select(sql.func.pg_try_advisory_lock(self._key))):
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.05)
            self._connection = connection
            return True
        finally:
            if self._connection is None:
                connection.invalidate()
