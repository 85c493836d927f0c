"""This benchmark samples the main thread's stack, to find how much of a run is start-up, orchestration and storage."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import psutil

WORK, START_UP, ORCHESTRATION, STORAGE = "work", "start_up", "orchestration", "storage"
_EVERY_S = 0.02
# By the start of `module:function`.
_OVERHEADS = {
    START_UP: (
        "importlib._bootstrap",
        "infra.ray_cluster:",
        "infra.minio_server:",
        "world_model.training.engine:__init__",
        "agents.learners.selfplay:build",
        "agents.learners.selfplay:configure",
    ),
    STORAGE: (
        "infra.store",
        "infra.registry",
        "prowl.workspace.cycles:",
        "prowl.workspace.staging:",
        "prowl.workspace.episode_log:",
        "prowl.workspace.ledger:",
        "prowl.mining.confirmed.cases:",
        "prowl.workspace.models:",
        "world_model.data.episode:episodes_",
    ),
    ORCHESTRATION: ("prowl.stages.runtime:progress",),
}
_STAGES = tuple(f"prowl.stages.{name}:" for name in ("base", "common", "cycle", "once", "render", "report"))


@contextmanager
def sampled() -> Iterator[dict[str, float]]:
    """Gives seconds by category, which add up to the age of the process. All before this call is start-up."""
    seconds: dict[str, float] = defaultdict(float, {START_UP: time.time() - psutil.Process().create_time()})
    watched, over = threading.get_ident(), threading.Event()

    def sample() -> None:
        last = time.monotonic()
        while not over.wait(_EVERY_S):
            before, last = last, time.monotonic()
            seconds[category(sys._current_frames()[watched])] += last - before

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield seconds
    finally:
        over.set()
        sampler.join()


def category(frame: FrameType | None) -> str:
    """Work is what a stage does itself. Whatever isn't named and is outside a stage counts as orchestration."""
    names = []
    while frame:
        names.append(f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}")
        frame = frame.f_back
    for kind, prefixes in _OVERHEADS.items():
        if any(name.startswith(prefixes) for name in names):
            return kind
    return WORK if any(name.startswith(_STAGES) for name in names) else ORCHESTRATION


def figures(seconds: dict[str, float]) -> dict[str, float]:
    total = sum(seconds.values())
    shares = {f"{kind}_share": seconds.get(kind, 0.0) / total for kind in _OVERHEADS}
    return {"overhead_share": sum(shares.values()), **shares, "seconds": total}
