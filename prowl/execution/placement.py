"""An RLlib algorithm lives in this process or, with `ray.address`, in an actor on the cluster."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from infra import ray_cluster
from infra.errors import Interrupted
from prowl.execution.context import HasSettings
from prowl.execution.ray_resources import ResourceRequest

T = TypeVar("T")
_START_S = 180  # beyond `recovery.patience_s`, for the actors' imports


class _Host:
    def enter(self, make: Callable[[], AbstractContextManager[Any]]) -> None:
        self._context = make()
        self._held = self._context.__enter__()

    def run(self, call: Callable[[Any], Any]) -> Any:
        return call(self._held)


@contextmanager
def host_algorithm(
    runtime: HasSettings, need: ResourceRequest, make: Callable[[], AbstractContextManager[T]]
) -> Iterator[Callable[[Callable[[T], Any]], Any]]:
    """Hosts what `make` builds, and yields a way to call a function on it. That function mustn't hold the runtime.

    `need` is the host's own request, and the actors that it starts end with it.
    """
    import ray

    with ray_cluster.remote_errors(need.purpose):
        if not runtime.config.ray.address:
            with make() as held:
                yield lambda call: call(held)
            return
        host, limit_s = ray.remote(_Host), runtime.config.recovery.patience_s + _START_S
        actor = host.options(num_cpus=need.cpus, num_gpus=need.gpus).remote()
        try:
            if not ray.wait([entered := actor.enter.remote(make)], timeout=limit_s)[0]:
                raise Interrupted(f"{need.purpose} found no room on the Ray cluster in {limit_s:g} s.")
            ray.get(entered)
            yield lambda call: ray.get(actor.run.remote(call))
        finally:
            ray.kill(actor)
