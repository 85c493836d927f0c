"""Settings of the simulation model, the renderer and their training. Light to import: no torch."""

from dataclasses import dataclass, field
from typing import Any

LONGEST_MEMORY = 64  # steps


def setting(default: Any, help: str, low: float | None = None, high: float | None = None, choices: Any = None) -> Any:
    """A config field with its description and its inclusive range."""
    metadata = {"help": help, "low": low, "high": high, "choices": choices}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass
class ModelSize:
    width: int = setting(64, "Features for each entity, or for the whole state in a dense model.", 8, 4096)
    pair_width: int = setting(32, "Features for each pair of entities.", 4, 1024)
    layers: int = setting(2, "Hidden layers after the first, or after attention.", 0, 32)
    neighbours: int = setting(6, "Nearest entities that each one attends to.", 1, 64)
    architecture: str = setting(
        "auto",
        "entities attends between entities, and dense is one perceptron over the whole state. auto chooses by the "
        "world's spaces when the workspace begins. A few other defaults follow from it.",
        choices=("auto", "entities", "dense"),
    )
    memory: int | None = setting(
        None,
        "Past steps that the model attends to, or 0 for no memory. Unset, the captures decide.",
        0,
        LONGEST_MEMORY,
    )


@dataclass
class FinetuneConfig:
    base_steps: int = setting(700, "Gradient steps for the base model.", 1, 10**8)
    steps: int = setting(200, "Gradient steps in each cycle.", 1, 10**8)
    batch_size: int = setting(
        768, "Entities, or a dense model's states, in each gradient step over all ranks.", 1, 10**6
    )
    horizon: int = setting(3, "Steps that the loss unrolls, on every fourth gradient step.", 1, 50)
    learning_rate: float = setting(8e-3, "Peak learning rate.", 1e-9, 1.0)
    weight_decay: float = setting(0.02, "Weight decay.", 0, 10)
    sampling: str = setting(
        "buffer",
        "What fine-tuning favours: buffer (the PAT buffer), error (steps by their error) or uniform (nothing).",
        choices=("buffer", "error", "uniform"),
    )
    failure_share: float = setting(
        0.5, "Share of each batch that follows error, in the PAT buffer and new episodes.", 0, 1
    )
    ranks: int = setting(1, "DeepSpeed ranks, or 0 for one on each GPU. More than one run under Ray Train.", 0, 1024)
    zero_stage: int = setting(0, "DeepSpeed's ZeRO stage.", 0, 3)
    gpu: bool = setting(False, "Whether each rank takes a GPU.")
    megabytes: int = setting(
        64, "How much of the episodes of older cycles a fine-tuning loads. Past this it takes a random part.", 1, 10**7
    )
    compile: bool = setting(
        False,
        "Whether torch.compile builds the loss. On CPU that takes minutes, once, and needs a C++ compiler. "
        "A GPU replays its forward and backward passes as CUDA graphs.",
    )
    discrete_weight_decay: float = setting(0.2, "The least weight decay for a model of only discrete outcomes.", 0, 10)
    bf16: bool = setting(False, "Whether the simulation model's products are in bfloat16 while it trains.")


@dataclass
class RendererConfig:
    enabled: bool = setting(False, "Whether each cycle trains a renderer, and records the frames for it.")
    width: int = setting(128, "Features for each patch. A version of another size starts afresh.", 8, 2048)
    latent: int = setting(32, "Numbers that the autoencoder keeps of a patch.", 2, 512)
    base_steps: int = setting(
        2000, "Gradient steps for the first version, and half as many for an autoencoder.", 1, 10**8
    )
    steps: int = setting(200, "The same for each later version.", 1, 10**8)
    batch_size: int = setting(16, "Frames in each gradient step, over all ranks.", 1, 10**5)
    frames: int = setting(16_000, "Frames that each version learns from. They are held in memory.", 8, 10**7)
    learning_rate: float = setting(6e-3, "Peak learning rate.", 1e-9, 1.0)
    history_dropout: float = setting(0.5, "Share of frames that are learned without the frames before.", 0, 1)
    entity_weight: float = setting(
        8.0, "Extra weight on patches with an entity, or on recorded pixels that change.", 0, 1000
    )
    sampling_steps: int = setting(2, "Steps from noise to a frame.", 1, 64)
    frame_side: int = setting(
        112, "Frames of a simulator's render() are shrunk to about its square in pixels.", 16, 512
    )
    megabytes: float = setting(256.0, "The cap on all the frames of render() that the workspace stores.", 0.001, 10**5)
