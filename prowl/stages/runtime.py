"""The stages of a run share one `Runtime`."""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from agents.team import Team
from infra import ray_cluster
from infra.registry.tables import Version
from infra.retrying import RetryPolicy
from prowl.captures.stored import schema_of
from prowl.config.layers import Choices
from prowl.config.schema import Config
from prowl.errors import ConfigError, ReferenceFault
from prowl.execution import ray_resources
from prowl.execution.instances.scheduling import InProcess, Instances
from prowl.execution.instances.shipping import code_of
from prowl.progress import Progress, Tell, telling
from prowl.workspace import Record, Workspace, cycles, inbox, models, open_workspace, preparing
from prowl.workspace.episode_log import EpisodeLog
from prowl.workspace.results import CapturesResult, Result
from prowl.workspace.training_states import TrainingStates
from prowl.worlds import failures
from prowl.worlds.loading import extensions
from prowl.worlds.loading.environments import NO_REFERENCE_MESSAGE
from prowl.worlds.playing import filming, policies
from prowl.worlds.playing.opening import open_world
from prowl.worlds.reference.reference import Reference
from world_model.data.spec import WorldSpec
from world_model.renderer.drawn.framing import Framing
from world_model.simulation.checkpoint import LearnedWorld
from world_model.threads import one_thread

_LOG = logging.getLogger(__name__)


class Runtime:
    """A runtime holds the open workspace, the reference and the connection to Ray.

    Code below the stages takes it as one of the protocols in `prowl.execution.context`. Messages go to `logging`, and
    also to `tell` if it is given.
    """

    def __init__(self, workspace: Workspace, reference: Reference | None, tell: Tell | None = None) -> None:
        self.workspace, self.tell = workspace, tell or _LOG.info
        workspace.stack.enter_context(telling(tell))
        self.config = workspace.config
        self.why_no_agents: str | None = None
        if reference:
            self.reference, self.declared_spec = reference, reference.spec
        else:
            schema = schema_of(workspace)
            assert schema, "a workspace without a reference is opened only once it has captures"
            self.declared_spec = schema.world
            self.why_no_agents = schema.missing and f"The captures have no {schema.missing}, so no agents are trained."
        self.episodes = EpisodeLog(workspace)
        self.watchers: list[Progress] = []
        self.listeners: list[Callable[[int, Result], None]] = []  # Each is told of a stage that has just finished.
        self.dagster_run: str | None = None
        self.training_states = TrainingStates(workspace)
        self.probed = False
        self._ray = False

    @cached_property
    def reference(self) -> Reference:
        """Raises an error in a workspace with no reference. Otherwise `__init__` has set this attribute."""
        raise ReferenceFault(NO_REFERENCE_MESSAGE)

    def progress(self, task: str, done: int, total: int) -> None:
        """Tells every watcher how far a task has come."""
        for watcher in self.watchers:
            watcher(task, done, total)

    def seed(self, cycle: int, purpose: str, index: int = 0) -> int:
        """Derives a seed from the `seed` setting. Every random choice of a run descends from one of these.

        A seed also chooses the reference's variant, so the seeds of a series come in rounds of one for each. Later
        rounds begin with any variant, or else the episodes that are held out could all be of the same one.
        """

        def derived(*place: int) -> int:
            entropy = [self.config.seed, cycle, zlib.crc32(purpose.encode()), *place]
            return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 2)

        if not (variants := self.declared_spec.variants):
            return derived(index)
        rounds = index // len(variants.names)
        return variants.seed_for(index + (derived(rounds, 1) if rounds else cycle), derived(index))

    @cached_property
    def spec(self) -> WorldSpec:
        """This is the reference's spec, as the captures completed it."""
        return WorldSpec.from_json(CapturesResult.of(self.workspace, cycles.BASE).spec)

    def world(self, version: Version) -> LearnedWorld:
        return models.load_world(self.workspace, version)

    def team(self, version: Version) -> Team:
        return models.load_team(self.workspace, version)

    @cached_property
    def instances(self) -> Instances:
        """These are the running copies of the reference that play episodes.

        With Ray, this process's own copy is only reset and drawn.
        """
        config = self.config
        log = failures.FailureLog(config.world.failure_share, self.workspace.path / failures.FILE)
        if config.world.workers == 1 and not config.ray.address:
            return InProcess(self.reference, log)
        from prowl.execution.instances.pool import Pool

        code = code_of(
            config.world, self.reference.folder, shared_files=not config.ray.address, policies=config.own_policies
        )
        self.require_ray("The reference", 0, 0)
        pool = Pool(self.reference.config, code, config.recovery, spec=self.reference.spec, failures=log)
        return self.workspace.stack.enter_context(closing(pool))

    def require_ray(self, purpose: str, cpus: float, gpus: float) -> None:
        """Starts or joins Ray, and makes sure that it has these resources.

        A cluster was checked when the run began, so this waits for whatever it lacks now.
        """
        if not self._ray:
            self.workspace.stack.enter_context(ray_cluster.connected(self.config.ray.address))
            self._ray = True
        if not self.config.ray.address:
            ray_cluster.require_resources(purpose, cpus, gpus)
        if cpus or gpus:
            RetryPolicy(self.config.recovery.patience_s)(partial(ray_cluster.require_free, purpose, cpus, gpus))


