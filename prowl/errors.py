"""A user can act on these errors. The CLI prints each as one message, with no traceback."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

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
_NO_MEMORY = re.compile(
    r"MemoryError|(can't|cannot) allocate memory|not enough memory|out of memory|bad_alloc", re.IGNORECASE
)
_SIZES = {  # These settings decide how much memory a package takes. The first package that was at work is blamed.
    "world_model.renderer": "renderer.batch_size or renderer.frames",
    "prowl.mining.search": "mining.tries or mining.lookahead",
    "agents": "agents.seats or agents.minibatch_size",
    "world_model": "finetune.batch_size or finetune.megabytes",
}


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


def shortage(error: BaseException) -> str | None:
    """Returns what to tell the user if the disk or the memory ran out. Each library wraps that in its own error."""
    if isinstance(error, ProwlError):
        return None
    if is_out_of_space(error):
        return "The disk is full. Free some space, as `prowl gc` can, and run again."
    if not any(_NO_MEMORY.search(f"{type(cause).__name__} {cause}") for cause in _causes(error)):
        return None
    modules = {
        frame.f_globals.get("__name__", "") for cause in _causes(error) for frame, _ in walk_tb(cause.__traceback__)
    }
    blamed = [sizes for package, sizes in _SIZES.items() if any(module.startswith(package) for module in modules)]
    return f"Memory ran out. Lower {blamed[0] if blamed else 'finetune.batch_size or agents.seats'}, and run again."


def is_out_of_space(error: BaseException | None) -> bool:
    return any(
        (isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
        or getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHM"))
        for cause in _causes(error)
    )


def _causes(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error and error not in causes:  # Dagster raises an error again from its own wrapper, which makes a loop.
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes
