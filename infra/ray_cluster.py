"""A run connects to Ray once, either to a cluster or to a private Ray that it starts."""

import contextlib
import logging
import os
import re
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infra import reaper
from infra.errors import InfraError, Interrupted, ServiceError, Unavailable

# The path of a Unix socket holds 103 bytes on macOS, and Ray adds up to 64 to the name of its temporary folder.
_LONGEST_TEMP_FOLDER = 39
_SHORT_TEMP_FOLDER = "/tmp"
_ROOT = Path(__file__).resolve().parent.parent


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Joins the cluster at `address`, or starts a private one that ends with this process."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    beyond_loopback = os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1" if address else "0") != "0"
    import ray
    from ray._common.utils import get_default_ray_temp_dir
    from ray._private import ray_constants

    if address:
        require_answer(address)
    if ray.is_initialized():
        yield
        return
    ray_constants.ENABLE_RAY_CLUSTER = beyond_loopback  # Ray read the variable when it was first imported
    session, temp_folder = None, os.path.abspath(get_default_ray_temp_dir())
    too_long = not address and len(os.fsencode(temp_folder)) > _LONGEST_TEMP_FOLDER
    # Ray puts the current folder on its workers' path, where a user's `agents.py` would hide ours.
    with reaper.scratch_folder(_SHORT_TEMP_FOLDER if too_long else None) as neutral:
        if too_long:  # Through a short link, Ray's logs and spilled objects still go to the disk that the user chose.
            os.makedirs(temp_folder, exist_ok=True)
            (link := neutral / "temp").symlink_to(temp_folder)
            temp_folder = str(link)
        earlier = reaper.descendants()
        with contextlib.chdir(neutral), _own_packages_first():
            try:
                if address:
                    ray.init(address=address, logging_level=logging.WARNING)
                else:
                    session = _start_private(temp_folder)
            except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise ServiceError(f"Ray at {address or 'this machine'} can't be used: {_gist(error)}") from error
        # When their driver is killed, Ray's agents would linger for a minute.
        with reaper.reaping(reaper.descendants() - earlier):
            try:
                yield
            finally:
                ray.shutdown()
    if session:  # after a failure its logs stay
        shutil.rmtree(session, ignore_errors=True)


def _start_private(temp_folder: str) -> str:
    """Starts Ray on this machine, and returns its session folder. Ray sizes its object store by the free memory."""
    import ray

    try:
        with without_dashboard_process():
            context = ray.init(
                address="local", include_dashboard=False, logging_level=logging.WARNING, _temp_dir=temp_folder
            )
    except Exception as error:  # On a busy machine, Ray gives up with a bare Exception.
        if not isinstance(error, TimeoutError) and "timed out" not in str(error).lower():
            raise
        ray.shutdown()
        raise Interrupted(f"Ray was too slow to start: {_gist(error)}") from error
    return os.path.realpath(context.address_info["session_dir"])


@contextlib.contextmanager
def without_dashboard_process() -> Iterator[None]:
    """A Ray head that starts inside this block has no dashboard process.

    With the dashboard and usage statistics both off, Ray still starts that process, whose only work is then to ask
    the metadata addresses of three clouds which one it is on. Ray has no setting against it.
    """
    from ray._private import services

    original, services.start_api_server = services.start_api_server, lambda *args, **kwargs: ("", None)
    try:
        yield
    finally:
        services.start_api_server = original


def require_answer(address: str) -> None:
    """Fails at once if nothing listens at the address, where Ray itself would keep trying for many minutes."""
    if named := re.fullmatch(r"(?:ray://)?\[?([^\[\]]+?)\]?:(\d+)", address):
        try:
            socket.create_connection((named[1], int(named[2])), timeout=5).close()
        except (OSError, OverflowError) as error:
            raise Unavailable(f"Ray at {address} doesn't answer: {error}. Start it, or mend ray.address.") from None
    elif address not in ("auto", "local"):
        raise InfraError(f"ray.address must be auto or HOST:PORT, not {address!r}.")


@contextlib.contextmanager
def _own_packages_first() -> Iterator[None]:
    """Puts Prowl first on the PYTHONPATH that workers inherit, which may name a folder with an `agents.py` too."""
    before = os.environ.get("PYTHONPATH")
    if before:
        os.environ["PYTHONPATH"] = os.pathsep.join([str(_ROOT), before])
    try:
        yield
    finally:
        if before:
            os.environ["PYTHONPATH"] = before


def require_resources(purpose: str, cpus: float, gpus: float) -> None:
    """Refuses more CPUs or GPUs than the cluster has, for which Ray would wait for ever."""
    for name, wanted in (("CPU", cpus), ("GPU", gpus)):
        if wanted > total(name):
            raise InfraError(f"{purpose} needs {wanted:g} {name}s, and Ray has {total(name):g}.")


def total(resource: str) -> float:
    import ray

    return sum(node["Resources"].get(resource, 0) for node in ray.nodes() if node["Alive"])


def require_free(purpose: str, cpus: float, gpus: float) -> None:
    """Raises `Unavailable` while too little is free. A lost node may be replaced, and another job may end."""
    import ray

    free = ray.available_resources()
    for name, wanted in (("CPU", cpus), ("GPU", gpus)):
        if wanted > free.get(name, 0) + 1e-6:
            raise Unavailable(f"{purpose} needs {wanted:g} {name}s, and Ray has {free.get(name, 0):g} free.")


def working_nodes() -> list[dict[str, Any]]:
    """Returns the nodes that are alive and offer CPUs, which a cluster's head often doesn't."""
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def on_node(node_id: str) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=False)


@contextlib.contextmanager
def remote_errors(purpose: str) -> Iterator[None]:
    """What a worker raised is raised as itself, and the loss of a worker as `Interrupted`."""
    from ray import exceptions as errors

    lost = (
        errors.RayActorError,
        errors.ActorUnschedulableError,
        errors.WorkerCrashedError,
        errors.NodeDiedError,
        errors.ObjectLostError,
        errors.OutOfMemoryError,
    )
    try:
        yield
    except errors.RayError as error:
        cause = error
        while isinstance(cause, errors.RayTaskError):
            cause = cause.cause
        if missing := re.search(r"No module named '(prowl|agents|infra|world_model|torch)'", str(error)):
            raise InfraError(
                f"{purpose} ran on a Ray node that lacks {missing[1]}. Install Prowl on every node."
            ) from error
        if isinstance(cause, lost):
            raise Interrupted(f"{purpose} lost a Ray worker ({type(cause).__name__}).") from error
        if cause is error:
            raise ServiceError(f"{purpose} failed on Ray: {_gist(error)}") from error
        raise cause from error


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
