"""Storage and services raise these errors. Their messages name the cause, and never hold a secret."""


class InfraError(Exception):
    """A request can't be met as it was made."""


class NotFound(InfraError):
    """The registry or the S3 server has no such thing."""


class Refused(InfraError):
    """The registry doesn't allow this promotion or rollback.

    An `overridable` promotion goes ahead if it is forced, with a reason. Each interface adds how to do that.
    """

    def __init__(self, *args: object, overridable: bool = False) -> None:
        super().__init__(*args)
        self.overridable = overridable


class Busy(InfraError):
    """Another process holds the lock."""


class ServiceError(InfraError):
    """A server or a disk failed."""


class Damaged(ServiceError):
    """A stored object is missing, or doesn't match its digest."""


class Unavailable(ServiceError):
    """A server doesn't answer. It may come back."""

    least_wait_s = 0.0  # A request is tried again for this long, even by a command that waits for no server.


class Throttled(Unavailable):
    """A server answers, but says that it can't serve the request now."""

    least_wait_s = 10.0


class Interrupted(ServiceError):
    """A worker or a connection was lost in the middle of work, which is worth trying again."""
