"""Local servers take their ports on the loopback address."""

import socket

LOOPBACK = "127.0.0.1"


def bindable_port(port: int = 0) -> int:
    """Returns the port, or a free one for 0. Raises OSError if it is taken."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((LOOPBACK, port))
        return probe.getsockname()[1]
