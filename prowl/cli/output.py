"""This module prints results. Users' text is never read as markup."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def console(**options: Any) -> Console:
    made = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)
    if not made.is_terminal:
        made.width = 200
    return made


def emit(document: Any, as_json: bool, show: Callable[[Console, Any], None]) -> None:
    if as_json:
        print(json.dumps(document, indent=2, allow_nan=False))
    else:
        show(console(), document)


def table(headers: Sequence[str], rows: Iterable[Iterable[Any]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header in headers:
        made.add_column(header, overflow="fold")
    for row in rows:
        made.add_row(*(Text(cell(value)) for value in row))
    return made


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, dict):
        return (
            cell(value["all"])
            if list(value) == ["all"]
            else "\n".join(f"{key} {cell(item)}" for key, item in value.items())
        )
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(value))


def emit_files(files: Sequence[Path], as_json: bool) -> None:
    emit({"files": [str(file) for file in files]}, as_json, lambda console, _: console.print(*files, sep="\n"))
