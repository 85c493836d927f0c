"""What a model's errors cost: how far they put the return off, over the steps that follow them."""

from dataclasses import replace

import numpy as np
import torch

from world_model.data.timeline import Timeline
from world_model.networks.model import SimulationModel
from world_model.scoring.regret import HORIZON
from world_model.simulation.server import WorldServer


def later_gaps(model: SimulationModel, timeline: Timeline, steps_B: np.ndarray, slots_B: np.ndarray) -> np.ndarray:
    """Returns how much more the model goes on to pay if one entity takes its predicted state, and not its real one.

    Both futures get the real actions. The result has a column for each participant.
    """
    server, real = WorldServer(model), timeline.windows(timeline.transitions[steps_B], HORIZON)
    first_BPA, *later_actions = real.actions_BTPA.unbind(1)
    predicted = server.step(real.start, first_BPA).state
    right = real.start.advance(first_BPA, real.values_BTNF[:, 0], real.status_BTN[:, 0])
    own_BN = torch.arange(len(model.spec.entities)) == torch.from_numpy(slots_B)[:, None]
    wrong = replace(
        right,
        values_BNF=torch.where(own_BN[..., None], predicted.values_BNF, right.values_BNF),
        status_BN=torch.where(own_BN, predicted.status_BN, right.status_BN),
    )
    gap_BP = torch.zeros_like(real.rewards_BTP[:, 0])
    for actions_BPA in later_actions:
        after_wrong, after_right = server.step(wrong, actions_BPA), server.step(right, actions_BPA)
        gap_BP += after_wrong.reward_BP - after_right.reward_BP
        wrong, right = after_wrong.state, after_right.state
    return gap_BP.numpy()
