"""A user can act on these errors. The CLI prints each as one message, with no traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from infra.errors import InfraError, ServiceError
from world_model.errors import NotFinite, WorldModelError


class ProwlError(Exception):
    """There is a mistake in what was asked for."""


class ConfigError(ProwlError):
    """A setting is unknown, malformed, out of range or unfit for the workspace."""


class ReferenceFault(ProwlError):
    """The reference can't be built, or broke its own interface."""


class BadCaptures(ProwlError):
    """Recordings are wrong or ambiguous, or don't fit the workspace's world."""


class BudgetSpent(ProwlError):
    """Too few real steps are left for what comes next."""


RESTORE = "A backup is restored whole: `prowl copy NEW_FOLDER --workspace BACKUP`."
EXPECTED = (ProwlError, InfraError, WorldModelError)


def exit_code(error: BaseException) -> int:
    """Returns 2 for a user's mistake, and 1 for work that was asked for correctly and failed."""
    return 1 if isinstance(error, ServiceError | NotFinite) else 2


@contextmanager
def mistakes_as_prowl_errors() -> Iterator[None]:
    """Raises a user's mistake as a `ProwlError`, whichever package noticed it. Failed work keeps its own error."""
    try:
        yield
    except (InfraError, WorldModelError) as error:
        if exit_code(error) == 1:
            raise
        raise ProwlError(" ".join([str(error), *getattr(error, "__notes__", ())])) from error


def is_out_of_space(error: BaseException | None) -> bool:
    """A full disk can fail any write of any library, and each wraps the error in its own."""
    seen = set()
    while error and id(error) not in seen:  # Dagster raises an error again from its own wrapper, which makes a loop
        seen.add(id(error))
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return True
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHM")):
            return True
        error = error.__cause__ or error.__context__
    return False
