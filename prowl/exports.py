"""This module writes files where a user asked for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from infra.files import writing_atomically
from prowl.errors import ProwlError


def write_export(folder: Path, files: dict[str, bytes]) -> list[Path]:
    """Writes the files into a folder, and overwrites nothing."""
    require_empty(folder)
    for name, data in files.items():
        write_file(folder / name, data)
    return [folder / name for name in files]


def require_empty(folder: Path) -> None:
    """Refuses anything but a new or empty folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ProwlError(f"{folder} already exists and isn't an empty folder. Name a new one.")


def write_file(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    try:
        with writing_atomically(path) as file:
            yield file
    except OSError as error:
        raise ProwlError(f"Writing {path} failed: {error.strerror}.") from None
