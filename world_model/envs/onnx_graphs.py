"""This module turns a torch module into an ONNX graph, and runs it on ONNX Runtime."""

import importlib.metadata
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from world_model.envs.graph_cache import cached

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would otherwise send usage data.


class OnnxGraph:
    """This is a module's graph with its present weights, for inputs of the examples' shapes. It runs on one thread."""

    def __init__(self, module: nn.Module, examples: Sequence[Tensor], structure: object) -> None:
        import onnx

        key, weights = (structure, importlib.metadata.version("onnxscript")), module.state_dict()
        model = onnx.load_from_string(cached(module, examples, key, lambda: _without_weights(module, examples)))
        for initializer in model.graph.initializer:
            if initializer.name in weights:
                initializer.raw_data = weights[initializer.name].numpy().tobytes()
        self._graph = model.SerializeToString()
        self._places = {entry.name: int(entry.name.removeprefix("input_")) for entry in model.graph.input}

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        arrays = {name: inputs[index].numpy() for name, index in self._places.items()}
        return list(map(torch.from_numpy, self._session.run(None, arrays)))

    @cached_property
    def _session(self) -> Any:
        return _open(self._graph)

    def __getstate__(self) -> dict[str, Any]:
        """A session can't be copied or sent to a worker, so the copy opens its own."""
        return {name: value for name, value in vars(self).items() if name != "_session"}


def to_onnx(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], metadata: Mapping[str, str]
) -> bytes:
    """Exports a module whose `forward` takes `*inputs`. Their first axis may have any length."""
    shapes = (tuple({0: "batch"} for _ in inputs),)
    model = export(module, inputs, output_names=list(outputs), dynamic_shapes=shapes)
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


def export(module: nn.Module, inputs: Mapping[str, Tensor], **options: Any) -> Any:
    """Returns an `onnx.ModelProto`. The options are those of `torch.onnx.export`."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # The exporter warns of things that a user can't act on, such as having no torchvision.
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
                verbose=False,
                **options,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # These are stack traces, with the paths of the machine that exported it.
    return model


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


def _stable_sort(self, stable: bool = True, dim: int = -1, descending: bool = False):  # type: ignore[no-untyped-def]
    """The exporter lacks this one. ONNX's `TopK` breaks ties by index, as a stable sort does."""
    from onnxscript import opset18 as op

    return op.TopK(self, op.Constant(value_ints=[self.shape[dim]]), axis=dim, largest=descending, sorted=True)
