"""Runs Dagster's web server with a launchpad that knows the workspace: `python -m pipelines.webserver OPTIONS...`.

Dagster's schemas have no ranges, and their defaults are fixed when the definitions load. It has no hook for either,
so two of its functions are wrapped here. Under a plain Dagster web server, a bad setting cancels its run instead.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from pathlib import Path
from typing import Any

import dagster_graphql.schema.run_config as run_config  # Dagster's imports form a cycle unless this one is first.
from dagster._config import ConfigSchemaSnapshot, ConfigTypeSnap, EvaluateValueResult
from dagster._config.errors import DagsterEvaluationErrorReason, EvaluationError, RuntimeMismatchErrorData
from dagster._config.stack import EvaluationStackEntry, EvaluationStackRoot
from dagster_graphql.implementation import external, run_config_schema

from pipelines import launchpad
from prowl.config.layers import Choices
from prowl.config.reading import FIELDS
from prowl.config.schema import Config
from prowl.errors import EXPECTED
from prowl.paths import workspace_path
from prowl.stages import order
from prowl.workspace import Record, budget, open_workspace, preparing

_SETTINGS_PATH = ("resources", "settings", "config")


def install() -> None:
    """Makes the launchpad open with the workspace's values, and refuse what `prowl run` would refuse."""
    shown = run_config.default_values_yaml_from_type_snap
    run_config.default_values_yaml_from_type_snap = partial(_opening_text, shown)
    for module, launching in ((run_config_schema, False), (external, True)):  # The first checks as you type.
        module.validate_config_from_snap = partial(validate, module.validate_config_from_snap, launching=launching)  # type: ignore[attr-defined]


def _opening_text(original: Callable[..., str], snapshot: ConfigSchemaSnapshot, root: ConfigTypeSnap) -> str:
    ops = snapshot.get_config_snap(root.get_field("ops").type_key)
    if not order.BY_NAME.keys() & ops.field_names:  # Only the stages take settings.
        return original(snapshot, root)
    record = Record.read(path := workspace_path(None))
    return launchpad.opening_text(record.choices if record else Choices(), path)


def validate(
    original: Callable[..., EvaluateValueResult[Any]],
    config_schema_snapshot: ConfigSchemaSnapshot,
    config_type_key: str,
    config_value: Any,
    launching: bool = False,
) -> EvaluateValueResult[Any]:
    """Checks a run's config as Dagster does, and then its settings as a run would."""
    result = original(config_schema_snapshot, config_type_key, config_value)
    given = result.success and reduce(lambda holder, name: holder.get(name) or {}, _SETTINGS_PATH, config_value or {})
    if not given:
        return result
    try:
        _require_runnable(workspace_path(None), given, launching)
    except EXPECTED as refusal:
        root = config_schema_snapshot.get_config_snap(config_type_key)
        error = EvaluationError(
            stack=_place(str(refusal), given),
            reason=DagsterEvaluationErrorReason.RUNTIME_TYPE_MISMATCH,
            message=str(refusal),
            error_data=RuntimeMismatchErrorData(config_type_snap=root, value_rep=""),
        )
        return EvaluateValueResult.for_error(error)
    return result


def _require_runnable(path: Path, given: dict[str, Any], launching: bool) -> None:
    preset, changes = launchpad.read(given, path)
    config = preparing.choose(path, preset, changes).resolve()
    preparing.require_hardware(config)
    if launchpad.has(changes, "budget.real_steps") and Record.read(path):
        with open_workspace(path) as workspace:
            workspace.config = config
            budget.require_covers_spending(workspace)
    if launching and "world" in changes and not config.offline:
        # The simulator is the user's code, so it runs neither in this process nor for each half-typed name.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(_try_world, path, config).result()


def _try_world(path: Path, config: Config) -> None:
    from prowl.worlds.playing.opening import open_world

    with open_world(path, config):
        pass


def _place(message: str, given: dict[str, Any]) -> EvaluationStackEntry:
    """Returns where the setting that a message names was typed, for the editor to underline."""
    named = (key for key in sorted(FIELDS, key=len, reverse=True) if key in message)
    typed = next((key.split(".") for key in named if launchpad.has(given, key)), [])
    place: EvaluationStackEntry = EvaluationStackRoot()
    for name in (*_SETTINGS_PATH, *typed):
        place = place.for_field(name)
    return place


if __name__ == "__main__":
    from dagster_webserver.cli import main

    install()
    main()
