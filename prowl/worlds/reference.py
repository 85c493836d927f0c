"""The reference is the user's simulator. Every real step passes through this module, and is counted."""

import logging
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
from prowl.worlds import describing, habits, ranges
from prowl.worlds.adapter import Camera, Control, entities_in
from prowl.worlds.failures import SimulatorFailure
from prowl.worlds.loading import as_built, build_adapter, build_env, described, innermost, own_time_limit
from prowl.worlds.masks import mask_method
from prowl.worlds.reading import Frame as Frame
from prowl.worlds.reading import StateReader, read_reward
from prowl.worlds.rewards import load_reward
from prowl.worlds.single_agent import reset_env, step_env
from world_model.spec import AgentId, WorldSpec
from world_model.state import State
from world_model.threads import one_thread
from world_model.views import views_of

Stored = tuple[np.ndarray, np.ndarray]  # a state's values, and who is alive in it
_TRIES = 3  # seeds, for a simulator whose reset sometimes fails
_LOG = logging.getLogger(__name__)


def first_states(spec: WorldSpec, frames: Sequence[Frame]) -> State:
    """Returns frames as states with no past."""
    return State.first(
        spec, *(np.stack([getattr(frame, name) for frame in frames]) for name in ("values", "alive", "tiles"))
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
    crash = (
        f"The process ended inside a call of world {config.name!r}. If the simulator crashed, set world.workers=2: "
        "episodes are then played in processes of their own, and the run outlives a crash."
    )
    with watchdog(config.timeout_s, f"Error: {_hang(config, 'a call that cannot be interrupted')}", crash) as dog:
        with _timed(dog, config, "its constructor"):
            env = build_env(config.name, config.kwargs, folder, config.tuples)
        try:
            yield Reference(env, config, folder, dog)
        finally:
            try:
                with suppress(Hung, SystemExit), dog.watching():
                    env.close()
            except Exception as error:  # The work is done, and an earlier error would matter more.
                _LOG.warning("World %r failed in close: %s", config.name, described(error))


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
        raise SimulatorFailure(_hang(config, doing)) from stuck


class Reference:
    """A reference is one running instance of the simulator, with the spec that describes it."""

    _frame: Frame  # the latest

    def __init__(self, env: Any, config: WorldConfig, folder: Path, dog: Watchdog | None = None) -> None:
        self.env, self.name, self.folder = env, config.name, folder
        self.config, self._dog = config, dog or Watchdog()
        self.notes: list[str] = []  # the habits that it was seen to have, and what Prowl does about each
        self.policies: dict[str, Any] = {}  # the user's own, by name, once they are loaded beside this instance
        self._adapted = as_built(env)
        with self.blamed("its spaces"):
            self._declared = describing.agent_spaces(env)
            self._mask_of = mask_method(env)
        self._team_of = describing.declared_teams(config.teams, list(self._declared))
        self.scripted_players = getattr(env, "scripted_players", None) or getattr(
            innermost(env), "scripted_players", None
        )
        self.adapter = build_adapter(config.adapter, env, config.kwargs, folder)
        self.reward = load_reward(config.reward, folder)
        self.first_seed, (observations, infos) = self._first_reset()
        self._masked = {
            name
            for name, (seen, _) in self._declared.items()
            if describing.MASK in seen.keys or find_mask(observations.get(name), infos.get(name)) is not None
        }
        if not any(actions.choices and name not in self._masked for name, (_, actions) in self._declared.items()):
            self._mask_of = None
        self._describe(self._declared if self.adapter else self._with_origins(observations))
        for note in habits.from_spaces(env, self.spec, self._frame, bool(self.adapter), bool(self._mask_of)):
            self._note(note)

    def adopt(self, stored: WorldSpec) -> None:
        """Takes the origins of a spec that episodes were stored under, and masks only where that has them.

        An origin follows from the first resets, so another process may have chosen another.
        """
        if stored.same_layout(self.spec) or stored.role_of.keys() != self._declared.keys():
            return
        if self._mask_of and not any(role.mask for name, role in stored.role_of.items() if name not in self._masked):
            self._mask_of = None
            self._note("This workspace began without the masks of action_masks(). Only a new workspace heeds them.")
        spaces = {}
        for name, (seen, actions) in self._declared.items():
            origins = [column.origin for column in stored.role_of[name].observations.columns]
            spaces[name] = seen.with_origins(origins) if len(origins) == seen.width else seen, actions
        self._describe(spaces)

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Frame:
        with self.blamed("reset"):
            observations, infos = reset_env(self.env, seed, options)
            acting = list(self.env.agents)
            self._frame = self._reader.first(observations, self._with_masks(observations, infos, acting), acting)
            if not self._frame.observations:
                raise ValueError("no agent is present")
        self._still_listed: set[AgentId] = set()  # agents that have ended, and haven't left `agents` since
        self.check_views(self._frame)
        return self._frame

    def sound_resets(self, seeds: Iterator[int], count: int) -> dict[int, Frame]:
        """Returns the first frames of so many seeds, passing over a few whose reset fails."""
        frames: dict[int, Frame] = {}
        in_a_row = 0
        while len(frames) < count:
            seed = next(seeds)
            try:
                frames[seed], in_a_row = self.reset(seed), 0
            except SimulatorFailure as failure:
                if (in_a_row := in_a_row + 1) > _TRIES or not self.config.failure_share:
                    raise
                _LOG.warning("%s. That was the reset of seed %d, which is passed over.", str(failure).rstrip("."), seed)
        return frames

    def _first_reset(self) -> tuple[int, Any]:
        """Returns the first seed whose reset works, with what it gave."""
        for seed in range(_TRIES - 1 if self.config.failure_share else 0):
            with suppress(SimulatorFailure):
                return seed, self._plain_reset(seed)
        seed = _TRIES - 1 if self.config.failure_share else 0
        return seed, self._plain_reset(seed)

    def _plain_reset(self, seed: int) -> tuple[Any, Any]:
        with self.blamed("reset"):
            observations, infos = reset_env(self.env, seed, None)
            return deepcopy(dict(observations)), dict(infos)

    def _with_origins(self, first: ranges.Observations) -> describing.Spaces:
        def more() -> list[ranges.Observations]:
            resets = []
            for seed in range(self.first_seed + 1, self.first_seed + 4):
                with suppress(SimulatorFailure):
                    resets.append(self._plain_reset(seed)[0])
            return resets

        try:
            shifted = ranges.choose_origins({name: pair[0] for name, pair in self._declared.items()}, first, more)
        except (ValueError, TypeError, KeyError, IndexError):  # the next reset names the observation that doesn't fit
            return self._declared
        return {name: (shifted[seen], actions) for name, (seen, actions) in self._declared.items()}

    def _describe(self, spaces: describing.Spaces) -> None:
        with self.blamed("its adapter"):
            layout = (
                self.adapter.layout(self._adapted)
                if self.adapter
                else describing.observation_layout(spaces, self._team_of)
            )
        limit = math.ceil(own / self.config.action_repeat) if (own := own_time_limit(self.env)) else math.inf
        masked = set(spaces) if self._mask_of else self._masked
        self.spec: WorldSpec = describing.describe(
            layout, spaces, masked, self._team_of, int(min(self.config.max_steps, limit))
        )
        self._views, self._reader = views_of(self.spec), StateReader(self.spec, self.adapter, self._adapted)
        self.reset(self.first_seed)

    def _with_masks(self, observations: Any, infos: Any, acting: Sequence[AgentId]) -> Any:
        """Adds the masks of an `action_masks` method to the infos, which is where players look for them."""
        if not self._mask_of:
            return infos
        infos = dict(infos)
        for name in (name for name in observations if name in self._declared and name not in self._masked):
            with suppress(*(() if name in acting else (Exception,))):  # there may be no mask after the end
                infos[name] = {**(infos.get(name) or {}), describing.MASK: deepcopy(self._mask_of(name))}
        return infos

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
            _LOG.warning("%s", note)

    @property
    def restores(self) -> bool:
        return callable(getattr(self.adapter, "reset_options", None))

    def reset_options(self, values: np.ndarray, alive: np.ndarray, tiles: np.ndarray) -> dict[str, Any] | None:
        """Returns options with which `reset` was seen to begin at this state, or None if there are none."""
        if not (make := getattr(self.adapter, "reset_options", None)):
            return None
        with self.blamed("its adapter's reset_options"):
            options = make(self._adapted, entities_in(self.spec, values.copy(), alive), tiles.copy())
        if not options:
            return None
        frame = self.reset(self.first_seed, options)
        same = np.array_equal(frame.alive, alive) and np.array_equal(frame.tiles, tiles)
        return options if same and np.allclose(frame.values[alive], values[alive], atol=1e-4) else None

    @cached_property
    def camera(self) -> Camera | None:
        """This is the adapter's camera, or None if the reference gives no pictures."""
        if not (declare := getattr(self.adapter, "camera", None)) or not hasattr(self.adapter, "draw"):
            return None
        with self.blamed("its adapter's camera"):
            if not isinstance(camera := declare(self._adapted), Camera):
                raise TypeError(f"it gave a {type(camera).__name__}, not a Camera")
        return camera

    def draw(self, before: Stored, after: Stored, tiles: np.ndarray, viewer: int) -> np.ndarray:
        """Draws a participant's picture of a stored state. The simulator doesn't step."""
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
            for control in declared:
                self.spec.role_of[agent].actions.flatten(control.action)
                if "KeyX" in control.keys:
                    raise ValueError(f"{control.label!r} takes KeyX, which reports what looked wrong")
        return declared

    def goal(self, agent: AgentId) -> str:
        """Returns the adapter's line about what this agent should try to do, for live play."""
        declare = getattr(self.adapter, "goal", None)
        with self.blamed("its adapter's goal"):
            return str(declare(self._adapted, agent) or "") if declare else ""

    def step(self, actions: Mapping[AgentId, Any], count: Callable[[], None]) -> Outcome:
        """Takes one real step, which holds the actions for `world.action_repeat` steps of the simulator.

        The repeat stops early when an agent ends or joins, or when a mask forbids one of the actions.
        `count` is called first, so a step that fails has still been paid for.
        """
        count()
        outcome = self._step_once(actions)
        for _ in range(self.config.action_repeat - 1):
            same_agents = outcome.frame.observations.keys() == actions.keys()
            if not (same_agents and all(self._reader.allows(outcome.frame, *pair) for pair in actions.items())):
                break
            skipped = (*outcome.skipped_infos, {name: copy(info) for name, info in outcome.frame.infos.items()})
            later = self._step_once(actions)
            outcome = replace(later, rewards=outcome.rewards + later.rewards, skipped_infos=skipped)
        return outcome

    def _step_once(self, actions: Mapping[AgentId, Any]) -> Outcome:
        with self.blamed("step"):
            observations, rewards, terminations, truncations, infos = step_env(self.env, deepcopy(dict(actions)))
            names = [entity.name for entity in self.spec.participants]
            acted = np.array([name in actions for name in names])
            terminated = acted & np.array([bool(terminations.get(name)) for name in names])
            truncated = acted & ~terminated & np.array([bool(truncations.get(name)) for name in names])
            present = set(self.env.agents)
            if self._still_listed & present:
                self._note(habits.STAYS_LISTED)
            ended = {name for name in names if terminations.get(name) or truncations.get(name)}
            self._still_listed = (self._still_listed | ended) & present
            acting = [name for name in names if name in present and name not in self._still_listed]
            terminated |= acted & ~truncated & np.array([name not in present for name in names])
            paid = np.array([read_reward(name, rewards.get(name, 0)) if name in actions else 0 for name in names], "f4")
            infos = self._with_masks(observations, infos, acting)
            self._frame = self._reader.read(observations, infos, acting, self._frame)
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

    @contextmanager
    def blamed(self, doing: str, culprit: str | None = None) -> Iterator[None]:
        """Surrounds every call of the user's code, and turns its errors, exits and hangs into errors that name it.

        The user's folder is on the path meanwhile, as that code may import its neighbours at any time.
        """
        sys.path.append(str(self.folder))
        try:
            with _timed(self._dog, self.config, doing):
                yield
        except EXPECTED:
            raise
        except (Exception, SystemExit) as error:
            culprit = culprit or f"World {self.name!r}"
            raise SimulatorFailure(f"{culprit} failed in {doing}: {described(error)}") from error
        finally:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(self.folder))]
