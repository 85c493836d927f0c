"""The DeepSpeed engine, and what must be saved of it. Its own checkpoints are pickles on a shared disk."""

import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from world_model.errors import NotFinite
from world_model.training.optimizer import Soap
from world_model.training.resuming import freeze, thaw


class _Unit(nn.Module):
    """ZeRO 3 follows the backward pass by the tensors that modules take and return, and ours pass dataclasses.

    So it gathers the weights all at once, and keeps them until the gradient reaches `anchor`.
    """

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, batch: Any, anchor: Tensor) -> Tensor:
        start = anchor.clone()  # made before the loss, so that the backward pass reaches it last
        return self.loss(batch) + start


def join_process_group(device: torch.device) -> None:
    """A lone rank gets a group with an in-memory store. It lasts, as DeepSpeed keeps hold of it."""
    if not dist.is_initialized():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    os.environ.setdefault("LOCAL_RANK", "0")
    _use_accelerator(device)


def _use_accelerator(device: torch.device) -> None:
    """DeepSpeed picks one kind of device when it is imported, but a later training may be on the other."""
    os.environ["DS_ACCELERATOR"] = device.type
    from deepspeed.accelerator import cpu_accelerator, cuda_accelerator, get_accelerator, set_accelerator

    if get_accelerator().device_name() != device.type:
        on_gpu = device.type == "cuda"
        set_accelerator(cuda_accelerator.CUDA_Accelerator() if on_gpu else cpu_accelerator.CPU_Accelerator())


class Engine:
    def __init__(self, model: nn.Module, loss: nn.Module, weight_decay: float, zero_stage: int, bf16: bool) -> None:
        """`loss` holds the model. With `bf16` the products are in that type, and the weights stay in float32."""
        import deepspeed

        # This op takes a compiler and 50 seconds to build, and gloo does its work.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        groups = [
            {"params": [weight for weight in model.parameters() if (weight.ndim > 1) == decays], "weight_decay": decay}
            for decays, decay in ((True, weight_decay), (False, 0.0))
        ]
        self._model, self._soap, unit = model, Soap(groups, 0.0), _Unit(loss)
        config = {
            "train_micro_batch_size_per_gpu": 1,  # DeepSpeed is handed whole batches, and only counts them
            "gradient_clipping": 1.0,
            "zero_optimization": {
                "stage": zero_stage,
                "reduce_bucket_size": 4_000_000,
                "allgather_bucket_size": 4_000_000,
            },
            "zero_allow_untested_optimizer": True,
            "steps_per_print": 10**9,
        }
        if bf16:
            config["torch_autocast"] = {"enabled": True, "dtype": "bfloat16", "lower_precision_safe_modules": []}
        deepspeed.utils.set_z3_leaf_modules(unit, [_Unit])
        self._engine = deepspeed.initialize(model=unit, optimizer=self._soap, config=config, dist_init_required=False)[
            0
        ]
        self.zero_stage: int = self._engine.zero_optimization_stage()
        self.device = self._masters()[0].device
        if self.zero_stage in (1, 2):
            shards = zip(self._masters(), self._engine.optimizer.bit16_groups, strict=True)
            self._soap.layouts = {shard: _layout(len(shard), weights) for shard, weights in shards}

    def step(self, batch: Any, learning_rate: float) -> Tensor:
        for group in self._engine.optimizer.param_groups:
            group["lr"] = learning_rate
        value = self._engine(batch, torch.zeros((), device=self.device, requires_grad=True))
        self._engine.backward(value)
        self._engine.step()
        return value.detach()

    def weights(self, advice: str) -> dict[str, Tensor]:
        """Whole, on every rank."""
        import deepspeed

        with deepspeed.zero.GatheredParameters(list(self._model.parameters())):
            weights = {name: weight.detach().cpu().clone() for name, weight in self._model.state_dict().items()}
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise NotFinite(f"Training left NaN or infinity in the weights. {advice}")
        return weights

    def optimizer_state(self) -> list[dict[str, Any]]:
        """This rank's."""
        return [self._soap.state.get(weight, {}) for weight in self._masters()]

    def restore(self, optimizer_state: list[dict[str, Any]]) -> None:
        self._soap.state.update(zip(self._masters(), thaw(freeze(optimizer_state), self.device), strict=True))

    def close(self) -> None:
        self._engine.destroy()

    def _masters(self) -> list[Tensor]:
        """The tensors that the optimizer steps."""
        if self.zero_stage == 3:
            return self._engine.optimizer.fp32_partitioned_groups_flat
        return [weight for group in self._soap.param_groups for weight in group["params"]]


def _layout(length: int, weights: list[Tensor]) -> list[torch.Size]:
    """Under ZeRO 1 and 2 the weights are views of one flat tensor, and each rank steps an equal part of it."""
    shapes, at = [], 0
    for weight in sorted(weights, key=Tensor.storage_offset):
        start = int(weight.storage_offset()) - dist.get_rank() * length
        if start >= 0 and start + weight.numel() <= length:
            shapes += [torch.Size([start - at]), weight.shape]
            at = start + weight.numel()
    return [shape for shape in (*shapes, torch.Size([length - at])) if shape.numel()]
