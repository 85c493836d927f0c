"""The state of unfinished training, as one safetensors file."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from world_model import formats
from world_model.simulation.checkpoint import pack, unpack


@dataclass(frozen=True)
class Checkpointer:
    """Where training starts from, and where it leaves its state every `every_s` seconds."""

    saved: bytes | None
    every_s: float
    save: Callable[[bytes], None]


class Timer:
    def __init__(self, every_s: float) -> None:
        self._every_s, self._last = every_s, time.monotonic()
        self._began = self._last

    def due(self, at_the_end: bool = False) -> bool:
        """Long work is also saved at its end, as its stage goes on."""
        if due := time.monotonic() - (self._began if at_the_end else self._last) >= self._every_s:
            self._last = time.monotonic()
        return due


def freeze(state: Any) -> bytes:
    """Of dicts, lists, tensors and JSON's values. Strides are kept too, as they decide how a product rounds."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[name := str(len(tensors))] = value
            return {"tensor": name, "stride": value.stride()}
        if isinstance(value, dict):
            return {"items": [[key, outline(item)] for key, item in value.items()]}
        return [outline(item) for item in value] if isinstance(value, list | tuple) else value

    header = json.dumps({"format": formats.current("training_state"), "state": outline(state)})
    return pack(tensors | {"header": torch.frombuffer(bytearray(header.encode()), dtype=torch.uint8)})


def thaw(data: bytes, device: torch.device | str = "cpu") -> Any:
    tensors = unpack(data)
    header = json.loads(tensors["header"].numpy().tobytes())
    formats.require_readable("training_state", header["format"])

    def filled(value: Any) -> Any:
        if isinstance(value, dict) and "tensor" in value:
            tensor = tensors[value["tensor"]]
            return torch.empty_strided(tensor.shape, value["stride"], dtype=tensor.dtype, device=device).copy_(tensor)
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value["items"]}
        return [filled(item) for item in value] if isinstance(value, list) else value

    return filled(header["state"])
