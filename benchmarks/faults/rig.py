"""The rig saves a small run before each of its stages, so that any one stage can be run again and again."""

import itertools
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.faults import audit
from benchmarks.rigs import troubled
from benchmarks.rigs.commands import Command, environment
from benchmarks.rigs.proxy import S3Proxy
from benchmarks.rigs.storage import Minio, Postgres
from infra.registry.tables import StageResult
from prowl.config.reading import read_overrides
from prowl.operations.maintenance import copying
from prowl.stages import order
from prowl.workspace import open_workspace

START = "start-up"  # of a first run, up to its captures
STAGES = tuple(order.BY_NAME)
SETTINGS = (
    f"world.name={troubled.NAME}",
    "world.kwargs={heroes: 1, monsters: 2, max_cycles: 20, wait_ms: 4}",
    "budget.real_steps=1500",
    "finetune={base_steps: 150, steps: 150, batch_size: 96}",
    "agents={base_steps: 6000, steps: 6000, seats: 96, horizon: 16, minibatch_size: 768}",
    "adversary={share: 0.4, steps: 1500}",
    "renderer={width: 16, latent: 8, base_steps: 100, frames: 160, batch_size: 2}",
    "recovery={checkpoint_s: 0.1, patience_s: 15}",
    "store.url=folder",
    "test.episodes=0",
    "cycles=2",  # the second is never run. Its share of the budget pays for what faults waste.
)
_BUCKET = "trials"
_LATER = {"renderer": ["cycles=1", "renderer.enabled=true"], "test_report": ["cycles=1", "test.episodes=20"]}


@dataclass(frozen=True)
class UndisturbedStage:
    """This is the result of a stage without a fault, with which a trial is compared."""

    seconds: float
    contents: dict[str, str]
    workspace: Path


class Rig:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack, self._numbers = folder, stack, itertools.count()
        self._clean: dict[tuple[str, ...], UndisturbedStage] = {}
        stack.enter_context(environment({troubled.CONTROL_VARIABLE: str(folder)}))
        (folder / troubled.TALLY).touch()

    @property
    def steps_taken(self) -> int:
        """This is the number of real steps by the reference's own count."""
        return (self.folder / troubled.TALLY).stat().st_size

    @cached_property
    def minio(self) -> Minio:
        server = self._stack.enter_context(Minio())
        self._stack.enter_context(environment(server.client_settings()))
        server.create_bucket(_BUCKET)
        return server

    @cached_property
    def proxy(self) -> S3Proxy:
        return self._stack.enter_context(S3Proxy(self.minio.port))

    @cached_property
    def postgres(self) -> Postgres:
        server = self._stack.enter_context(Postgres())
        self._stack.enter_context(environment(server.client_settings()))
        return server

    def on_servers(self) -> list[str]:
        """Returns the settings of a workspace on MinIO and PostgreSQL. All trials share a bucket and a database."""
        return [
            f"store.url=s3://{_BUCKET}",
            f"store.endpoint={self.minio.endpoint}",
            f"registry.url={self.postgres.url}",
        ]

    def behind_proxy(self) -> list[str]:
        """Returns the settings of a workspace that reaches MinIO through the proxy."""
        return [f"store.url=s3://{_BUCKET}", f"store.endpoint={self.proxy.endpoint}"]

    def before(self, stage: str, storage: Sequence[str] = ()) -> Path:
        """Returns a new workspace in which that stage is next."""
        path = self.folder / f"trial-{next(self._numbers)}" / "workspace"
        path.parent.mkdir()
        if stage not in (START, STAGES[0]):
            with open_workspace(self.clean(STAGES[STAGES.index(stage) - 1]).workspace) as source:
                copying.copy(source, path, read_overrides(storage), lambda task, done, total: None, lambda line: None)
        elif stage != START:
            arguments = ["init", "--preset", "smoke", *SETTINGS, *storage]
            Command(path, arguments, path.with_name("init.txt")).require_success()
        return path

    def run(self, path: Path, stage: str, settings: Sequence[str] = (), *, small_disk: bool = False) -> Command:
        first = ["--preset", "smoke", *SETTINGS] if stage == START else []
        arguments = _LATER.get(stage) or ["--until", STAGES[0] if stage == START else stage]
        output = path.with_name(f"output-{next(self._numbers)}.txt")
        return Command(path, ["run", *first, *arguments, *settings], output, small_disk=small_disk)

    def clean(self, stage: str, settings: Sequence[str] = ()) -> UndisturbedStage:
        if stage == START:
            return UndisturbedStage(1.5, (first := self.clean(STAGES[0], settings)).contents, first.workspace)
        if (key := (stage, *settings)) not in self._clean:
            path = self.before(stage)
            self.run(path, stage, settings).require_success()
            with open_workspace(path) as workspace, workspace.registry.transaction() as tx:
                seconds = tx.all(StageResult, stage=stage)[0].result["seconds"]
            self._clean[key] = UndisturbedStage(seconds, audit.contents(path), path)
        return self._clean[key]

    def discard(self, path: Path) -> None:
        shutil.rmtree(path.parent)
