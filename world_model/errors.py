"""Errors that a user can act on. Their messages name the cause."""


class WorldModelError(Exception):
    """Base of this package's errors."""


class UnsupportedSpace(WorldModelError):
    """A space of a type, size or depth that can't be modelled."""


class SpecError(WorldModelError):
    """A spec that contradicts itself."""


class FormatError(WorldModelError):
    """Stored data in a format that this release can't read."""


class NotFinite(WorldModelError):
    """A loss or a prediction became NaN or infinite."""
