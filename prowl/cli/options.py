"""Many commands share these options."""

from pathlib import Path
from typing import Annotated

import typer

from prowl import paths

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        help=f"The workspace. Default: ${paths.ENVIRONMENT_VARIABLE}, or ./{paths.DEFAULT}.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML file of settings.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings. `prowl settings` lists them.")
]
PresetOption = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help="smoke, quick (the default), full or gpu.")
]


def group(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
