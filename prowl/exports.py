"""Writing an export without overwriting anything."""

from pathlib import Path

from infra.files import write_atomically
from prowl.errors import ProwlError


def write_export(folder: Path, files: dict[str, bytes]) -> list[Path]:
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ProwlError(f"{folder} already exists and isn't an empty folder. Name a new one.")
        for name, data in files.items():
            write_atomically(folder / name, data)
    except OSError as error:
        raise ProwlError(f"Writing to {folder} failed: {error.strerror}.") from None
    return [folder / name for name in files]
