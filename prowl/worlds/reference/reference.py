"""The reference is the user's simulator. Every real step passes through this module, and is counted."""

import logging
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from agents.team import find_mask
from infra.watchdog import Hung, Watchdog, watchdog
from prowl.config.world import WorldConfig
from prowl.errors import EXPECTED, ReferenceFault
from prowl.worlds.adapter import Camera, Control, entities_in
from prowl.worlds.failures import SimulatorFailure
from prowl.worlds.loading import masks
from prowl.worlds.loading.environments import as_built, build_adapter, build_env, described, innermost, own_time_limit
from prowl.worlds.loading.isolation import beside, simulator_process
from prowl.worlds.loading.portable import contact
from prowl.worlds.loading.single_agent import checked_step, reset_env
from prowl.worlds.loading.tuple_agents import TupleAgentsEnv
from prowl.worlds.reference import describing, habits, normalisers, ranges, variants
from prowl.worlds.reference.reading import Frame as Frame
from prowl.worlds.reference.reading import StateReader, before_own_reset, read_reward
from prowl.worlds.reference.rewards import load_reward
from world_model.data.spec import AgentId, WorldSpec
from world_model.data.state import State
from world_model.simulation.views import views_of
from world_model.threads import one_thread

Stored = tuple[np.ndarray, np.ndarray]  # a state's values, and who is alive in it
_TRIES = 3  # seeds, for a simulator whose reset sometimes fails
_VARIANT = "prowl_variant"  # among the options of a restored state, which the seed's variant may not have
_LOG = logging.getLogger(__name__)


def first_states(spec: WorldSpec, frames: Sequence[Frame]) -> State:
    """Returns frames as states with no past."""
    return State.first(
        spec, *(np.stack([getattr(frame, name) for frame in frames]) for name in ("values", "alive", "tiles"))
    )


@dataclass(frozen=True)
class Outcome:
    frame: Frame
    rewards: np.ndarray  # [P], also of participants that were away and didn't act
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
    with ExitStack() as stack:
        stuck = f"Error: {_hang(config, 'a call that cannot be interrupted')}"
        dog = stack.enter_context(watchdog(config.timeout_s, stuck, crash))
        env, *others = (
            stack.enter_context(_built(config, variant, kwargs, folder, dog))
            for variant, kwargs in variants.all_kwargs(config).items()
        )
        yield Reference(env, config, folder, dog, others)


