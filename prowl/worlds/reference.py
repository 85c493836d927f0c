"""The reference behind one door: every real step passes through here, and is counted."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from agents.team import find_mask
from infra.watchdog import Hung, Watchdog, watchdog
from prowl.config.schema import WorldConfig
from prowl.errors import EXPECTED, ReferenceFault
from prowl.worlds import describing
from prowl.worlds.adapter import Camera, Control, entities_in
from prowl.worlds.loading import as_built, build_adapter, build_env, innermost, own_time_limit
from world_model.spec import AgentId, WorldSpec
from world_model.state import State
from world_model.threads import one_thread
from world_model.views import views_of

Stored = tuple[np.ndarray, np.ndarray]  # a state's values, and who is alive in it


@dataclass(frozen=True)
class Frame:
    """The reference at one moment: as its agents see it, and as the shared state."""

    observations: dict[AgentId, Any]  # of the agents that act next
    infos: Mapping[AgentId, Any]
    values: np.ndarray  # [N, F]
    alive: np.ndarray  # [N]
    tiles: np.ndarray  # [X, Y]


def first_states(spec: WorldSpec, frames: Sequence[Frame]) -> State:
    """Frames as states with no past."""
    return State.first(
        spec, *(np.stack([getattr(each, name) for each in frames]) for name in ("values", "alive", "tiles"))
    )


@dataclass(frozen=True)
class Outcome:
    frame: Frame
    rewards: np.ndarray  # [P]
    terminated: np.ndarray
    truncated: np.ndarray
    skipped_infos: tuple[Mapping[AgentId, Any], ...] = ()  # of the earlier steps of a repeated action


@contextmanager
def open_reference(config: WorldConfig, folder: Path) -> Iterator["Reference"]:
    """Builds and describes the reference without a real step, and always closes it."""
    with watchdog(config.timeout_s, f"Error: {_hang(config, 'a call that cannot be interrupted')}") as dog:
        with _timed(dog, config, "its constructor"):
            env = build_env(config.name, config.kwargs, folder)
        try:
            yield Reference(env, config, folder, dog)
        finally:
            with suppress(Hung), dog.watching():
                env.close()


def _hang(config: WorldConfig, doing: str) -> str:
    return (
        f"World {config.name!r} hung in {doing}: it gave no answer in {config.timeout_s:g} s. "
        "If it is only slow, raise world.timeout_s."
    )


@contextmanager
def _timed(dog: Watchdog, config: WorldConfig, doing: str) -> Iterator[None]:
    try:
        with dog.watching():
            yield
    except Hung as stuck:
        raise ReferenceFault(_hang(config, doing)) from stuck


class Reference:
    def __init__(self, env: Any, config: WorldConfig, folder: Path, dog: Watchdog | None = None) -> None:
        self.env, self.name, self.folder = env, config.name, folder
        self.config, self._dog = config, dog or Watchdog()
        self._adapted = as_built(env)
        with self.blamed("its spaces"):
            spaces = describing.agent_spaces(env)
        team_of = describing.declared_teams(config.teams, list(spaces))
        self.scripted_players = getattr(env, "scripted_players", None) or getattr(
            innermost(env), "scripted_players", None
        )
        self.adapter = build_adapter(config.adapter, env, config.kwargs, folder)
        with self.blamed("reset"):
            observations, infos = env.reset(seed=0)
            masked = {name for name in spaces if find_mask(observations.get(name), infos.get(name)) is not None}
            masked |= {name for name, (seen, _) in spaces.items() if describing.MASK in seen.keys}
        with self.blamed("its adapter"):
            layout = (
                self.adapter.layout(self._adapted) if self.adapter else describing.observation_layout(spaces, team_of)
            )
        own_limit = own_time_limit(env)
        limit = min(config.max_steps, math.ceil(own_limit / config.action_repeat)) if own_limit else config.max_steps
        self.spec: WorldSpec = describing.describe(layout, spaces, masked, team_of, limit)
        self._views = views_of(self.spec)
        self._slot = {entity.name: slot for slot, entity in enumerate(self.spec.entities)}
        self._spans = {
            kind.name: {each.name: _as_slice(self.spec.span(kind.name, each.name)) for each in kind.properties}
            for kind in self.spec.kinds
        }
        self.policies: dict[str, Any] = {}  # the user's own, by name, once they are loaded beside this instance
        self._tiles: np.ndarray | None = None
        self._frame = self.reset(0)

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Frame:
        with self.blamed("reset"):
            observations, infos = self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)
            self._tiles = self._read_tiles()
            blank = np.zeros((len(self.spec.entities), len(self.spec.columns)), np.float32)
            self._frame = self._read(observations, infos, list(self.env.agents), blank)
            if not self._frame.observations:
                raise ValueError("no agent is present")
        self.check_views(self._frame)
        return self._frame

    @property
    def restores(self) -> bool:
        return callable(getattr(self.adapter, "reset_options", None))

    def reset_options(self, values: np.ndarray, alive: np.ndarray, tiles: np.ndarray) -> dict[str, Any] | None:
        """The options with which `reset` begins at this state, which are tried out. None if there are none."""
        if not (make := getattr(self.adapter, "reset_options", None)):
            return None
        with self.blamed("its adapter's reset_options"):
            options = make(self._adapted, entities_in(self.spec, values.copy(), alive), tiles.copy())
        if not options:
            return None
        frame = self.reset(0, options)
        same = np.array_equal(frame.alive, alive) and np.array_equal(frame.tiles, tiles)
        return options if same and np.allclose(frame.values[alive], values[alive], atol=1e-4) else None

    @cached_property
    def camera(self) -> Camera | None:
        """Of a reference that gives frames."""
        if not (declare := getattr(self.adapter, "camera", None)) or not hasattr(self.adapter, "draw"):
            return None
        with self.blamed("its adapter's camera"):
            if not isinstance(camera := declare(self._adapted), Camera):
                raise TypeError(f"it gave a {type(camera).__name__}, not a Camera")
        return camera

    def draw(self, before: Stored, after: Stored, tiles: np.ndarray, viewer: int) -> np.ndarray:
        """A participant's frame of a stored state. The simulator doesn't step."""
        assert self.camera
        states = (entities_in(self.spec, values.copy(), alive) for values, alive in (before, after))
        with self.blamed("its adapter's draw"):
            name, shape = self.spec.entities[viewer].name, (self.camera.size, self.camera.size, 3)
            frame = np.asarray(self.adapter.draw(self._adapted, *states, tiles, name))  # type: ignore[union-attr]
            if (frame.shape, frame.dtype) != (shape, np.uint8):
                raise ValueError(
                    f"its camera takes uint8 frames of {shape}, and this is {frame.dtype} of {frame.shape}"
                )
        return frame

    def controls(self, agent: AgentId) -> list[Control]:
        declare = getattr(self.adapter, "controls", None)
        with self.blamed("its adapter's controls"):
            declared = list(declare(self._adapted, agent)) if declare else []
            for each in declared:
                self.spec.role_of[agent].actions.flatten(each.action)
                if "KeyX" in each.keys:
                    raise ValueError(f"{each.label!r} takes KeyX, which reports what looked wrong")
        return declared

    def goal(self, agent: AgentId) -> str:
        """Returns the adapter's line about what this agent should try to do, for live play."""
        declare = getattr(self.adapter, "goal", None)
        with self.blamed("its adapter's goal"):
            return str(declare(self._adapted, agent) or "") if declare else ""

    def step(self, actions: Mapping[AgentId, Any], count: Callable[[], None]) -> Outcome:
        """Take one real step, which holds the actions for `world.action_repeat` steps of the simulator.

        The repeat stops early when an agent ends or joins, or when a mask forbids one of the actions.
        `count` is called first, so a step that fails has still been paid for.
        """
        count()
        outcome = self._step_once(actions)
        for _ in range(self.config.action_repeat - 1):
            if outcome.frame.observations.keys() != actions.keys() or not self._still_legal(actions):
                break
            skipped = (*outcome.skipped_infos, {name: copy(info) for name, info in outcome.frame.infos.items()})
            later = self._step_once(actions)
            outcome = replace(later, rewards=outcome.rewards + later.rewards, skipped_infos=skipped)
        return outcome

    def _still_legal(self, actions: Mapping[AgentId, Any]) -> bool:
        for name, action in actions.items():
            if (role := self.spec.role_of[name]).mask:
                legal = self._frame.values[self._slot[name], self._spans[role.name][role.mask]]
                if not role.actions.allows(role.actions.flatten(action), legal):
                    return False
        return True

    def _step_once(self, actions: Mapping[AgentId, Any]) -> Outcome:
        with self.blamed("step"):
            observations, rewards, terminations, truncations, infos = self.env.step(deepcopy(dict(actions)))
            names = [entity.name for entity in self.spec.participants]
            acted = np.array([name in actions for name in names])
            terminated = acted & np.array([bool(terminations.get(name)) for name in names])
            truncated = acted & ~terminated & np.array([bool(truncations.get(name)) for name in names])
            present = set(self.env.agents)
            acting = [
                name for name, ended in zip(names, terminated | truncated, strict=True) if name in present and not ended
            ]
            terminated |= acted & ~truncated & np.array([name not in present for name in names])
            paid = acted * np.array([np.asarray(rewards.get(name, 0.0)).item() for name in names], np.float32)
            if not np.isfinite(paid).all():
                raise ValueError(f"the reward of {names[int(np.argmin(np.isfinite(paid)))]!r} is NaN or infinite")
            self._frame = self._read(observations, infos, acting, self._frame.values)
        return Outcome(self._frame, paid, terminated, truncated)

    @one_thread()
    def check_views(self, frame: Frame) -> None:
        """Agents learn from the declared views, so those must equal what the reference shows them."""
        if not self.adapter:
            return
        state = first_states(self.spec, [frame])
        for view in self._views:
            for slot, computed in zip(view.role.slots, view(state)[0].numpy(), strict=True):
                name = self.spec.entities[slot].name
                if name in frame.observations:
                    real = view.role.observations.flatten(frame.observations[name])
                    if wrong := np.flatnonzero(~np.isclose(computed, real, rtol=1e-3, atol=1e-3)).tolist():
                        raise ReferenceFault(
                            f"The adapter's view for {name!r} differs from its observation at number {wrong[0]}: "
                            f"{computed[wrong[0]]:.4g}, not {real[wrong[0]]:.4g}. "
                            "Mend the view, or start a new workspace with world.adapter=none."
                        )

    def _read(self, observations: Any, infos: Any, acting: list[AgentId], before: np.ndarray) -> Frame:
        """An entity that isn't reported keeps its last values."""
        assert self._tiles is not None
        values, alive = before.copy(), np.zeros(len(before), dtype=bool)
        for name, properties in self.adapter.read(self._adapted).items() if self.adapter else ():
            slot = self._slot[name]
            alive[slot] = slot >= len(self.spec.participants)
            for key, columns in self._spans[self.spec.entities[slot].kind].items():
                if key != describing.MASK:
                    values[slot, columns] = properties[key]
        for name, role in self.spec.role_of.items():
            slot = self._slot[name]
            if name not in observations:
                continue
            try:
                if not self.adapter:
                    values[slot, self._own_columns(role.name)] = role.observations.flatten(observations[name])
                mask = find_mask(observations[name], infos.get(name))
                if mask is not None and role.actions.choices and not role.mask:
                    raise ReferenceFault(
                        f"{name!r} has an action mask that the first reset lacked. Put it in a Dict observation."
                    )
                if role.mask:
                    values[slot, self._spans[role.name][role.mask]] = (
                        1 if mask is None else role.actions.flatten_mask(mask)
                    )
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise ValueError(f"the observation of {name!r} doesn't fit its space: {error}") from error
        if not np.isfinite(values).all():
            slot, column = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(
                f"{self.spec.columns[column].name} of {self.spec.entities[slot].name!r} is NaN or infinite"
            )
        if missing := [name for name in acting if name not in observations]:
            raise ValueError(f"the agents {missing} are present but have no observation")
        alive[[self._slot[name] for name in acting]] = True
        return Frame({name: observations[name] for name in acting}, infos, values, alive, self._tiles)

    def _read_tiles(self) -> np.ndarray:
        if not self.spec.grid:
            return np.zeros((0, 0), np.uint8)
        tiles, classes = np.asarray(self.adapter.read_tiles(self._adapted)), len(self.spec.grid.tiles)  # type: ignore[union-attr]
        if tiles.ndim != 2 or not 0 <= tiles.min() <= tiles.max() < min(classes, 255):
            raise ValueError(f"its map must be a 2-D array of tile classes from 0 to {classes - 1}")
        if self._tiles is not None and tiles.shape != self._tiles.shape:
            raise ValueError(f"its map changed from {self._tiles.shape} to {tiles.shape}. Pad all maps to one size")
        return tiles.astype(np.uint8)

    def _own_columns(self, kind: str) -> list[int]:
        spans = self._spans[kind]
        return [
            column for key in spans if key != describing.MASK for column in range(spans[key].start, spans[key].stop)
        ]

    @contextmanager
    def blamed(self, doing: str, culprit: str | None = None) -> Iterator[None]:
        """Round every call of the user's code, which may import its neighbours at any time."""
        sys.path.append(str(self.folder))
        try:
            with _timed(self._dog, self.config, doing):
                yield
        except EXPECTED:
            raise
        except Exception as error:
            culprit = culprit or f"World {self.name!r}"
            raise ReferenceFault(f"{culprit} failed in {doing}: {type(error).__name__}: {error}") from error
        finally:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(self.folder))]


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop)
