"""Settings of self-play. Light to import: no torch, no Ray."""

import math
from dataclasses import dataclass

from world_model.settings import LONGEST_MEMORY, setting

PPO, VALUE_GRADIENTS = "ppo", "value_gradients"  # the learners


@dataclass
class AgentsConfig:
    width: int = setting(96, "Width of the two hidden layers of each policy and critic.", 4, 4096)
    base_steps: int = setting(150_000, "The same as agents.steps, for the base agents.", 1, 10**12)
    steps: int = setting(
        160_000, "Imagined steps in each cycle. PPO counts each agent's, and value gradients the team's.", 1, 10**12
    )
    seats: int = setting(1024, "Agents that play at once, over all worlds and runners.", 1, 10**6)
    horizon: int = setting(25, "Steps imagined from each start.", 1, 1000)
    reset_share: float = setting(0.5, "Share of starts that are resets. The rest are from mid-episode.", 0, 1)
    league_share: float = setting(
        0.5, "In a competitive world, the share of worlds played against a past version.", 0, 1
    )
    epochs: int = setting(2, "PPO's passes over each batch.", 1, 100)
    minibatch_size: int = setting(2048, "Rows for each policy in a gradient step.", 2, 10**7)
    learning_rate: float = setting(
        1e-2, "Learning rate. It falls late in the budget, and PPO's also within each cycle.", 0, 1.0
    )
    entropy: float | None = setting(
        None,
        "PPO's entropy bonus. It falls to a quarter over the budget. Unset: 0.01, or 0.08 where views list entities.",
        0,
        10,
    )
    gamma: float | None = setting(
        None, "Discount. Unset, it follows the episode length: 0.9 to 0.97, or 0.95 to 0.99 with a dense model.", 0, 1
    )
    gae_lambda: float = setting(0.8, "Lambda of generalised advantage estimation.", 0, 1)
    runners: int = setting(0, "Remote RLlib runners. With 0, sampling is in-process.", 0, 1024)
    learners: int = setting(0, "Remote RLlib learners. With 0, learning is in-process.", 0, 1024)
    gpus_per_runner: float = setting(0.0, "Share of a GPU for each runner.", 0, 1)
    gpus_per_learner: float = setting(0.0, "Share of a GPU for each learner.", 0, 1)
    cuda_graphs: bool = setting(False, "PPO: whether a runner's GPU replays each imagined step as a CUDA graph.")
    learner: str = setting(
        "auto", "auto takes value gradients where the world allows them, and otherwise PPO.", choices=("auto", PPO)
    )
    first_entropy: float = setting(0.2, "Value gradients: nats of entropy in each action, at the start.", -4, 0.6)
    last_entropy: float = setting(-0.9, "The same when the budget is spent. It falls in a straight line.", -4, 0.6)
    noise: float = setting(1.0, "Value gradients: how much of a real error of the model is added to each step.", 0, 10)
    memory: int | None = setting(
        None,
        "Past steps that each agent remembers, or 0 for none. Unset: as many as the model does, or 16 on a grid.",
        0,
        LONGEST_MEMORY,
    )

    def worlds(self, participants: int) -> int:
        """Effort is set by agents and not by worlds, so that it costs about the same in any world."""
        return math.ceil(self.seats / participants)

    def entropy_bonus(self, partial_views: bool) -> float:
        """Agents that see only what is near must keep exploring, or they never find the way round things."""
        return (0.08 if partial_views else 0.01) if self.entropy is None else self.entropy


@dataclass
class AdversaryConfig:
    share: float = setting(
        0.75, "The most of a cycle's mining steps that the adversary plays. It takes less while it isn't needed.", 0, 1
    )
    steps: int = setting(
        40_000, "Imagined steps that it trains for in each cycle, counted as agents.steps is.", 1, 10**12
    )
    kl_weight: float = setting(
        0.1, "PPO: the weight of its KL divergence from the agents, against advantages of size 1.", 0, 100
    )
    max_kl: float = setting(
        1.0, "It is thrashing if it finds nothing with a KL divergence above this, in nats for each action.", 0, 100
    )
