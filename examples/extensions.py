"""Here is one of each kind of extension. Copy this file beside your simulator, and name its functions in the settings:

prowl run extensions.screens.far=extensions:far_from_real_play extensions.metrics.effort=extensions:effort
"""

import numpy as np
import torch


def far_from_real_play(evidence):
    """A screen scores each imagined episode, and the miner replays the highest. This one favours unusual states."""
    real = torch.from_numpy(
        np.concatenate([episode.values for episode in evidence.real])
    )  # [states, entities, columns]
    imagined = torch.stack([step.state.values_BNF for step in evidence.imagined.steps])  # [steps, episodes, ...]
    deviations = (imagined - real.mean(0)).abs() / (real.std(0) + 1e-3)
    return deviations.amax((0, 2, 3))


def effort(episode, spec):
    """A metric gives a number for one real episode. This one is the mean size of the actions."""
    return np.abs(episode.actions).mean()


def rarely_crashes(episodes, spec):
    """A rule for agents sees the candidate's real episodes. This one allows `info["crashed"]` in at most 5% of them."""
    return np.mean([np.any(episode.step_infos.get("crashed", 0) > 0) for episode in episodes]) <= 0.05


def no_worse_at_its_worst(contest):
    """A rule for world models sees the candidate and the champion. This one compares their worst 5% of predictions."""
    candidate, champion = contest.overall
    return np.quantile(candidate, 0.95) <= np.quantile(champion, 0.95) if len(candidate) else None


def thrifty(observation, action, reward, info):
    """A function for `world.reward` gives one agent's reward for one step. This one charges for effort and crashes."""
    return reward - 0.5 * np.square(action).sum() - 10 * info.get("crashed", 0)
