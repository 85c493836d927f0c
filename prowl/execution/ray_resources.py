"""Each kind of work asks Ray for these resources. Stages take turns, so each may have the whole cluster."""

from dataclasses import dataclass

from infra import ray_cluster
from prowl.config.schema import Config
from prowl.workspace.preparing import gpus_taken


@dataclass(frozen=True)
class ResourceRequest:
    """`purpose` names the work in the message that says when Ray has too little."""

    purpose: str
    cpus: float
    gpus: float


def ranks(config: Config) -> int:
    """Returns the number of DeepSpeed ranks. With `ray.address`, Ray must be connected."""
    import torch

    if config.finetune.ranks or not config.finetune.gpu:
        return config.finetune.ranks or 1
    return max(1, int(ray_cluster.total("GPU")) if config.ray.address else torch.cuda.device_count())


def finetuning(config: Config) -> ResourceRequest:
    count = ranks(config)
    return ResourceRequest("Fine-tuning (finetune.ranks and finetune.gpu)", count, count * config.finetune.gpu)


def algorithm(config: Config) -> ResourceRequest:
    """The process that holds RLlib's algorithm needs these. It also holds a runner and a learner if no others do."""
    agents = config.agents
    gpus = agents.gpus_per_runner * (not agents.runners) + agents.gpus_per_learner * (not agents.learners)
    return ResourceRequest("Self-play", float(not (agents.runners and agents.learners)), min(gpus, 1))


def self_play(config: Config) -> ResourceRequest:
    agents, own = config.agents, algorithm(config) if config.ray.address else ResourceRequest("", 0, 0)
    return ResourceRequest(
        "Self-play (agents.runners, agents.learners and their GPUs)",
        agents.runners + agents.learners + own.cpus,
        gpus_taken(agents.runners, agents.gpus_per_runner)
        + gpus_taken(agents.learners, agents.gpus_per_learner)
        + own.gpus,
    )


def require_cluster(config: Config) -> None:
    for need in (finetuning(config), self_play(config)):
        ray_cluster.require_resources(need.purpose, need.cpus, need.gpus)
