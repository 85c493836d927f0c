"""Installs programs from conda-forge, with no conda and no root: `python -m infra.conda [--all | PACKAGE ...]`."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

MINIO = "minio-server==2025.01.20.14.49.07"
TRIAL_SERVERS = ["postgresql", "seaweedfs"]  # for tests and fault trials
PREFIX = Path(sys.prefix) / "conda-forge"


def find_program(name: str) -> Path | None:
    """Finds a program on the PATH, or else one that `install` put in this Python environment."""
    found = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), str(PREFIX / "bin")]))
    return Path(found) if found else None


def install(packages: list[str]) -> None:
    import rattler

    async def solve_and_install() -> None:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=PREFIX, show_progress=sys.stderr.isatty())

    asyncio.run(solve_and_install())


if __name__ == "__main__":
    install([MINIO, *TRIAL_SERVERS] if sys.argv[1:] == ["--all"] else sys.argv[1:] or [MINIO])
    print(f"Installed into {PREFIX}", flush=True)
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down
