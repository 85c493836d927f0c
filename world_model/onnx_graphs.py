"""This module turns a torch module into an ONNX graph."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would otherwise send usage data.


def to_onnx(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> bytes:
    """Exports a module whose `forward` takes `*inputs`. Their first axis may have any length."""
    shapes = (tuple({0: "batch"} for _ in inputs),)
    return export(module, inputs, output_names=list(outputs), dynamic_shapes=shapes).SerializeToString()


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


def _stable_sort(self, stable: bool = True, dim: int = -1, descending: bool = False):  # type: ignore[no-untyped-def]
    """The exporter lacks this one. ONNX's `TopK` breaks ties by index, as a stable sort does."""
    from onnxscript import opset18 as op

    return op.TopK(self, op.Constant(value_ints=[self.shape[dim]]), axis=dim, largest=descending, sorted=True)
