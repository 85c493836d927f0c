"""AOTInductor fuses a module's small operations into machine code for this processor. It needs a C++ compiler."""

import io
import logging
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from world_model.envs.graph_cache import cached

_LOG = logging.getLogger(__name__)
_ALIGNMENT = 16  # elements


class NativeCode:
    """The weights are inputs of the code, so one build serves every version of a model."""

    def __init__(self, module: nn.Module, examples: Sequence[Tensor], structure: object) -> None:
        unweighted = _WeightsAsInputs(module)
        self._weights = unweighted.packed(module.state_dict())
        inputs = [*self._weights, *(tensor.clone(memory_format=torch.contiguous_format) for tensor in examples)]
        self._dtypes = [tensor.dtype for tensor in examples]
        key = structure, sorted(torch.cpu.get_capabilities().items()), torch.get_num_threads()
        self._package = cached(module, examples, key, lambda: _build(unweighted, inputs))

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The code reads memory with no check, so the inputs are first given the examples' types and layout."""
        dense = [tensor.to(dtype).contiguous() for tensor, dtype in zip(inputs, self._dtypes, strict=True)]
        return self._loaded.run([*self._weights, *dense])

    @cached_property
    def _loaded(self) -> Any:
        from torch._inductor import aoti_load_package

        return aoti_load_package(io.BytesIO(self._package), run_single_threaded=True).loader

    def __getstate__(self) -> dict[str, Any]:
        """A loaded library can't be copied or sent to a worker, so the copy loads its own."""
        return {name: value for name, value in vars(self).items() if name != "_loaded"}


class _WeightsAsInputs(nn.Module):
    """It takes a module's weights as one flat tensor of each type, and then the module's own inputs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._held = [module]  # In a list, its weights aren't this module's.
        self._sizes: dict[torch.dtype, int] = {}
        self._places: dict[str, tuple[torch.dtype, int, torch.Size]] = {}
        for name, weight in module.state_dict().items():
            start = self._sizes.get(weight.dtype, 0)
            self._places[name] = weight.dtype, start, weight.shape
            self._sizes[weight.dtype] = start + (weight.numel() // _ALIGNMENT + 1) * _ALIGNMENT

    def packed(self, weights: Mapping[str, Tensor]) -> list[Tensor]:
        flats = [torch.zeros(size, dtype=dtype) for dtype, size in self._sizes.items()]
        for name, part in self._unpacked(flats).items():
            part.copy_(weights[name])
        return flats

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        flats, own = inputs[: len(self._sizes)], inputs[len(self._sizes) :]
        outputs = torch.func.functional_call(self._held[0], self._unpacked(flats), own, tie_weights=False)
        return tuple(output.clone(memory_format=torch.contiguous_format) for output in outputs)

    def _unpacked(self, flats: Sequence[Tensor]) -> dict[str, Tensor]:
        by_type = dict(zip(self._sizes, flats, strict=True))
        return {
            name: by_type[dtype][start : start + shape.numel()].view(shape)
            for name, (dtype, start, shape) in self._places.items()
        }


def _build(module: nn.Module, inputs: Sequence[Tensor]) -> bytes:
    from torch._inductor import aoti_compile_and_package

    _LOG.warning("Compiling this world's step to machine code. It takes a minute or two, once on each machine.")
    package = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.export.export(module, tuple(inputs))
        aoti_compile_and_package(program, package_path=package, inductor_configs={"compile_threads": 1})
    return package.getvalue()
