"""This benchmark measures how much faster several instances of a slow reference are than one."""

import time
from pathlib import Path

from infra.registry.tables import Document
from prowl.bench.arms import Opener
from prowl.bench.faults import audit
from prowl.stages import sequence
from prowl.workspace import cycles

_STAGES = {"capture": (cycles.BASE, "captures"), "replay": (1, "failure_set"), "evaluation": (1, "evaluation")}


def measure(folder: Path, opener: Opener, workers: int) -> Document:
    """Times whole stages, with their screening and scoring. Starting Ray and the instances is timed apart."""
    figures: dict[str, float] = {}
    for count in (1, workers):
        with opener(folder / str(count), [f"world.workers={count}"]) as runtime:
            started = time.monotonic()
            runtime.instances.start()
            figures["start_up_seconds"] = time.monotonic() - started
            sequence.run_all(runtime)
            for name, stage in _STAGES.items():
                figures[f"{name}_seconds_{count}"] = (cycles.result_of(runtime.workspace, *stage) or {})["seconds"]
    ratios = {name: figures[f"{name}_seconds_1"] / figures[f"{name}_seconds_{workers}"] for name in _STAGES}
    same = audit.contents(folder / "1") == audit.contents(folder / str(workers))
    return {
        "speedup": ratios.pop("replay"),
        **{f"{name}_speedup": ratio for name, ratio in ratios.items()},
        **figures,
        "same_digests": int(same),
    }
