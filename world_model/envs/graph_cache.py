"""Compiling a step takes seconds or minutes, so the result is kept on disk without its weights.

Every version of a model then uses the same file, and loads it in a fraction of the time.
"""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

_LOG = logging.getLogger(__name__)
_DIGEST_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "prowl" / "graphs"


def cached(module: nn.Module, examples: Sequence[Tensor], structure: object, build: Callable[[], bytes]) -> bytes:
    """Returns what `build` gives, or gave before for the same code, shapes and `repr` of `structure`."""
    shapes = [(tensor.shape, tensor.dtype) for tensor in (*examples, *module.state_dict().values())]
    name = hashlib.sha256(repr((type(module).__name__, structure, shapes, _code_version())).encode()).hexdigest()
    file = cache_folder() / f"{name}.graph"
    return _read(file) or _write(file, build())


def _read(file: Path) -> bytes | None:
    """Returns a stored graph, unless it is missing or doesn't match the digest that it begins with."""
    with suppress(OSError):
        stored = file.read_bytes()
        if hashlib.sha256(graph := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return graph
    return None


def _write(file: Path, graph: bytes) -> bytes:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(hashlib.sha256(graph).digest() + graph)
        os.replace(draft.name, file)
    except OSError as error:
        _LOG.warning("The compiled step can't be kept in %s: %s. Set XDG_CACHE_HOME.", file.parent, error.strerror)
    return graph


@cache
def _code_version() -> tuple[str, ...]:
    source = b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(source).hexdigest(), torch.__version__
