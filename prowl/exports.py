"""Writing files where a user asked for them."""

from pathlib import Path

from infra.files import write_atomically
from prowl.errors import ProwlError


def write_export(folder: Path, files: dict[str, bytes]) -> list[Path]:
    """Overwrites nothing."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ProwlError(f"{folder} already exists and isn't an empty folder. Name a new one.")
    for name, data in files.items():
        write_file(folder / name, data)
    return [folder / name for name in files]


def write_file(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise ProwlError(f"Writing {path} failed: {error.strerror}.") from None
