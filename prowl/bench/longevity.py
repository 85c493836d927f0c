"""This benchmark shows whether late cycles take more time or memory than early ones."""

import time

from infra.registry.tables import Document
from prowl.bench.machine import peak_memory
from prowl.operations import running
from prowl.stages.runtime import Runtime

EARLY = 3


def measure(runtime: Runtime) -> Document:
    """The cycles run in this one process, and each has the same real steps."""
    points = []
    for cycle in range(1, runtime.config.cycles + 1):
        started = time.perf_counter()
        with peak_memory() as memory:
            running.execute("cycle", runtime, cycle)
        points.append({"cycle": cycle, "seconds": time.perf_counter() - started, "megabytes": memory.megabytes})
    early, last = points[EARLY - 1], points[-1]
    figures = {
        "time_ratio": last["seconds"] / early["seconds"],
        "memory_ratio": last["megabytes"] / early["megabytes"],
        **{
            f"cycle_{point['cycle']}_{name}": point[name]
            for point in (early, last)
            for name in ("seconds", "megabytes")
        },
    }
    return {"figures": figures, "cycles": points}
