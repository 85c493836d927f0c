"""A module that takes and gives tensors of fixed shapes can run on ONNX Runtime, as one call with no Python inside.

Exporting a graph takes seconds, so it is kept on disk without its weights. Every version of a model then uses the
same file, and loads it in a fraction of a second.
"""

import hashlib
import importlib.metadata
import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from world_model.onnx_graphs import export

_LOG = logging.getLogger(__name__)
_DIGEST_BYTES = 32


class CompiledModule:
    """It has the weights that the module had when it was made. Every input and output has the worlds first.

    A module that can't be exported, or that ONNX Runtime can't run, stays in torch with a warning.
    """

    def __init__(self, module: nn.Module, examples: Sequence[Tensor], structure: object) -> None:
        """The `repr` of `structure` must hold all that the graph depends on, apart from the module's `state_dict`."""
        self.rows, self._in_torch = len(examples[0]), None
        try:
            self._graph, self._inputs = _graph_of(module, examples, structure)
            self(*examples)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            _LOG.warning("This world's step can't be compiled, so it runs more slowly in torch. %s", cause)
            self._in_torch = module

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Takes at least as many worlds as the examples had. It runs that many at a time, which stay in the cache."""
        if self._in_torch is not None:
            with torch.no_grad():
                return list(self._in_torch(*inputs))
        arrays, worlds, rows = [tensor.numpy() for tensor in inputs], len(inputs[0]), self.rows
        if worlds == rows:
            return list(map(torch.from_numpy, self._run(arrays)))
        outputs: list[np.ndarray] = []
        for first in (*range(0, worlds - rows, rows), worlds - rows):  # The last may overlap the one before.
            parts = self._run([array[first : first + rows] for array in arrays])
            outputs = outputs or [np.empty((worlds, *part.shape[1:]), part.dtype) for part in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[first : first + rows] = part
        return list(map(torch.from_numpy, outputs))

    def _run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(None, {name: arrays[index] for name, index in self._inputs.items()})

    @cached_property
    def _session(self) -> Any:
        return _open(self._graph)

    def __getstate__(self) -> dict[str, Any]:
        """A session can't be copied or sent to a worker, so the copy opens its own."""
        return {name: value for name, value in vars(self).items() if name != "_session"}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "prowl" / "graphs"


def _graph_of(module: nn.Module, examples: Sequence[Tensor], structure: object) -> tuple[bytes, dict[str, int]]:
    """Returns the module's graph with its present weights, and the place of each input that the graph uses."""
    import onnx

    weights = module.state_dict()
    shapes = [(tensor.shape, tensor.dtype) for tensor in (*examples, *weights.values())]
    name = hashlib.sha256(repr((type(module).__name__, structure, shapes, _code_version())).encode()).hexdigest()
    file = cache_folder() / f"{name}.graph"
    model = onnx.load_from_string(_read(file) or _write(file, _without_weights(module, examples)))
    for initializer in model.graph.initializer:
        if initializer.name in weights:
            initializer.raw_data = weights[initializer.name].numpy().tobytes()
    places = {entry.name: int(entry.name.removeprefix("input_")) for entry in model.graph.input}
    return model.SerializeToString(), places


@lru_cache(maxsize=4)
def _open(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _without_weights(module: nn.Module, examples: Sequence[Tensor]) -> bytes:
    """The exporter's optimizer would fold weights into constants. ONNX Runtime does the same when it opens a graph."""
    inputs = {f"input_{index}": tensor.clone() for index, tensor in enumerate(examples)}
    graph, weights = export(module, inputs, optimize=False), module.state_dict()
    for initializer in graph.graph.initializer:
        if initializer.name in weights:
            initializer.raw_data = b""
    return graph.SerializeToString()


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
    source = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(source).hexdigest(), torch.__version__, importlib.metadata.version("onnxscript")
