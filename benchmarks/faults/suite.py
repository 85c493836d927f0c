"""The suite chooses the faults, injects them, and adds up what came of them."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.faults.kinds import KINDS
from benchmarks.faults.rig import Rig
from benchmarks.faults.trial import RECOVERED, STOPPED, TooLate, Trial
from benchmarks.rigs.commands import Orphans
from infra.errors import ServiceError
from infra.registry.tables import Document
from prowl.errors import EXPECTED, ProwlError

_TRIES = 12  # to land a fault before its stage ends


def plan(count: int, names: Sequence[str]) -> list[tuple[str, str]]:
    """Returns pairs of a kind and a stage. Each kind comes once before any comes twice, and then by its share."""
    if unknown := [name for name in names if name not in KINDS]:
        raise ProwlError(f"There is no fault {unknown[0]!r}. Kinds: {', '.join(KINDS)}.")
    if not (usable := [name for name in names or KINDS if KINDS[name].possible()]):
        raise ProwlError("Filling a disk needs user namespaces, which this system doesn't allow.")
    turns = sorted(((turn, name) for name in usable for turn in range(count)), key=lambda e: e[0] / KINDS[e[1]].share)
    return [(name, KINDS[name].stages[turn % len(KINDS[name].stages)]) for turn, name in turns[:count]]


def inject(rig: Rig, orphans: Orphans, name: str, stage: str, seed: str) -> Document:
    """Runs one trial, and keeps its folder if it finds a problem."""
    started, dice = time.monotonic(), random.Random(seed)
    rig.clean(stage)
    for _ in range(_TRIES):
        trial, strays = Trial(rig, stage, dice), list[str]()
        try:
            with orphans.counted(strays):
                KINDS[name].inject(trial)
            with orphans.counted(strays):
                trial.carry_on()
        except TooLate:
            if not trial.problems and not strays:
                rig.discard(trial.path)
                continue
        except EXPECTED as error:
            trial.problems.append(str(error))
        problems = trial.problems + [f"left running: {stray}" for stray in strays]
        if not problems:
            rig.discard(trial.path)
        report = {"kind": name, "stage": stage, "outcome": trial.outcome, "said": trial.said, "problems": problems}
        return report | {"seconds": round(time.monotonic() - started, 1)}
    raise ServiceError(f"Stage {stage} ended before the fault {name} came, {_TRIES} times.")


def measure(folder: Path, faults: Sequence[tuple[str, str]], seed: int, tell: Callable[[str], None]) -> Document:
    """Runs the trials. The figure `lost` counts those that failed any check."""
    started, trials = time.monotonic(), []
    with ExitStack() as stack:
        orphans, rig = stack.enter_context(Orphans()), Rig(folder, stack)
        for number, (name, stage) in enumerate(faults, 1):
            trials.append(trial := inject(rig, orphans, name, stage, f"{seed} {number}"))
            verdict = f"FAILED: {'; '.join(trial['problems'])}" if trial["problems"] else trial["outcome"]
            tell(f"{number} of {len(faults)}, {name} in {stage}: {verdict} ({trial['seconds']} s)")
    outcomes = Counter(trial["outcome"] for trial in trials if not trial["problems"])
    figures = {
        "injected": len(trials),
        "lost": sum(bool(trial["problems"]) for trial in trials),
        "kinds": len({trial["kind"] for trial in trials}),
        "recovered_in_the_run": outcomes[RECOVERED],
        "resumed_by_the_next_run": outcomes[STOPPED],
        "seconds": time.monotonic() - started,
    }
    return {"figures": figures, "trials": trials}
