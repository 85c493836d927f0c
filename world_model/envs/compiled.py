"""A module that takes and gives tensors of fixed shapes can run as one call, with no Python inside."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from world_model.envs.native_code import NativeCode
from world_model.envs.onnx_graphs import OnnxGraph

_LOG = logging.getLogger(__name__)


class CompiledModule:
    """It has the weights that the module had when it was made. Every input and output has the worlds first.

    It runs on ONNX Runtime, or with `native` as machine code. A module that can't be compiled stays in torch, with a
    warning.
    """

    def __init__(self, module: nn.Module, examples: Sequence[Tensor], structure: object, native: bool = False) -> None:
        """The `repr` of `structure` must hold all that the graph depends on, apart from the module's `state_dict`."""
        self.rows, self._in_torch = len(examples[0]), None
        try:
            backend = NativeCode if native else OnnxGraph
            self._run: Callable[[Sequence[Tensor]], list[Tensor]] = backend(module, examples, structure)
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
        worlds, rows = len(inputs[0]), self.rows
        if worlds == rows:
            return self._run(inputs)
        outputs: list[Tensor] = []
        for first in (*range(0, worlds - rows, rows), worlds - rows):  # The last may overlap the one before.
            parts = self._run([tensor[first : first + rows] for tensor in inputs])
            outputs = outputs or [part.new_empty((worlds, *part.shape[1:])) for part in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[first : first + rows] = part
        return outputs


class Replayed:
    """This records a function of tensors as a CUDA graph, so that a call is one launch and not hundreds.

    Each shape of input needs a graph of its own. When torch will record no more, the function runs as it is.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._plain = function
        # Unless it is isolated, every batch in the process counts towards one limit of eight graphs.
        self._run = torch.compile(  # type: ignore[call-overload]  # Its stubs lack the last argument.
            function, backend="cudagraphs", fullgraph=True, dynamic=False, isolate_recompiles=True
        )

    def __call__(self, *inputs: Tensor | bool) -> list[Tensor]:
        """Returns copies, because the next replay writes over a graph's own outputs."""
        torch.compiler.cudagraph_mark_step_begin()
        try:
            return [output.clone() for output in self._run(*inputs)]
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            _LOG.warning("This step has had too many batch sizes to record, so it now runs without CUDA graphs.")
            self._run = self._plain
            return self(*inputs)
