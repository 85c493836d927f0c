"""This module turns a torch module into the bytes of an ONNX file."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn


def to_onnx(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> bytes:
    """Exports a module whose `forward` takes `*inputs`. Their first axis may have any length."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The exporter may load ONNX Runtime, which sends usage data.
    shapes = (tuple({0: "batch"} for _ in inputs),)
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # The exporter warns of things that a user can't act on, such as having no torchvision.
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=shapes,
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # These are stack traces, with the paths of the machine that exported it.
    return model.SerializeToString()
