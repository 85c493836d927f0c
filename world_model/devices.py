"""Reading a value from an accelerator waits for all the work that is queued on it, so a fast step avoids that."""

import torch
from torch import Tensor

CPU = torch.device("cpu")


def is_free_to_read(tensor: Tensor) -> bool:
    """Says whether Python can branch on a tensor's values without waiting for a device or breaking a compiled graph."""
    return tensor.is_cpu and not (torch.compiler.is_compiling() or torch.compiler.is_exporting())


def generator_on(device: torch.device) -> torch.Generator:
    """Returns a generator of random numbers for a device. The `meta` device draws none, and takes the CPU's."""
    return torch.Generator("cpu" if device.type == "meta" else device)


def imagining_device(gpu: bool) -> torch.device:
    """Returns where a run's own process imagines large batches. A cluster's GPUs may all be on other machines."""
    return torch.device("cuda" if gpu and torch.cuda.is_available() else "cpu")
