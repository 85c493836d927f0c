"""These checks come before a run spends a real step or changes a workspace."""

import logging
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from zoneinfo import available_timezones

from infra.conda import find_program
from infra.errors import Damaged
from infra.locks import exclusive
from infra.registry import postgres, sqlite
from infra.registry.tables import Cycle, StageResult, StoredObject
from prowl.config.layers import Choices, has_begun, refuse_changes
from prowl.config.reading import Settings
from prowl.config.schema import AutomationConfig, Config
from prowl.errors import RESTORE, ConfigError
from prowl.paths import CODE_VARIABLE, lock_path, make_folder
from prowl.progress import Tell
from prowl.workspace import Record, Workspace, budget, open_workspace

_LOG = logging.getLogger(__name__)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps the cycles of one workspace apart."""
    make_folder(path)
    with exclusive(lock_path(path), f"Another run is using the workspace in {path}"):
        yield


def choose(path: Path, preset: str | None, *layers: Settings) -> Choices:
    """Returns the settings of a run, after checking them in themselves and against the workspace."""
    record = Record.read(path)
    choices = (record.choices if record else Choices()).updated(preset, *layers)
    config = choices.resolve()
    if config.automation.cron != AutomationConfig().cron:
        _require_cron(config.automation.cron)
    if (zone := config.automation.timezone) != AutomationConfig().timezone and zone not in available_timezones():
        raise ConfigError(f"automation.timezone must name a time zone such as Europe/Berlin, and {zone!r} doesn't.")
    if record:
        refuse_changes(record.choices.resolve(), config, record.store, has_begun(record.settings))
        if config.registry.url:  # A run reads the registry at the saved URL, which has no password.
            postgres.export_passwords(config.registry.url)
    if not (record and has_begun(record.settings)) and not config.offline:
        budget.require_enough(config)
    return choices


def code_folder(path: Path, config: Config) -> Path:
    """Returns the folder of the user's modules: where they were last time if they still are, and otherwise here."""
    record = Record.read(path)
    own = (config.world.name, config.world.adapter, *config.own_policies, *config.extensions.targets.values())
    modules = [re.split(r"[:.]", name)[0] for name in (*own, config.world.reward or "")]
    names = [*config.own_policies, *(name for module in modules if module for name in (module, f"{module}.py"))]
    if record and any((Path(record.code_folder) / name).exists() for name in names if not os.path.isabs(name)):
        return Path(record.code_folder)
    return Path(os.environ.get(CODE_VARIABLE) or Path.cwd())


def require_hardware(config: Config) -> None:
    """Checks that this machine has the CPUs and GPUs that the settings ask for, unless the work goes to a cluster."""
    finetune, agents = config.finetune, config.agents
    local = not config.ray.address
    if agents.learners > 1 and 0 < agents.gpus_per_learner <= 0.5:
        raise ConfigError(
            f"With agents.learners={agents.learners}, set agents.gpus_per_learner=1. At {agents.gpus_per_learner:g} "
            "two learners would share a GPU, which NCCL refuses."
        )
    runners = gpus_taken(agents.runners, agents.gpus_per_runner)
    learners = gpus_taken(agents.learners, agents.gpus_per_learner)
    wanted = {
        "finetune.gpu": finetune.gpu * max(1, finetune.ranks),
        "agents.gpus_per_runner": runners or agents.gpus_per_runner,
        "agents.gpus_per_learner": learners or agents.gpus_per_learner,
        # Ray sets none aside for a runner or a learner in this process, which shares the first.
        "agents.gpus_per_runner with agents.gpus_per_learner": runners + learners,
    }
    for key, gpus in wanted.items():
        if local and gpus and gpus > (present := _gpu_count()):
            raise ConfigError(f"{key} asks for {gpus:g} GPUs, and this machine has {present}.")
    for key, cpus in {
        "finetune.ranks": finetune.ranks,
        "agents.runners + agents.learners": agents.runners + agents.learners,
    }.items():
        if local and cpus > (os.cpu_count() or 1):
            raise ConfigError(f"{key} asks for {cpus} CPUs, and this machine has {os.cpu_count()}.")
    if finetune.compile and local and not shutil.which(os.environ.get("CXX", "g++")):
        raise ConfigError("finetune.compile needs a C++ compiler. Install g++, or name another in CXX.")
    if finetune.compile and finetune.zero_stage == 3:
        raise ConfigError("finetune.compile doesn't work with finetune.zero_stage=3, which moves the weights about.")


