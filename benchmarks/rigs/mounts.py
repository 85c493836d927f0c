"""Mounts an empty disk that only one process tree sees, without root: `python mounts.py FOLDER COMMAND...`."""

import ctypes
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

_NEW_USER, _NEW_MOUNTS = 0x10000000, 0x00020000


def cover(folder: Path, megabytes: int = 1) -> None:
    """Mounts the disk over the folder, for this process, which must have one thread, and those that it starts."""
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()
    if libc.unshare(_NEW_USER | _NEW_MOUNTS):
        raise OSError(ctypes.get_errno(), "no user namespace")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    if libc.mount(b"none", os.fsencode(folder), b"tmpfs", 0, f"size={megabytes}m".encode()):
        raise OSError(ctypes.get_errno(), "no tmpfs")


def covering(folder: Path) -> list[str]:
    """Returns what to put before a command so that it can't see the folder."""
    return [sys.executable, "-I", __file__, str(folder)]


@cache
def possible() -> bool:
    return not subprocess.run([*covering(Path(__file__).parent), "true"], capture_output=True).returncode


if __name__ == "__main__":
    cover(Path(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
