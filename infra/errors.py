"""Errors of storage and services. Their messages name the cause, and never hold a secret."""


class InfraError(Exception):
    """A request that can't be met as made."""


class NotFound(InfraError):
    """The registry has no such thing."""


class Refused(InfraError):
    """A promotion or rollback that the registry doesn't allow."""


class Busy(InfraError):
    """Another process holds the lock."""


class ServiceError(InfraError):
    """A server or a disk failed."""


class Damaged(ServiceError):
    """A stored object is missing, or doesn't match its digest."""


class Unavailable(ServiceError):
    """A server doesn't answer. It may come back."""


class Interrupted(ServiceError):
    """A worker or a connection was lost in the middle of work, which is worth trying again."""
