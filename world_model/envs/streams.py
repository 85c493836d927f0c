"""Generating frame after frame. Each generated frame joins its viewer's history, and no drawn one ever does."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from world_model.data.spec import AgentId
from world_model.data.state import State
from world_model.envs.env import LearnedEnv
from world_model.renderer.drawn.flow import HISTORY, History, noised
from world_model.renderer.drawn.framing import Shots, to_frames
from world_model.renderer.drawn.model import Renderer
from world_model.renderer.kinds import AnyRenderer
from world_model.renderer.video.clips import LiveClip
from world_model.renderer.video.model import VideoRenderer

_HISTORY_NOISE = 0.3  # hides its own small errors from it, so that they don't grow


class Streams:
    def __init__(self, renderer: Renderer, seed: int = 0) -> None:
        self._renderer, self._generator = renderer, torch.Generator().manual_seed(seed)
        self._past: dict[int, list[tuple[Tensor, Tensor]]] = {}  # latents and the camera's centre

    @torch.no_grad()
    def next(self, shots: Shots, keys: Sequence[int]) -> Tensor:
        """[B, rows, columns, 3] bytes. `keys` names each shot's stream, and a stream that is left out ends."""
        renderer, pasts = self._renderer, [self._past.get(key, []) for key in keys]
        latents_BSL = renderer.flow.sample(shots, self._history(pasts), renderer.size.sampling_steps, self._generator)
        newest = zip(latents_BSL, renderer.framing.centre(shots), strict=True)
        self._past = {key: [new, *past][:HISTORY] for key, new, past in zip(keys, newest, pasts, strict=True)}
        return to_frames(renderer.autoencoder.decode(latents_BSL), renderer.camera)

    def _history(self, pasts: Sequence[list[tuple[Tensor, Tensor]]]) -> History:
        blank = torch.zeros(self._renderer.camera.side**2, self._renderer.size.latent), torch.zeros(2)
        frames = [frame for past in pasts for frame in (*past, *[blank] * (HISTORY - len(past)))]
        latents_BHSL, centre_BHD = (torch.stack(part).unflatten(0, (-1, HISTORY)) for part in zip(*frames, strict=True))
        known_BH = torch.arange(HISTORY) < torch.tensor([[len(past)] for past in pasts])
        noise_BH = torch.full(known_BH.shape, _HISTORY_NOISE)
        return History(noised(latents_BHSL, noise_BH, self._generator), centre_BHD, known_BH, noise_BH)


class _Views:
    """These are the participants' own views of one running world. A gap in its steps starts their histories afresh."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer, self._streams = renderer, Streams(renderer)
        self._last: State | None = None

    def show(self, state: State, viewers: Sequence[int]) -> np.ndarray:
        before = self._last
        if before is None or int(state.step_B) != int(before.step_B) + 1:
            before, self._streams = state, Streams(self._renderer)
        self._last, rows = state, torch.zeros(len(viewers), dtype=torch.long)
        parts = (state.values_BNF, state.alive_BN, before.values_BNF, before.alive_BN, state.tiles_BXY)
        values, alive, earlier, was_alive, tiles = (part[rows] for part in parts)
        return self._streams.next(
            Shots(values, alive, earlier, was_alive, tiles, torch.tensor(viewers)), viewers
        ).numpy()


class Screens:
    """The participants' frames of one running world. Each follows from the last, so call it after every step."""

    def __init__(self, renderer: AnyRenderer) -> None:
        self.renderer = renderer
        self.reset()

    def reset(self) -> None:
        """Forgets the frames so far. It also does so by itself when it is shown an episode's first state."""
        renderer = self.renderer
        self._source = LiveClip(renderer) if isinstance(renderer, VideoRenderer) else _Views(renderer)

    def show(self, state: State, viewers: Sequence[int]) -> np.ndarray:
        """[viewers, rows, columns, 3], in one batch. `state` is a batch of one."""
        if isinstance(self._source, LiveClip):  # A simulator's own picture is the same for everyone.
            return np.stack([self._source.show(state)] * len(viewers))
        return self._source.show(state, viewers)

    def render(self, env: LearnedEnv, agents: Sequence[AgentId] | None = None) -> dict[AgentId, np.ndarray]:
        """An RGB frame for each of these agents, or for all who are present."""
        names = list(env.agents if agents is None else agents)
        if (env.world_spec.kinds, env.world_spec.entities) != (self.renderer.spec.kinds, self.renderer.spec.entities):
            raise ValueError("This renderer was trained on another world.")
        if strays := [name for name in names if name not in env.possible_agents]:
            raise ValueError(f"{strays[0]!r} isn't an agent of this world. Its agents: {env.possible_agents}.")
        if not names:
            return {}
        return dict(
            zip(names, self.show(env.shared_state, [env.possible_agents.index(name) for name in names]), strict=True)
        )
