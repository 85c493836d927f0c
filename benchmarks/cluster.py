"""This benchmark runs cycles on a two-node Ray cluster with PostgreSQL and MinIO, and kills its worker node."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.common.workspaces import in_scratch_folder
from benchmarks.faults import audit
from benchmarks.faults.rig import SETTINGS
from benchmarks.rigs import mounts, troubled
from benchmarks.rigs.commands import Command, environment, wait_for
from benchmarks.rigs.nodes import Head, WorkerNode
from benchmarks.rigs.storage import Minio, Postgres
from infra.errors import ServiceError
from infra.registry.tables import Document
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption
from prowl.errors import ProwlError
from prowl.progress import to_stderr
from prowl.workspace import cycles, open_workspace

STAGES = ("failure_set", "world_model", "agents", "evaluation")
# A user's simulator, with a neighbour and a data file, which are on no other node.
_CODE = {
    "my_world.py": "from helpers import make\n",
    "helpers.py": (
        "from pathlib import Path\n\nfrom benchmarks.rigs.troubled import Troubled\n\n\n"
        "def make(**kwargs):\n    return Troubled(Path('world.txt').read_text(), **kwargs)\n"
    ),
    "world.txt": "arena",
}


def command(
    overrides: Overrides = None,
    kill_in: Annotated[
        list[str] | None, typer.Option(metavar="STAGE", help="Where the node is killed. By default, in each of four.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Two cycles on a two-node Ray cluster, with PostgreSQL and MinIO. In the second the worker node is replaced."""
    if not set(stages := kill_in or STAGES) <= set(STAGES):
        raise ProwlError(f"--kill-in takes {', '.join(STAGES)}.")
    in_scratch_folder(
        "cluster", lambda folder: measure(folder, stages, overrides or [], to_stderr), ["problems"], as_json
    )


def measure(folder: Path, kill_in: Sequence[str], overrides: Sequence[str], tell: Callable[[str], None]) -> Document:
    """The first cycle is undisturbed. In the second the worker node is killed and replaced in each of those stages."""
    home, tally = folder / "home", folder / troubled.TALLY
    home.mkdir()
    tally.touch()
    for name, text in _CODE.items():
        (home / name).write_text(text)
    with ExitStack() as stack:
        stack.enter_context(environment({troubled.CONTROL_VARIABLE: str(folder)}))
        tell("Starting MinIO, PostgreSQL and two Ray nodes.")
        minio, postgres, head = (
            stack.enter_context(Minio()),
            stack.enter_context(Postgres()),
            stack.enter_context(Head()),
        )
        minio.create_bucket("cluster")
        node = stack.enter_context(WorkerNode(head, 2, hidden=home))
        path, settings = home / "workspace", [*SETTINGS, "world.name=my_world:make", "world.workers=2"]
        settings += ["store.url=s3://cluster", f"store.endpoint={minio.endpoint}", f"registry.url={postgres.url}"]
        settings += [f"ray.address={head.address}", "recovery.patience_s=120", *overrides]
        secrets = (minio.client_settings(), postgres.client_settings(), head.client_settings())

        tell("Cycle 1.")
        started = time.monotonic()
        with environment(*secrets):
            Command(
                path, ["run", "--preset", "smoke", *settings, "cycles=1", "--until", "promotion"], folder / "1.txt"
            ).require_success(1800)
            second = Command(path, ["run", "cycles=2", "budget.real_steps=2300"], folder / "2.txt")
        between = time.monotonic()
        stack.callback(second.kill)
        for stage in sorted(kill_in, key=STAGES.index):
            with environment(*secrets):
                _await_work(second, stage, tally)
            tell(f"Cycle 2: killing the worker node in {stage}, and starting another.")
            node.kill()
            node.start()
        second.require_success(1800)
        with environment(*secrets), open_workspace(path) as workspace:
            completed, problems = cycles.completed(workspace), [*audit.flaws(path), *audit.leftovers(path)]
            overcharge = audit.step_counts(path).counted - tally.stat().st_size
    figures = {
        "cycles": completed,
        "nodes_killed": len(kill_in),
        "problems": len(problems) + (overcharge < 0),
        "steps_overcharged": overcharge,
        "folder_hidden_from_worker": int(mounts.possible()),
        "first_cycle_seconds": between - started,
        "second_cycle_seconds": time.monotonic() - between,
    }
    return {"figures": figures, "problems": problems, "said": second.output.splitlines()}


def _await_work(command: Command, stage: str, tally: Path) -> None:
    """Waits until the stage has taken some real steps, or has saved a checkpoint."""

    def reached(condition: Callable[[], bool]) -> None:
        wait_for(lambda: condition() or not command.running, 900, f"stage {stage}")
        if not command.running:
            raise ServiceError(f"The run ended before stage {stage} was under way. It said: {command.output[-500:]}")

    reached(lambda: command.has_logged(f"- {stage} - STEP_START"))
    taken = tally.stat().st_size
    trains = stage in ("world_model", "agents")
    reached(lambda: audit.has_checkpoint(command.workspace) if trains else tally.stat().st_size > taken + 30)