def gpus_taken(actors: int, share: float) -> float:
    """Returns the GPUs that actors take up. A share can't span two cards, so two actors at 0.6 need two."""
    return actors / math.floor(1 / share) if share and actors > 1 else actors * share


def _gpu_count() -> int:
    import torch  # The launchpad checks settings too, and most need no GPU.

    return torch.cuda.device_count()


def for_storing(path: Path, choices: Choices, stack: ExitStack, tell: Tell | None = None) -> Workspace:
    """Opens or creates a workspace to store something in, without a run.

    This works beside a running cycle unless settings change. A new workspace's world and sizes stay open.
    """
    if not (record := Record.read(path)) or record.choices != choices:
        with locked(path), ExitStack() as saving:
            begun = has_begun(record.settings) if record else False
            save(path, choices, code_folder(path, choices.resolve()), saving, tell, begun)
    return stack.enter_context(open_workspace(path))


def save(
    path: Path, choices: Choices, folder: Path, stack: ExitStack, tell: Tell | None = None, begun: bool = True
) -> Workspace:
    """Creates or updates the workspace, once its store and registry have answered. The lock must be held."""
    config, kept = choices.resolve(), choices.to_save(begun)
    assert kept.settings is not None
    pass_on_password(config, kept.resolve(), tell)
    record = Record.read(path)
    is_new = record is None
    if not (record and has_begun(record.settings)) and (warning := sqlite.network_warning(config.registry.url, path)):
        (tell or _LOG.warning)(f"Warning: {warning}")
    record = record or Record(Record.new_id(), store_kind(config.store.url, tell), "", "", {})
    workspace = Workspace(
        path, replace(record, code_folder=str(folder), preset=kept.preset, settings=kept.settings), stack
    )
    if is_new:
        workspace.create_registry()
    stack.enter_context(workspace.registry.exclusively())
    _ = workspace.store
    if not is_new:
        if has_begun(record.settings):
            require_records(workspace)
        budget.require_covers_spending(workspace)
    if record.store == "s3":
        workspace.store.sign(workspace.home)
    workspace.record.write(path)
    return workspace


def require_records(workspace: Workspace) -> None:
    """Refuses a workspace whose database has been emptied.

    A run would pay for every step again, and `prowl gc` would remove everything.
    """
    with workspace.registry.transaction() as tx:
        known = tx.count(Cycle) or (tx.count(StoredObject) and not tx.count(StageResult))  # as only imports leave it
    # Before its first run, objects without rows are what an interrupted import left.
    if not known and has_begun(workspace.record.settings) and workspace.store.sizes():
        raise Damaged(
            f"The registry at {workspace.registry.name} knows nothing of this workspace, whose store has objects. "
            f"Restore the database, or use a backup. {RESTORE}"
        )


def _require_cron(text: str) -> None:
    """Dagster is the judge, as a schedule that it rejects would stop all definitions from loading."""
    import dagster

    try:
        dagster.ScheduleDefinition(job_name="cycle", cron_schedule=text)
    except dagster.DagsterInvalidDefinitionError:
        if len(text.split()) == 5:
            raise ConfigError(
                f"automation.cron is {text!r}, a time that never comes. "
                "Its fields are the minute, the hour, the day of the month, the month and the day of the week."
            ) from None
        raise ConfigError(f"automation.cron must be five cron fields, such as '30 2 * * *', not {text!r}.") from None


def store_kind(url: str, tell: Tell | None = None) -> str:
    """Returns the kind of store that `store.url` means on this machine."""
    if url != "auto":
        return "s3" if url.startswith("s3://") else url
    if find_program("minio"):
        (tell or _LOG.info)("Store: a local MinIO, which this workspace manages.")
        return "minio"
    (tell or _LOG.info)("Store: a folder in the workspace, because there is no `minio` program on the PATH.")
    return "folder"


def pass_on_password(given: Config, kept: Config, tell: Tell | None = None) -> None:
    """Moves the registry's password to the environment, because it isn't saved."""
    if given.registry.url and given.registry.url != kept.registry.url:
        postgres.export_passwords(given.registry.url)
        variables = "PGPASSWORD or ~/.pgpass"
        if "sslpassword=" in given.registry.url:
            variables += f", and sslpassword from {postgres.SSL_PASSWORD_VARIABLE}"
        (tell or _LOG.info)(f"The password in registry.url isn't saved. Later commands take it from {variables}.")
