"""The arms of a seed go on from the same models, get equal steps, and are tested from the same starts."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.common.experiments import Opener
from benchmarks.learning.mining.figures import FRESH, INHERITED, LATEST, RANDOM, Scores
from benchmarks.learning.mining.tasks import ARMS, FORK_SHARE, Task
from infra.files import write_atomically
from prowl.config.reading import read_overrides
from prowl.errors import ProwlError
from prowl.operations import forking
from prowl.stages import common, sequence
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import Record, budget, ledger, models, open_workspace
from prowl.workspace.models import AGENTS
from prowl.worlds.playing.players import Player, RandomPlayer, TeamPlayer


def measure(folder: Path, opener: Opener, task: Task, seed: int, overrides: Sequence[str] = ()) -> dict[str, Scores]:
    """Returns the scores of one seed, by arm. A task with a change also scores three yardsticks in the new world."""
    folder, settings = folder / f"{task.name}-{seed}", [*task.settings(seed), *overrides]
    if not (file := folder / "scores.json").exists():
        run = _forks if task.change else _from_one_base
        write_atomically(file, json.dumps(run(folder, opener, task, settings)).encode())
    return json.loads(file.read_bytes())


def _from_one_base(folder: Path, opener: Opener, task: Task, settings: Sequence[str]) -> dict[str, Scores]:
    with opener(folder / "base", settings) as runtime:
        _require_tests(runtime)
        sequence.run_base(runtime)
    scores = {}
    for arm, own in ARMS.items():
        if not (folder / arm).exists():
            shutil.copytree(folder / "base", folder / "copying", dirs_exist_ok=True).rename(folder / arm)
        with opener(folder / arm, [*settings, *own]) as runtime:
            scores[arm] = _finished(runtime)
    return scores


def _forks(folder: Path, opener: Opener, task: Task, settings: Sequence[str]) -> dict[str, Scores]:
    with opener(folder / "source", settings) as runtime:
        _require_tests(runtime)
        sequence.run_all(runtime)
        inherited = TeamPlayer(runtime.team(common.champion(runtime, AGENTS)))
        changed = [*task.change, f"budget.real_steps={int(FORK_SHARE * budget.total(runtime.config))}"]
    with opener(folder / FRESH, [*settings, *task.change]) as runtime:
        scores = {FRESH: _finished(runtime)}
        scores[INHERITED] = _tested(runtime, inherited)
        scores[RANDOM] = _tested(runtime, RandomPlayer(runtime.spec))
    for arm, own in ARMS.items():
        if not Record.read(folder / arm):
            with open_workspace(folder / "source") as source:
                forking.fork(source, folder / arm, None, read_overrides(changed))
        with opener(folder / arm, [*settings, *changed, *own]) as runtime:
            scores[arm] = _finished(runtime)
    return scores


def _require_tests(runtime: Runtime) -> None:
    if not runtime.config.test.episodes:
        raise ProwlError("This benchmark scores agents on test episodes, so test.episodes can't be 0.")


def _finished(runtime: Runtime) -> Scores:
    """Finishes the run, and scores the champion, which is what a user would load.

    It also scores the latest agents, since a short run has few episodes by which to choose its champion.
    """
    sequence.run_all(runtime)
    champion, latest = common.champion(runtime, AGENTS), models.find(runtime.workspace, f"{AGENTS}@latest")
    scores = _tested(runtime, TeamPlayer(runtime.team(champion)))
    newest = scores if latest.version == champion.version else _tested(runtime, TeamPlayer(runtime.team(latest)))
    spent = {"real_steps": float(ledger.spent(runtime.workspace))}
    return scores | {LATEST + name: score for name, score in newest.items()} | spent


def _tested(runtime: Runtime, player: Player) -> Scores:
    played = play_tests(runtime, 0, player, runtime.config.test.episodes or 0, "mining")
    returns = np.sort([episode.mean_return() for episode in played])
    return {
        "mean_return": float(returns.mean()),
        "worst_tenth": float(returns[: max(1, len(returns) // 10)].mean()),
        "terminated": float(np.mean([episode.terminated.any() for episode in played])),
    }
