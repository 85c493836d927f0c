"""A policy is played in the learned world from the starts of its real episodes, and the two returns are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from agents.imagination import imagine_on
from agents.team import Team
from prowl.operations.trust.estimates import Estimate, mean_of
from prowl.worlds.failures import is_cut
from prowl.worlds.playing.players import Player
from prowl.worlds.reference.reading import Frame
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.data.state import ALIVE, TERMINATED, State
from world_model.data.timeline import Timeline
from world_model.devices import CPU
from world_model.envs.env import LearnedEnv
from world_model.simulation.checkpoint import LearnedWorld

_SEATS = 128  # So many agents are imagined at once, which lets each of a few starts be played several times.


@dataclass(frozen=True)
class Replays:
    """Each of E real episodes was imagined K times from its start, up to the time limit."""

    real: Sequence[Episode]
    rewards_TEKP: np.ndarray
    acted_TEKP: np.ndarray
    ended_EK: np.ndarray  # whether some agent terminated

    def imagined_EK(self, slots: Sequence[int]) -> np.ndarray:
        return self.rewards_TEKP[..., list(slots)].sum(0, dtype=np.float64).mean(-1)

    def real_E(self, slots: Sequence[int]) -> np.ndarray:
        return np.array([episode.mean_return(slots) for episode in self.real])

    def gap(self, slots: Sequence[int]) -> Estimate:
        """Returns the imagined less the real return. Were the copy right, real play would vary as its own does."""
        imagined_EK = self.imagined_EK(slots)
        return mean_of(imagined_EK.mean(1) - self.real_E(slots), float(imagined_EK.var(1).mean()))


def time_limit(spec: WorldSpec, episodes: Sequence[Episode]) -> int:
    """Returns the step at which the simulator stops play. An episode that ended by itself says nothing about that."""
    timeouts = {len(episode) for episode in episodes if episode.truncated[-1].any() and not is_cut(episode)}
    longest = max(map(len, episodes), default=0)
    return longest if timeouts == {longest} else spec.max_steps


def replay_team(world: LearnedWorld, team: Team, real: Sequence[Episode], limit: int) -> Replays:
    participants, generator = len(world.model.spec.participants), torch.Generator().manual_seed(0)
    repeats = max(2, _SEATS // (len(real) * participants))
    starts = _starts(world, real)[torch.arange(len(real)).repeat_interleave(repeats)]
    rollout = imagine_on(CPU, world.model, team.networks, starts, limit, generator, explore=team.samples)
    status_TEKP = rollout.status_TBN[..., :participants].unflatten(1, (len(real), repeats)).numpy()
    rewards_TEKP = rollout.rewards_TBP.unflatten(1, (len(real), repeats)).numpy()
    return Replays(real, rewards_TEKP, status_TEKP[:-1] == ALIVE, (status_TEKP == TERMINATED).any((0, 3)))


def replay_player(world: LearnedWorld, player: Player, real: Sequence[Episode], limit: int) -> Replays:
    """A user's policy may have a memory of its own, so it plays one episode at a time."""
    spec, starts = world.model.spec, _starts(world, real)
    slot_of = {entity.name: slot for slot, entity in enumerate(spec.participants)}
    rewards_TEKP = np.full((limit, len(real), 1, len(slot_of)), np.nan)
    ended_EK = np.zeros((len(real), 1), bool)
    for index, episode in enumerate(real):
        env = LearnedEnv(replace(world, starts=starts[index : index + 1]))
        variant = {"variant": spec.variants.names[spec.variants.of_seed(episode.seed)]} if spec.variants else None
        (observations, infos), env.max_cycles = env.reset(episode.seed, variant), limit
        player.begin(episode.seed)
        while env.agents:
            state, acting = env.shared_state, {name: observations[name] for name in env.agents}
            values, alive, tiles = (part[0].numpy() for part in (state.values_BNF, state.alive_BN, state.tiles_BXY))
            actions = player.act(Frame(acting, infos, values, alive, tiles))
            observations, rewards, terminated, _, infos = env.step(dict(actions))
            rewards_TEKP[int(state.step_B), index, 0, [slot_of[name] for name in rewards]] = list(rewards.values())
            ended_EK[index] |= any(terminated.values())
    return Replays(real, np.nan_to_num(rewards_TEKP), ~np.isnan(rewards_TEKP), ended_EK)


def _starts(world: LearnedWorld, real: Sequence[Episode]) -> State:
    timeline = Timeline(world.model.spec, real)
    return timeline.states(timeline.firsts)