@contextmanager
def open_runtime(path: Path, choices: Choices, tell: Tell | None = None) -> Iterator[Runtime]:
    """Checks the machine and the reference, takes the workspace's lock, and only then saves the choices."""
    config = choices.resolve()
    folder = preparing.code_folder(path, config)
    extensions.require_loadable(config.extensions, folder)
    with ExitStack() as stack:
        stack.enter_context(telling(tell))
        stack.enter_context(preparing.locked(path))
        reference = None if config.offline else stack.enter_context(open_world(path, config))
        _require_fit(path, config, reference)
        config = (choices := choices.for_world(reference.spec if reference else _recorded_spec(path))).resolve()
        preparing.require_hardware(config)
        if config.family.one_thread:
            stack.enter_context(one_thread())
        if config.ray.address:
            stack.enter_context(ray_cluster.connected(config.ray.address))
            ray_resources.require_cluster(config)
        workspace = preparing.save(path, choices, folder, stack)
        workspace.store.retry_policy = RetryPolicy(config.recovery.patience_s)
        workspace.registry.retry_policy = RetryPolicy(config.recovery.patience_s)
        yield Runtime(workspace, reference)


@contextmanager
def open_for_tests(workspace: Workspace) -> Iterator[Runtime]:
    """Opens a runtime without the workspace's lock, so it is only for work that registers nothing."""
    with open_world(workspace.path, workspace.config) as reference:
        _require_same_world(workspace, reference)
        yield Runtime(workspace, reference)


def _require_fit(path: Path, config: Config, reference: Reference | None) -> None:
    """Checks that the settings, the reference and what the workspace holds fit each other."""
    has_captures = False
    if Record.read(path):
        with open_workspace(path) as workspace:
            has_captures = bool(inbox.imports(workspace) or CapturesResult.find(workspace, cycles.BASE))
            if reference:
                _require_same_world(workspace, reference)
    if (config.offline or config.captures.imported == "replace") and not has_captures:
        setting = "world.name=captures" if config.offline else "captures.imported=replace"
        raise ConfigError(f"With {setting}, first bring some captures: prowl captures import FILE --spec FILE")
    if not reference:
        if config.renderer.enabled or config.own_policies:
            raise ConfigError(f"{'policies.*' if config.own_policies else 'renderer.enabled'}: {NO_REFERENCE_MESSAGE}")
        return
    if config.renderer.enabled and reference.camera:
        Framing(reference.spec, reference.camera)
    elif config.renderer.enabled:
        filming.require_pictures(reference)
    policies.try_all(reference, config)


def _recorded_spec(path: Path) -> WorldSpec:
    with open_workspace(path) as workspace:
        schema = schema_of(workspace)
    assert schema, "a workspace without a reference is opened only once it has captures"
    return schema.world


def _require_same_world(workspace: Workspace, reference: Reference) -> None:
    captured = CapturesResult.find(workspace, cycles.BASE)
    imported = None if captured else schema_of(workspace)
    if captured and not WorldSpec.from_json(captured.spec).same_layout(reference.spec):
        raise ConfigError(
            f"World {reference.name!r} no longer has the agents and spaces that this workspace was trained on. "
            "Restore it, or pass --workspace with a new folder."
        )
    if imported and (imported.missing or not imported.world.same_layout(reference.spec)):
        raise ConfigError(
            f"The captures in {workspace.path} weren't imported for world {reference.name!r}. "
            "Import them into a new workspace, "
            f"and name the world there: prowl captures import FILE world.name={reference.name}"
        )
