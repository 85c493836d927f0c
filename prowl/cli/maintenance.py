"""These commands look after a workspace."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl import paths
from prowl.cli.options import ConfigOption, JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.progress import ProgressLines, to_stderr

Target = Annotated[Path, typer.Argument(metavar="TARGET", help="A new folder, or an earlier copy to bring up to date.")]
_LISTED = 40


def init(
    overrides: Overrides = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a workspace, or change its settings, and train nothing."""
    from prowl.cli import launch, output
    from prowl.operations.status import status

    path = paths.workspace_path(workspace)
    with launch.watched_runtime(path, launch.choices(path, preset, config, overrides)) as (runtime, _):
        report = status(runtime.workspace)
    output.emit(report, as_json, lambda console, _: console.print(f"The workspace in {path} is ready."))


def verify(
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    mend_from: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A backup, from which damaged objects are replaced.")
    ] = None,
) -> None:
    """Check that every registered object is present and intact. Exits 1 if not."""
    from prowl.cli import output
    from prowl.operations.maintenance import verifying
    from prowl.workspace import open_workspace

    def show(console: Any, report: dict[str, Any]) -> None:
        for name in report.get("mended", ()):
            console.print(f"{name}: mended.")
        for entry in report["damaged"]:
            console.print(f"{entry['object']}: {entry['problem']}")
        console.print(f"{report['checked'] - len(report['damaged'])} of {report['checked']} objects are intact.")
        if report["damaged"] and not mend_from:
            console.print("`prowl verify --mend-from BACKUP` replaces damaged objects.")

    with ExitStack() as stack:
        opened, progress = stack.enter_context(open_workspace(workspace)), ProgressLines(to_stderr)
        donor = stack.enter_context(open_workspace(mend_from)) if mend_from else None
        report = verifying.mend(opened, donor, progress) if donor else verifying.verify(opened, progress)
    output.emit(report, as_json, show)
    raise typer.Exit(0 if report["ok"] else 1)


def gc(
    apply: Annotated[bool, typer.Option("--apply", help="Remove it. Without this, only list it.")] = False,
    keep_cycles: Annotated[int, typer.Option(min=0, help="Recent cycles whose versions keep their weights.")] = 10,
    only_copy: Annotated[
        bool, typer.Option("--only-copy", help="This folder was moved, and no copy of it uses the same bucket.")
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Free disk space: old weights, old runs and logs, and what killed runs left. A dry run by default."""
    from prowl.cli import output
    from prowl.operations.maintenance import pruning

    def show(console: Any, report: dict[str, Any]) -> None:
        items = sorted(report["items"], key=lambda item: -item["bytes"])
        if items:
            console.print(
                output.table(("what", "MB"), ((item["what"], item["bytes"] / 1e6) for item in items[:_LISTED]))
            )
        if len(items) > _LISTED:
            console.print(f"And {len(items) - _LISTED:,} smaller things, which --json lists.")
        if report["running"]:
            console.print("A cycle is running, so unregistered objects are left alone.")
        if report["unreadable"]:
            console.print(f"Unregistered objects that can't be read are left alone: {len(report['unreadable']):,}.")
        if report["dagster_skipped"]:
            console.print("Dagster's runs are left out, as the disk is too full to open them.")
        amount, kept = (f"{report[key] / 1e6:,.1f} MB" for key in ("bytes", "kept_bytes"))
        verdict = f"Removed {amount}." if apply else f"Nothing was removed. --apply would free {amount}."
        console.print(verdict if items else "There is nothing to remove.", f"The store keeps {kept}.")

    report = pruning.gc_folder(paths.workspace_path(workspace), keep_cycles, apply=apply, only_copy=only_copy)
    output.emit(report, as_json, show)


def doctor(
    overrides: Overrides = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the set-up that `prowl run` would use with these arguments. Exits 1 if something needs mending."""
    import tempfile

    from prowl.cli import launch, output
    from prowl.cli.terminal import quiet
    from prowl.operations.maintenance.doctor import examine

    def show(console: Any, report: dict[str, Any]) -> None:
        for finding in report["checks"]:
            mark = "FAIL" if not finding["ok"] else "warn" if finding["warning"] else "ok  "
            console.print(f"{mark} {finding['check']:<10} {output.cell(finding['detail'])}")

    path = paths.workspace_path(workspace)
    chosen = launch.choices(path, preset, config, overrides)
    with tempfile.TemporaryDirectory(prefix="prowl-") as scratch, quiet(Path(scratch, "doctor.log")):
        checks = [asdict(finding) for finding in examine(path, chosen)]
    output.emit(report := {"ok": all(finding["ok"] for finding in checks), "checks": checks}, as_json, show)
    raise typer.Exit(0 if report["ok"] else 1)


def backup(target: Target, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Copy the workspace to a folder that needs no server. A cycle may be running."""
    from prowl.operations.maintenance.copying import STANDALONE

    _copy(workspace, target, STANDALONE, as_json)


def copy(
    target: Target,
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="store.url, store.endpoint and registry.url.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the workspace, to another store or registry if you name one. The two then share nothing."""
    from prowl.config.reading import read_overrides

    _copy(workspace, target, read_overrides(overrides or []), as_json)


def _copy(workspace: Path | None, target: Path, storage: dict[str, Any], as_json: bool) -> None:
    from prowl.cli import output
    from prowl.cli.terminal import interruptible
    from prowl.operations.maintenance import copying
    from prowl.workspace import open_workspace

    with interruptible("The same command resumes."), open_workspace(workspace) as opened:
        report = copying.copy(opened, paths.workspace_path(target), storage, ProgressLines(to_stderr), to_stderr)
    state = (
        f"lacks what is damaged here: {', '.join(report['damaged'])}" if report["damaged"] else "is a whole workspace"
    )
    line = f"{report['workspace']} {state}. {report['copied']} of its {report['objects']} objects were new."
    output.emit(report, as_json, lambda console, _: console.print(line))
    raise typer.Exit(1 if report["damaged"] else 0)