@contextmanager
def _built(
    config: WorldConfig, variant: str | None, kwargs: Mapping[str, Any], folder: Path, dog: Watchdog
) -> Iterator[Any]:
    process = simulator_process(config, folder)
    try:
        with _timed(dog, config, "its constructor"):
            env = build_env(config.name, kwargs, folder, config.tuples, process)
    except ReferenceFault as fault:
        if variant:
            raise type(fault)(f"In the variant {variant!r}: {fault}") from fault
        raise
    try:
        yield env
    finally:
        try:
            with suppress(Hung, SystemExit), dog.watching():
                if not process or process.running:
                    env.close()
        except Exception as error:  # The work is done, and an earlier error would matter more.
            _LOG.warning("World %r failed in close: %s", config.name, described(error))
        finally:
            if process:
                process.stop()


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
    """A reference is one running instance of the simulator, with the spec that describes it.

    With variants it holds a simulator for each. The seed of a reset chooses one, and `env` is then that one.
    """

    _frame: Frame  # the latest

    def __init__(
        self, env: Any, config: WorldConfig, folder: Path, dog: Watchdog | None = None, others: Sequence[Any] = ()
    ) -> None:
        """`others` are the simulators of the variants after the first."""
        self.name, self.folder = config.name, folder
        self.config, self._dog = config, dog or Watchdog()
        self.notes: list[str] = []  # the habits that it was seen to have, and what Prowl does about each
        self.policies: dict[str, Any] = {}  # the user's own, by name, once they are loaded beside this instance
        self._variants, self._simulators = variants.describe_variants(config), list[variants.Simulator]()
        for built, kwargs in zip((env, *others), variants.all_kwargs(config).values(), strict=True):
            self._variant = len(self._simulators)
            with self.blamed("its spaces"):
                spaces = describing.agent_spaces(built)
                normalisers.refuse_wrapper(self.name, built)
            adapter = build_adapter(config.adapter, built, kwargs, folder)
            self._simulators.append(variants.Simulator(built, adapter, spaces))
        self._declared = self._simulators[0].spaces
        self._require_alike([variants.spaces_difference(self._declared, own.spaces) for own in self._simulators])
        self._team_of = describing.declared_teams(config.teams, list(self._declared))
        self.reward = load_reward(config.reward, folder)
        firsts = [self._first_reset(variant) for variant in range(len(self._simulators))]
        self._first_seeds = [seed for seed, _ in firsts]
        self.first_seed, (observations, infos) = firsts[0]
        self._masked = {
            name
            for name, (seen, _) in self._declared.items()
            if describing.MASK in seen.keys or find_mask(observations.get(name), infos.get(name)) is not None
        }
        self._unmasked = {
            name: actions
            for name, (_, actions) in self._declared.items()
            if actions.choices and name not in self._masked
        }
        self._turn_to(0)
        with self.blamed("its action masks"):
            self._mask_source = masks.find_source(env, self._unmasked, observations, infos) if self._unmasked else None
        self._describe(self._declared if self.adapter else self._with_origins(observations))
        for note in habits.from_spaces(env, self.spec, self._frame, self._mask_source):
            self._note(note)
        for note in variants.notes(config):
            self._note(note)
        with suppress(SimulatorFailure):
            first = self._frame.values
            self.reset(self.first_seed + len(self._simulators))  # Statistics of a single state wouldn't move.
            normalisers.refuse_drift(self.name, first, lambda: self.reset(self.first_seed).values)

    def adopt(self, stored: WorldSpec) -> None:
        """Takes the origins of a spec that episodes were stored under, and masks only where that has them.

        An origin follows from the first resets, so another process may have chosen another.
        """
        if stored.same_layout(self.spec) or stored.role_of.keys() != self._declared.keys():
            return
        masked = any(role.mask for name, role in stored.role_of.items() if name not in self._masked)
        if self._mask_source and not masked:
            self._mask_source = None
            self._note("This workspace began without the world's action masks. Only a new workspace heeds them.")
        spaces = {}
        for name, (seen, actions) in self._declared.items():
            origins = [column.origin for column in stored.role_of[name].observations.columns]
            spaces[name] = seen.with_origins(origins) if len(origins) == seen.width else seen, actions
        self._describe(spaces)

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Frame:
        own = dict(options or {})
        self._turn_to(own.pop(_VARIANT, seed))
        self._reader.turn_to(self._variant, self.adapter, self._adapted)
        with self.blamed("reset"):
            observations, infos = reset_env(self.env, seed, own if self._variants else options)
            acting = list(self.env.agents)
            self._frame = self._reader.first(observations, self._with_masks(observations, infos, acting), acting)
            if not self._frame.observations:
                raise ValueError("no agent is present")
        self._still_listed: set[AgentId] = set()  # agents that have ended, and haven't left `agents` since
        self._last_paid: dict[AgentId, float] = {}  # in its last step, while the world only repeats that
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

    def _turn_to(self, number: int) -> None:
        """Makes the simulator of a seed, or of a variant's index, the one that is played."""
        self._variant = self._variants.of_seed(number) if self._variants else 0
        own = self._simulators[self._variant]
        self.env, self.adapter, self._adapted = own.env, own.adapter, as_built(own.env)
        holders = (own.env, innermost(own.env))
        self.scripted_players = next(filter(None, (getattr(env, "scripted_players", None) for env in holders)), None)

    def _require_alike(self, differences: list[str | None]) -> None:
        if self._variants:
            variants.require_alike(self._variants, differences)

    def _first_reset(self, variant: int) -> tuple[int, Any]:
        """Returns a variant's first seed whose reset works, with what it gave."""
        count = len(self._simulators)
        *spare, last = range(variant, count * (_TRIES if self.config.failure_share else 1), count)
        for seed in spare:
            with suppress(SimulatorFailure):
                return seed, self._plain_reset(seed)
        return last, self._plain_reset(last)

    def _plain_reset(self, seed: int) -> tuple[Any, Any]:
        self._turn_to(seed)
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
        specs = [self._spec_of(variant, spaces) for variant in range(len(self._simulators))]
        self._require_alike([variants.spec_difference(specs[0], spec) for spec in specs])
        self.spec: WorldSpec = variants.with_variants(specs[0], self._variants) if self._variants else specs[0]
        self._views, self._reader = views_of(self.spec), StateReader(self.spec, self.adapter, self._adapted)
        for seed in reversed(self._first_seeds):
            self.reset(seed)

    def _spec_of(self, variant: int, spaces: describing.Spaces) -> WorldSpec:
        self._turn_to(variant)
        with self.blamed("its adapter"):
            layout = (
                self.adapter.layout(self._adapted)
                if self.adapter
                else describing.observation_layout(spaces, self._team_of)
            )
        limit = math.ceil(own / self.config.action_repeat) if (own := own_time_limit(self.env)) else math.inf
        masked = set(spaces) if self._mask_source else self._masked
        return describing.describe(layout, spaces, masked, self._team_of, int(min(self.config.max_steps, limit)))

    def _with_masks(self, observations: Any, infos: Any, acting: Sequence[AgentId]) -> Any:
        """Adds the masks that the world gives in some other way to the infos, which is where players look for them."""
        if not self._mask_source:
            return infos
        infos = dict(infos)
        for name in (name for name in observations if name in self._unmasked):
            with suppress(*(() if name in acting else (Exception,))):  # there may be no mask after the end
                mask = self._mask_source.read(self.env, name, self._unmasked[name], observations[name], infos.get(name))
                infos[name] = {**(infos.get(name) or {}), describing.MASK: deepcopy(mask)}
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
        if (variant := self._variants.of_state(values, alive) if self._variants else 0) is None:
            return None
        self._turn_to(variant)
        if not (make := getattr(self.adapter, "reset_options", None)):
            return None
        with self.blamed("its adapter's reset_options"):
            options = make(self._adapted, entities_in(self.spec, values.copy(), alive), tiles.copy())
        if not options:
            return None
        options = {**options, _VARIANT: variant} if self._variants else options
        frame = self.reset(self._first_seeds[variant], options)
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
        own = self._simulators[(self._variants and self._variants.of_state(*after)) or 0]
        with self.blamed("its adapter's draw"):
            name, shape = self.spec.entities[viewer].name, (self.camera.size, self.camera.size, 3)
            frame = np.asarray(own.adapter.draw(as_built(own.env), *states, tiles, name))  # type: ignore[union-attr]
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
            result, agents = beside(contact.step_and_list_agents, self.env, deepcopy(dict(actions)))
            observations, rewards, terminations, truncations, infos = checked_step(result)
            names = [entity.name for entity in self.spec.participants]
            acted = np.array([name in actions for name in names])
            terminated = acted & np.array([bool(terminations.get(name)) for name in names])
            truncated = acted & ~terminated & np.array([bool(truncations.get(name)) for name in names])
            paid = np.array([self._paid(name, rewards.get(name, 0), name in actions) for name in names], "f4")
            present = set(agents)
            if self._still_listed & present:
                self._note(habits.STAYS_LISTED)
            ended = {name for name in names if terminations.get(name) or truncations.get(name)}
            self._still_listed = (self._still_listed | ended) & present
            acting = [name for name in names if name in present and name not in self._still_listed]
            terminated |= acted & ~truncated & np.array([name not in present for name in names])
            left = [name for name in actions if name not in acting]
            observations, infos, was_reset = before_own_reset(observations, infos, left)
            infos = self._with_masks(observations, infos, acting)
            if was_reset and self.adapter and not acting:  # The adapter would read the next episode's first state.
                self._frame = replace(self._frame, observations={}, infos=infos, observed=False)
            else:
                self._frame = self._reader.read(observations, infos, acting, self._frame)
        return Outcome(self._frame, paid, terminated, truncated)

    def _paid(self, name: AgentId, reward: Any, acted: bool) -> float:
        """A world that goes on listing an agent that has ended may repeat its last reward, which is no new pay."""
        if acted:
            self._last_paid[name] = read_reward(name, reward)
            return self._last_paid[name]
        with suppress(ValueError):  # An absent agent's reward may be None or NaN.
            is_listed = name in self._still_listed or isinstance(self.env, TupleAgentsEnv)
            if (paid := read_reward(name, reward)) != self._last_paid.get(name) or not is_listed:
                self._last_paid.pop(name, None)
                return paid
        return 0.0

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
            variant = f" in the variant {self._variants.names[self._variant]!r}" if self._variants else ""
            culprit = culprit or f"World {self.name!r}{variant}"
            raise SimulatorFailure(f"{culprit} failed in {doing}: {described(error)}") from error
        finally:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(self.folder))]
