"""This module chooses the files of a user's folder that may leave this machine."""

import fnmatch
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from prowl.config.text_files import read_text
from prowl.errors import ConfigError
from prowl.imports import PACKAGES, ROOT
from prowl.paths import MARKER

IGNORE_FILE = ".prowlignore"
_NEVER = (".*", "*.env", "__pycache__")
_KEY_NAME = re.compile(
    r"\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|keytab|gpg|ovpn|tfstate|tfvars)$|^id_(rsa|dsa|ecdsa|ed25519)|kubeconfig"
    r"|(^|[^a-z])(credentials?|secrets?|tokens?|passwords?|passwd|api.?keys?|service.?account)([^a-z]|$)",
    re.IGNORECASE,
)
_KEY_TEXT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key|\b(AKIA[0-9A-Z]{16}|(ghp|hf)_\w{30,})\b")
_SECRET_SETTING = re.compile(
    rb"(?i)(password|secret|token|(api|access|private)[_-]?key)[\"']?\s*[:=]\s*[\"']?[^\s\"']{6}"
)
_READ_BYTES = 2**16
_LOG = logging.getLogger(__name__)


def files_to_send(folder: Path, named: Sequence[Path], *, only_named: bool) -> Iterator[Path]:
    """Yields the files and links to send. Those that a setting or a `!` line names go even if they are ignored."""
    lines = _patterns(folder / IGNORE_FILE)
    asked = [*(line[1:] for line in lines if line.startswith("!")), *(path.as_posix() for path in named)]
    ignored, by_git, withheld = [*lines, *_NEVER], _ignored_by_git(folder), []
    if folder in by_git and not asked:
        raise ConfigError(f"Git ignores all of {folder}. Name what to send with !NAME lines in {folder / IGNORE_FILE}.")

    def matches(path: Path, patterns: Sequence[str]) -> bool:
        """A pattern that matches a folder covers all that is in it."""
        parts = (relative := path.relative_to(folder), *relative.parents[:-1])
        names = [name for part in parts for name in (part.name, part.as_posix())]
        return any(name == pattern or fnmatch.fnmatch(name, pattern) for name in names for pattern in patterns)

    def is_wanted(path: Path) -> bool:
        if matches(path, asked) or any(Path(folder, pattern).is_relative_to(path) for pattern in asked):
            return True
        ours = folder == ROOT and path in (ROOT / package for package in (*PACKAGES, "prowl"))
        is_generated = any(os.path.exists(path / marker) for marker in (MARKER, "pyvenv.cfg"))
        is_ignored = matches(path, ignored) or not by_git.isdisjoint((path, *path.parents))
        return not (only_named or ours or is_generated or is_ignored)

    for place, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_wanted(Path(place, name)))
        for path in filter(is_wanted, (Path(place, name) for name in (*folders, *sorted(files)))):
            if path.is_symlink():  # It goes as a link, so it gives nothing that isn't sent anyway.
                is_safe = Path(os.path.realpath(path)).is_relative_to(folder)
            elif path.is_file():
                is_safe = matches(path, asked) or not _looks_like_a_key(path, folder)
            else:
                continue
            if is_safe:
                yield path
            else:
                withheld.append(str(path.relative_to(folder)))
    if withheld:
        advice = f"If the simulator needs such a file, add the line !NAME to {folder / IGNORE_FILE}."
        _LOG.warning("Keys, and links that leave the folder, aren't sent: %s. %s", ", ".join(withheld), advice)


def _looks_like_a_key(path: Path, folder: Path) -> bool:
    """Python code is judged only by whether it holds a key, as it may be named for tokens or mention a password."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_READ_BYTES)
        by_name = any(map(_KEY_NAME.search, path.relative_to(folder).parts))
        return bool(_KEY_TEXT.search(start) or (path.suffix != ".py" and (by_name or _SECRET_SETTING.search(start))))
    return False  # Packing it will say why it can't be read.


def _patterns(file: Path) -> list[str]:
    lines = map(str.strip, read_text(file).splitlines() if file.is_file() else ())
    patterns = (line.replace("\\", "/").removeprefix("./").strip("/") for line in lines if not line.startswith("#"))
    return [os.fsdecode(pattern.encode()) for pattern in patterns if pattern]


def _ignored_by_git(folder: Path) -> set[Path]:
    """Returns the files and folders that git ignores. Outside a repository, its `.gitignore` files still count."""
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    if not shutil.which("git"):
        if any((place / ".gitignore").exists() for place in (folder, *folder.parents)):
            raise ConfigError(f"Install git, so that Prowl can tell which files of {folder} to keep from the cluster.")
        return set()
    done = subprocess.run(["git", *listing], cwd=folder, capture_output=True)
    if done.returncode:
        with tempfile.TemporaryDirectory() as empty:
            git = ["git", f"--git-dir={empty}", "--work-tree=."]
            subprocess.run(["git", "init", "--quiet", "--bare", empty], capture_output=True, check=True)
            done = subprocess.run([*git, *listing], cwd=folder, capture_output=True, check=True)
    return {folder / os.fsdecode(name) for name in done.stdout.split(b"\0") if name}
