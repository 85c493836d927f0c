"""Connecting to Ray, once for a run."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from infra import reaper
from infra.errors import InfraError, ServiceError

_OBJECT_STORE_BYTES = 512 * 2**20
_ROOT = Path(__file__).resolve().parent.parent


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Joins the cluster at `address`, or starts a private one that ends with this process."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1" if address else "0")  # 0 binds to loopback
    import ray

    if ray.is_initialized():
        yield
        return
    earlier = reaper.descendants()
    # Ray puts the current folder on its workers' path, where a user's `agents.py` would hide ours.
    with tempfile.TemporaryDirectory(prefix="prowl-") as neutral:
        with contextlib.chdir(neutral), _own_packages_first():
            try:
                if address:
                    ray.init(address=address, logging_level=logging.WARNING)
                else:
                    ray.init(
                        address="local",
                        include_dashboard=False,
                        object_store_memory=_OBJECT_STORE_BYTES,
                        logging_level=logging.WARNING,
                    )
            except (ConnectionError, ValueError) as error:
                raise ServiceError(f"Ray at {address or 'this machine'} can't be reached: {error}") from error
        # When their driver is killed, Ray's agents would linger for a minute.
        with reaper.reaping(reaper.descendants() - earlier):
            try:
                yield
            finally:
                ray.shutdown()


@contextlib.contextmanager
def _own_packages_first() -> Iterator[None]:
    """Workers inherit PYTHONPATH, which may name a folder with an `agents.py` too."""
    before = os.environ.get("PYTHONPATH")
    if before:
        os.environ["PYTHONPATH"] = os.pathsep.join([str(_ROOT), before])
    try:
        yield
    finally:
        if before:
            os.environ["PYTHONPATH"] = before


def require_resources(purpose: str, cpus: float, gpus: float) -> None:
    """Ray would wait for ever for what the cluster doesn't have."""
    import ray

    total = ray.cluster_resources()
    for name, wanted in (("CPU", cpus), ("GPU", gpus)):
        if wanted > total.get(name, 0):
            raise InfraError(f"{purpose} needs {wanted:g} {name}s, and Ray has {total.get(name, 0):g}.")
