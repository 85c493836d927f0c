"""Behaviour cloning copies the user's opponent into a network, which plays hundreds of imagined games in one pass."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from agents.learners.cloning import imitate
from agents.recollection import Memories
from agents.team import Team
from prowl.worlds.playing.players import Player
from prowl.worlds.reference.reference import Frame
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.simulation.views import views_of

_STEPS = 3000  # that the opponent is asked about


def clone_opponent(player: Player, like: Team, episodes: Sequence[Episode], seed: int) -> Team:
    """Clones a player by asking what it would do in stored episodes, the newest first. This costs no real step."""
    spec, copy = like.spec, Team(like.spec, like.settings, seed)
    views, left = views_of(spec), _STEPS
    lessons: list[list[tuple[torch.Tensor, np.ndarray]]] = [[] for _ in views]
    for episode in reversed(episodes):
        timeline = Timeline(replace(spec, history=like.settings.memory), [episode])
        states = timeline.states(timeline.transitions[:left])
        seen = [(view(states), view.mask(states)) for view in views]
        memories = Memories.recalled(like.networks, views, states).by_role
        inputs = [
            network.inputs(now, torch.cat([now[:1], now[:-1]]), mask, None, memory)
            for network, (now, mask), memory in zip(like.networks, seen, memories, strict=True)
        ]
        player.begin(seed + left)
        for step in range(len(states)):
            seats = {
                spec.entities[slot].name: (index, seat)
                for index, view in enumerate(views)
                for seat, slot in enumerate(view.role.slots)
                if episode.alive[step, slot]
            }
            observations, infos = {}, {}
            for name, (index, seat) in seats.items():
                role, (row, mask) = spec.role_of[name], (tensor[step, seat].numpy() for tensor in seen[index])
                observations[name] = role.observations.unflatten(row)
                infos[name] = {"action_mask": role.actions.unflatten_mask(mask)} if role.mask else {}
            actions = player.act(Frame(observations, infos, episode.values[step], episode.alive[step], episode.tiles))
            for name, (index, seat) in seats.items():
                lessons[index].append((inputs[index][step, seat], spec.role_of[name].actions.flatten(actions[name])))
        if (left := left - len(states)) <= 0:
            break
    for network, trained, own in zip(copy.networks, like.networks, lessons, strict=True):
        network.encoder.load_state_dict(trained.encoder.state_dict())
        if network.memory and trained.memory:
            network.memory.load_state_dict(trained.memory.state_dict())
        if own:
            rows, labels = zip(*own, strict=True)
            imitate(network, torch.stack(rows), torch.from_numpy(np.stack(labels)), seed)
    return copy
