"""Teaching a policy network to act as some other player did."""

import torch
from torch import Tensor

from agents.policies.network import PolicyNetwork

_STEPS, _BATCH, _RATE = 400, 512, 1e-2


def imitate(network: PolicyNetwork, inputs_BO: Tensor, actions_BA: Tensor, seed: int) -> None:
    """Maximises the likelihood of the actions, which are as the world takes them."""
    generator, drawn_BA = torch.Generator().manual_seed(seed), network.as_drawn(actions_BA)
    optimizer = torch.optim.Adam(network.parameters(), _RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, _STEPS)
    for _ in range(_STEPS):
        rows = torch.randint(len(inputs_BO), (_BATCH,), generator=generator)
        optimizer.zero_grad()
        (-network.log_probability(network.distribution(inputs_BO[rows]), drawn_BA[rows]).mean()).backward()
        optimizer.step()
        schedule.step()
