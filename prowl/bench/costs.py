"""This benchmark counts a step's arithmetic, memory traffic and storage, which are the same on any device."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from agents.imagination import Imagination
from agents.team import Team, TeamSettings
from prowl.stages.base import captures
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles
from world_model.data.timeline import Timeline
from world_model.networks.loss import MultiStepLoss
from world_model.simulation.checkpoint import new_model, spec_for

_BATCH, _HORIZON = 16, 4


class _Traffic(TorchDispatchMode):
    """Counts the tensor operations that aren't views. On a GPU each is about one launch."""

    operations = bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.operations += 1
            self.bytes += sum(
                tensor.nbytes for tensor in tree_leaves((args, result)) if isinstance(tensor, torch.Tensor)
            )
        return result


def measure(runtime: Runtime) -> dict[str, float]:
    """The networks are untrained. Arithmetic and traffic are for one joint step, and operations for a whole batch."""
    steps, config = captures(runtime, cycles.BASE).steps, runtime.config
    timeline = Timeline(spec_for(runtime.spec, config.model), runtime.episodes.captures())
    model, team = new_model(runtime.spec, config.model, 0), Team(runtime.spec, TeamSettings(config.agents.width, 1.0))
    batch, imagination, loss = (
        timeline.windows(timeline.transitions[:_BATCH], 1),
        Imagination(model),
        MultiStepLoss(model),
    )
    return {
        "entities": len(runtime.spec.entities),
        "model_parameters": sum(weights.numel() for weights in model.parameters()),
        "policy_parameters": sum(weights.numel() for network in team.networks for weights in network.parameters()),
        "bytes_per_agent_step": 4 * max(network.input_width for network in team.networks),
        "stored_bytes_per_real_step": sum(runtime.workspace.store.sizes().values()) / steps,
        **_cost(
            "imagined", lambda: len(imagination.play(team.networks, batch.start, _HORIZON, torch.Generator()).steps)
        ),
        **_cost("trained", lambda: loss(batch).backward() or 1),
    }


def _cost(name: str, work: Callable[[], int]) -> dict[str, float]:
    """`work` returns the steps that it took of each row."""
    with FlopCounterMode(display=False) as arithmetic:
        work()
    with _Traffic() as traffic:
        steps = work()
    return {
        f"{name}_megaflops": arithmetic.get_total_flops() / (steps * _BATCH * 1e6),
        f"{name}_megabytes": traffic.bytes / (steps * _BATCH * 1e6),
        f"{name}_operations": traffic.operations / steps,
    }
