"""This module plays one episode in the reference, and writes it down."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prowl.errors import ReferenceFault
from prowl.worlds.failures import CUT, FailedEpisode, SimulatorFailure
from prowl.worlds.playing import filming
from prowl.worlds.playing.players import Player
from prowl.worlds.reference.ranges import LARGEST
from prowl.worlds.reference.reference import Frame, Outcome, Reference
from prowl.worlds.reference.rewards import with_reward
from prowl.worlds.reference.time_limits import TIMED_OUT
from world_model.data.episode import Episode
from world_model.data.spec import AgentId

_CHECK_VIEWS_EVERY = 10
_MAX_INFO_FIELDS = 32
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


@dataclass(frozen=True)
class Game:
    """A game is the order to play one episode in the reference."""

    player: Player
    seed: int
    limit: int  # steps
    source: str
    needs: int = 1  # it isn't begun with fewer steps left than this
    options: dict[str, Any] | None = None  # for a reset that restores a state
    may_validate: bool = True
    forgiving: bool = True  # whether a part of it, or another seed's episode, will do if the simulator fails
    frame_side: int = 0  # With this, the simulator's frames are recorded, at about its square in pixels.


def record(
    reference: Reference,
    player: Player,
    seed: int,
    limit: int,
    count: Callable[[], None],
    options: dict[str, Any] | None = None,
    frame_side: int = 0,
) -> Episode:
    """Plays from the reset of `seed` until the episode ends, or truncates it after `limit` steps."""
    recorder = Recorder(reference, player, seed, limit, options, frame_side)
    while not recorder.over:
        recorder.step(count)
    return recorder.episode()


class Attempt:
    """An attempt plays a game like a `Recorder`, but takes a failure of the simulator as the episode's end.

    A failure of a player is still raised.
    """

    def __init__(self, reference: Reference, game: Game, limit: int) -> None:
        self._game = game
        self._failure: FailedEpisode | None = None
        try:
            player = _StrictPlayer(game.player)
            self._recorder = Recorder(reference, player, game.seed, limit, game.options, game.frame_side)
        except SimulatorFailure as failure:
            self._failure = FailedEpisode(game.seed, 0, str(failure))

    @property
    def over(self) -> bool:
        return bool(self._failure) or self._recorder.over

    def step(self, count: Callable[[], None]) -> None:
        try:
            self._recorder.step(count)
        except SimulatorFailure as failure:
            steps = self._recorder.steps
            sound = self._recorder.episode() if steps else None
            sound = sound and replace(sound, infos=sound.infos | {CUT: 1.0})
            self._failure = FailedEpisode(self._game.seed, steps + 1, str(failure), sound)

    def outcome(self) -> Episode | FailedEpisode:
        return self._failure or self._recorder.episode()


class _StrictPlayer:
    """It turns a player's failures into faults that stop the run, as they aren't the simulator's."""

    def __init__(self, player: Player) -> None:
        self._player = player

    def begin(self, seed: int) -> None:
        self._call(self._player.begin, seed)

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        return self._call(self._player.act, frame)

    def _call(self, method: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return method(argument)
        except SimulatorFailure as failure:
            raise ReferenceFault(str(failure)) from failure


class Recorder:
    """A recorder plays an episode one step at a time, and keeps what happened."""

    def __init__(
        self,
        reference: Reference,
        player: Player,
        seed: int,
        limit: int,
        options: dict[str, Any] | None = None,
        frame_side: int = 0,
    ) -> None:
        self._reference, self._player, self._seed, self._limit = reference, player, seed, limit
        self._frames = [reference.reset(seed, options)]
        if frame_side and filming.switch_on(reference):
            self._frames = [reference.reset(seed, options)]
        self._film = filming.Film(reference, frame_side) if frame_side else None
        self._actions: list[np.ndarray] = []
        self._outcomes: list[Outcome] = []
        self._totals: dict[str, float] = {}
        self._step_infos: dict[str, dict[tuple[int, int], float]] = {}  # by field, then by step and slot
        player.begin(seed)

    @property
    def steps(self) -> int:
        return len(self._outcomes)

    @property
    def over(self) -> bool:
        return not self._frames[-1].observations or len(self._outcomes) >= self._limit

    def step(self, count: Callable[[], None]) -> None:
        reference, spec = self._reference, self._reference.spec
        actions = self._player.act(self._frames[-1])
        joint = np.zeros((len(spec.participants), spec.action_width), np.float32)
        for slot, entity in enumerate(spec.participants):
            if entity.name in actions:
                space = spec.role_of[entity.name].actions
                joint[slot, : space.width] = space.flatten(actions[entity.name])
        outcome = reference.step(actions, count)
        if self._film:
            self._film.add_frame()
        self._outcomes.append(outcome)
        self._actions.append(joint)
        self._frames.append(outcome.frame)
        for infos in (*outcome.skipped_infos, outcome.frame.infos):
            self._add_infos(infos)
        if len(self._outcomes) % _CHECK_VIEWS_EVERY == 1:
            reference.check_views(outcome.frame)

    def episode(self) -> Episode:
        frames, outcomes, participants = self._frames, self._outcomes, len(self._reference.spec.participants)
        alive, truncated = (
            np.stack([frame.alive for frame in frames]),
            np.stack([outcome.truncated for outcome in outcomes]),
        )
        if frames[-1].observations:
            truncated[-1] |= alive[-1, :participants]
        else:
            alive[-1, :participants] = truncated[-1]
        timed_out = truncated[-1].any() and not frames[-1].observations and self.steps < self._reference.spec.max_steps
        episode = Episode(
            values=np.stack([frame.values for frame in frames]),
            alive=alive,
            actions=np.stack(self._actions),
            rewards=_in_own_steps(np.stack([outcome.rewards for outcome in outcomes]), alive[:-1, :participants]),
            terminated=np.stack([outcome.terminated for outcome in outcomes]),
            truncated=truncated,
            tiles=frames[-1].tiles,
            seed=self._seed,
            infos=self._totals | {TIMED_OUT: 1.0} if timed_out else self._totals,
            unobserved=() if frames[-1].observed else tuple((self.steps, slot) for slot in range(alive.shape[1])),
            step_infos={name: _table(cells, truncated.shape) for name, cells in self._step_infos.items()},
            frames=self._film.packed() if self._film else b"",
        )
        return with_reward(self._reference.spec, episode, self._reference.reward)

    def _add_infos(self, infos: Mapping[AgentId, Any]) -> None:
        """Keeps each numeric or true-or-false field, and sums it over the agents of each team.

        Of a repeated action's steps the last number is kept, and a flag is true if it was in any.
        """
        for slot, entity in enumerate(self._reference.spec.participants):
            info, cell = infos.get(entity.name), (self.steps - 1, slot)
            for name, value in info.items() if isinstance(info, Mapping) else ():
                if not (isinstance(value, _NUMBERS) and abs(float(value)) <= LARGEST):
                    continue
                key = f"{name} ({entity.team})" if entity.team else str(name)
                if key in self._totals or len(self._totals) < _MAX_INFO_FIELDS:
                    self._totals[key] = self._totals.get(key, 0.0) + float(value)
                if str(name) in self._step_infos or len(self._step_infos) < _MAX_INFO_FIELDS:
                    cells = self._step_infos.setdefault(str(name), {})
                    was_true = isinstance(value, bool | np.bool_) and cells.get(cell)
                    cells[cell] = 1.0 if was_true else float(value)


def _in_own_steps(rewards_TP: np.ndarray, acted_TP: np.ndarray) -> np.ndarray:
    """Moves what an agent was paid while it was away to the last step that it took, or else to its first."""
    for step, slot in np.argwhere((rewards_TP != 0) & ~acted_TP):
        if len(own := np.flatnonzero(acted_TP[:, slot])):
            rewards_TP[max(own[own < step], default=own[0]), slot] += rewards_TP[step, slot]
        rewards_TP[step, slot] = 0
    return rewards_TP


def _table(cells: Mapping[tuple[int, int], float], shape: tuple[int, ...]) -> np.ndarray:
    table = np.full(shape, np.nan, np.float32)
    table[tuple(zip(*cells, strict=True))] = list(cells.values())
    return table
