"""The ablation shows which parts of the method pay. Its arms get equal steps, and are tested on strangers' play.

Each seed has one base workspace, which every arm copies and continues. The strangers are agents from a workspace of
their own, so no arm has trained on their play. Everything is a workspace in one folder, and so resumes.
"""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from agents.team import Team
from benchmarks.common.experiments import Opener, experiment
from benchmarks.common.reports import PlotOption, emit_figures, save_plot
from benchmarks.learning import plots
from benchmarks.learning.arms import (
    ARMS,
    BASE,
    DEFAULT_ARMS,
    DEFAULT_SEEDS,
    EFFORT,
    STRANGERS,
    require_fair,
    stronger,
    summarise,
)
from infra.files import write_atomically
from infra.registry.tables import Document
from prowl.api import load_agents
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption
from prowl.operations import status
from prowl.stages import sequence
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import Lineup, TeamPlayer, fixed_player
from world_model.data.episode import Episode, episodes_from_parquet, episodes_to_parquet
from world_model.data.spec import WorldSpec
from world_model.scoring import regret
from world_model.scoring.regret import Comparison

MISS_DISTANCE = 0.05
_STRANGERS_SEED = 1_000_003


@dataclass(frozen=True)
class Exam:
    strangers: Team
    play: list[Episode]
    captures: list[Episode]
    seed: int = 0


def command(
    overrides: Overrides = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="Repeat it for each seed. Default: 101 to 105.")] = None,
    arm: Annotated[
        list[str] | None, typer.Option(help="Repeat it for each arm. Default: uniform, by_error, screens and default.")
    ] = None,
    test_steps: Annotated[int, typer.Option(min=1, help="Real steps of the strangers' play.")] = 10_000,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    strangers: Annotated[int, typer.Option(min=0, help="The seed of the test. Use another while tuning.")] = 100,
    plot: PlotOption = None,
) -> None:
    """The method against its alternatives, on tag unless told. It resumes from the workspace's bench folder."""
    require_fair(arm or [], overrides or [])
    with experiment(workspace, "ablation", [*EFFORT, *(overrides or [])]) as (folder, opener):
        seeds, arms = sorted(set(seed or DEFAULT_SEEDS)), list(dict.fromkeys(arm or DEFAULT_ARMS))
        report = measure(folder, opener, seeds, arms, test_steps, strangers)
    emit_figures("ablation", report.pop("figures"), as_json, **report)
    if plot:
        save_plot(plot, lambda figure: plots.ablation(figure, report))


def measure(
    folder: Path, opener: Opener, seeds: Sequence[int], arms: Sequence[str], test_steps: int, strangers: int = 100
) -> Document:
    """`opener` opens a workspace with the benchmark's settings, and then with the overrides that it is given."""
    exam = _exam(folder, opener, test_steps, strangers)
    runs: dict[str, list[dict[str, float]]] = {arm: [] for arm in arms}
    for seed in seeds:
        for arm in arms:
            runs[arm].append(_run(folder / f"seed-{seed}", opener, seed, arm, exam))
    return summarise(runs)


def _exam(folder: Path, opener: Opener, test_steps: int, seed: int) -> Exam:
    """Builds the test episodes. Once they exist, processes that run other seeds can share them."""
    home = folder / f"strangers-{seed}"
    files = [home / f"{name}-{test_steps}.parquet" for name in ("play", "captures")]
    if not all(file.exists() for file in files):
        with opener(folder / "settings", ()) as runtime:
            effort = stronger(runtime.config)
        with opener(home, [*STRANGERS, *effort, f"seed={_STRANGERS_SEED + seed}"]) as runtime:
            sequence.run_all(runtime)
            count = max(2, test_steps // runtime.spec.max_steps)
            players = (TeamPlayer(_latest_team(runtime), explore=True), fixed_player(runtime.reference)[1])
            for file, player, episodes in zip(files, players, (count, max(2, count // 2)), strict=True):
                write_atomically(file, episodes_to_parquet(play_tests(runtime, 0, player, episodes, file.stem)))
    play, captures = (episodes_from_parquet(file.read_bytes()) for file in files)
    return Exam(load_agents(f"{AGENTS}@latest", home), play, captures, seed)


def _run(folder: Path, opener: Opener, seed: int, arm: str, exam: Exam) -> dict[str, float]:
    scores = folder / f"{arm}-{exam.seed}-{len(exam.play)}.json"
    if not scores.exists():
        if not (folder / arm).exists():
            with opener(folder / "base", [*BASE, f"seed={seed}"]) as runtime:
                sequence.run_base(runtime)
            shutil.copytree(folder / "base", folder / "copying", dirs_exist_ok=True).rename(folder / arm)
        with opener(folder / arm, ARMS[arm]) as runtime:
            sequence.run_all(runtime)
            write_atomically(scores, json.dumps(_score(runtime, exam)).encode())
    return json.loads(scores.read_bytes())


def _score(runtime: Runtime, exam: Exam) -> dict[str, float]:
    """Scores the last versions, whatever the promotion rules said."""
    model = runtime.world(models.find(runtime.workspace, f"{WORLD_MODEL}@latest")).model
    comparisons = regret.compare(model, exam.play)
    errors = np.sort(np.concatenate([comparison.end_errors for comparison in comparisons]))
    summaries = status.status(runtime.workspace)["cycles"]
    finetune = runtime.config.finetune
    return {
        "error": float(errors.mean()),
        "worst_decile_error": float(errors[int(0.9 * len(errors)) :].mean()),
        "miss_rate": _miss_rate(model.spec, exam.play, comparisons, runtime.config.mining.tolerance),
        "captures_error": regret.mean_error(regret.compare(model, exam.captures)),
        "cross_play": _cross_play(runtime, exam),
        "real_steps": ledger.spent(runtime.workspace),
        "gradient_steps": finetune.base_steps + len(summaries) * finetune.steps,
        "seconds": sum(sum(summary["seconds"].values()) for summary in summaries),
    }


def _miss_rate(spec: WorldSpec, real: Sequence[Episode], comparisons: Sequence[Comparison], tolerance: float) -> float:
    """Returns the share of 10-step windows that end with any agent over `MISS_DISTANCE` off.

    On a grid, that means in another cell.
    """
    if not spec.position:
        return regret.miss_rate(comparisons, tolerance)
    misses, agents = [], len(spec.participants)
    for episode, comparison in zip(real, comparisons, strict=True):
        ends = slice(min(regret.HORIZON, len(episode)), None, regret.HORIZON)
        gaps = (comparison.predicted.values - episode.values)[ends, :agents][..., spec.position_columns]
        misses.append(((np.linalg.norm(gaps, axis=-1) > MISS_DISTANCE) & episode.alive[ends, :agents]).any(1))
    return float(np.concatenate(misses).mean())


def _cross_play(runtime: Runtime, exam: Exam) -> float:
    """Returns the mean return of each team in turn, against the strangers' others. A lone team plays by itself."""
    own, strangers = TeamPlayer(_latest_team(runtime)), TeamPlayer(exam.strangers)
    count, cycle = max(2, len(exam.play) // 16), cycles.completed(runtime.workspace)
    returns = [
        episode.mean_return(slots)
        for slots in runtime.spec.teams.values()
        for episode in play_tests(runtime, cycle, Lineup(runtime.spec, slots, own, strangers), count, "cross-play")
    ]
    return float(np.mean(returns))


def _latest_team(runtime: Runtime) -> Team:
    return runtime.team(models.find(runtime.workspace, f"{AGENTS}@latest"))
