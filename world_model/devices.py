"""Reading a value from an accelerator waits for all the work that is queued on it, so a fast step avoids that."""

import torch
from torch import Tensor


def is_free_to_read(tensor: Tensor) -> bool:
    """Says whether Python can branch on a tensor's values without waiting for a device or breaking a compiled graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()
