"""`prowl check` tries a reference, reports its habits, and forecasts the configured run."""

import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from infra.descriptors import stdout_to
from infra.registry.tables import Document
from prowl.config.layers import Choices
from prowl.config.schema import Config
from prowl.errors import ProwlError
from prowl.execution.probe import StoredActionsPlayer, divergence
from prowl.operations import forecast
from prowl.progress import Progress, telling
from prowl.workspace import Record, budget, cycles, ledger, open_workspace, preparing
from prowl.worlds.failures import FailedEpisode, FailureLog
from prowl.worlds.loading.isolation import beside
from prowl.worlds.loading.portable.contact import class_names
from prowl.worlds.playing import policies
from prowl.worlds.playing.opening import open_world
from prowl.worlds.playing.players import Player
from prowl.worlds.playing.recording import Attempt, Game
from prowl.worlds.reference import describing
from prowl.worlds.reference.ranges import broken_bounds
from prowl.worlds.reference.time_limits import is_whole
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.threads import one_thread

_EPISODES = 4  # at least
_PATIENCE_S = 30  # after which a slow reference plays no further episode


def check(path: Path, config: Config, steps: int, progress: Progress, choices: Choices | None = None) -> Document:
    """Takes up to `steps` real steps, which steer nothing. It makes no workspace, and changes no setting.

    Given the `choices` that `config` came from, it forecasts with the defaults that a run would pick for this world.
    """
    if config.offline:
        raise ProwlError("There is no reference to check: world.name is captures. Try `prowl captures inspect FILE`.")
    with (
        telling(lambda message: None),  # the report has all that would be logged
        open_world(path, config) as reference,
        _counted(path) as (count, done),
    ):
        config = choices.for_world(reference.spec).resolve() if choices else config
        preparing.require_hardware(config)
        played_by = policies.try_all(reference, config)
        source, player = policies.chosen_player(reference, config.policies.captures)
        limit, taken = min(reference.spec.max_steps, max(1, steps // (_EPISODES + 1))), 0
        failures = FailureLog(config.world.failure_share)

        def play(player: Player, seed: int, limit: int) -> Episode | None:
            def step() -> None:
                nonlocal taken
                count()
                progress("Real steps", taken := taken + 1, steps)

            attempt = Attempt(reference, Game(player, seed, limit, source), limit)
            while not attempt.over:
                attempt.step(step)
            failures.add(outcome := attempt.outcome())
            return outcome.sound if isinstance(outcome, FailedEpisode) else outcome

        episodes: list[Episode] = []
        started, seeds = time.perf_counter(), itertools.count()
        while len(episodes) < 2 or (taken + 2 * limit <= steps and time.perf_counter() - started < _PATIENCE_S):
            longest = limit
            if episodes:  # Only the first is played twice. The others may use all that is left, to show where they end.
                in_time = int(_PATIENCE_S * taken / (time.perf_counter() - started))
                longest = min(reference.spec.max_steps, max(limit, min(steps - taken - limit, in_time)))
            if episode := play(player, next(seeds), longest):
                episodes.append(episode)
        step_s, first = (time.perf_counter() - started) / taken, episodes[0]
        with tempfile.TemporaryFile("w+") as printed:
            with stdout_to(printed.fileno(), printed):
                again = play(StoredActionsPlayer(reference.spec, first), first.seed, len(first))
            prints = printed.seek(0, os.SEEK_END) > 0
        difference = _difference(reference.spec, first, again)
        started = time.perf_counter()
        reference.sound_resets(itertools.count(reference.first_seed), 1)
        reset_s = time.perf_counter() - started
        spec = describing.complete(reference.spec, episodes)
        ended = [episode for episode in episodes if is_whole(episode, reference.spec.max_steps)]
    real_steps = max(0, budget.total(config) - done["spent"]) if done["cycles"] < config.cycles else 0
    with one_thread() if config.family.one_thread else nullcontext():  # as in a run
        seconds = forecast.seconds(config, spec, episodes, done["cycles"], progress)
    length = forecast.episode_steps(episodes, ended, spec.max_steps)
    tests = forecast.test_steps(config, length)
    seconds["reference"] = (real_steps + tests) * step_s / config.world.workers
    return {
        "world": config.world.name,
        "adapter": beside(class_names, reference.adapter)[0].partition(".")[2] if reference.adapter else None,
        "kinds": _kinds(spec),
        "entities": len(spec.entities),
        "variants": list(spec.variants.names) if spec.variants else [],
        "variant_inputs": list(spec.variant_inputs),
        "teams": {team: [spec.entities[slot].name for slot in slots] for team, slots in spec.teams.items()},
        "teams_declared": any(entity.team for entity in reference.spec.participants),
        "max_steps": spec.max_steps,
        "episodes_ended": len(ended),
        "longest_episode": max(map(len, episodes)),
        "episode_steps": length,
        "policies": played_by,
        "played_by": source,
        "mean_return": float(np.mean([episode.mean_return() for episode in episodes])),
        "real_steps_taken": taken,
        "steps_per_s": 1 / step_s,
        "reset_s": reset_s,
        "repeats_by_seed": difference is None,
        "difference": difference,
        "failures": [
            {"seed": failure.seed, "step": failure.step, "error": failure.error} for failure in failures.failures
        ],
        "warnings": [*reference.notes, *_habits(spec, failures, prints), *_warnings(episodes, difference)],
        "run": {
            "cycles": max(0, config.cycles - done["cycles"]),
            "real_steps": real_steps,
            "test_steps": tests,
            "seconds": sum(seconds.values()),
            "seconds_by_work": seconds,
        },
    }


@contextmanager
def _counted(path: Path) -> Iterator[tuple[Callable[[], None], dict[str, int]]]:
    """Gives a function that counts a step as a test in the workspace's ledger, and how far the run has come."""
    if not Record.read(path):
        yield lambda: None, {"cycles": 0, "spent": 0}
        return
    with open_workspace(path) as workspace:
        done = {"cycles": cycles.completed(workspace), "spent": ledger.spent(workspace)}
        with ledger.metered(workspace, done["cycles"], ledger.TEST, None) as meter:
            yield meter.count, done


def _difference(spec: WorldSpec, first: Episode, again: Episode | None) -> str | None:
    """Describes how an episode differs from its replay, from the same seed with the same actions."""
    if again is None:
        return "the same seed failed the second time"
    if not np.allclose(again.values[0], first.values[0], atol=1e-4) or not np.array_equal(again.tiles, first.tiles):
        return "the same seed gave another first state"
    found = divergence(spec, again, first)
    return found[1] if found else None


def _kinds(spec: WorldSpec) -> list[Document]:
    return [
        {
            "name": role.name,
            "agents": [spec.entities[slot].name for slot in role.slots],
            "observations": _short(role.observations.to_gymnasium()),
            "actions": _short(role.actions.to_gymnasium()),
            "masked": role.mask is not None,
        }
        for role in spec.roles
    ]


def _short(space: object) -> str:
    return text if len(text := " ".join(str(space).split())) <= 100 else f"{text[:60]} ... {text[-35:]}"


def _habits(spec: WorldSpec, failures: FailureLog, prints: bool) -> Iterator[str]:
    """Yields a note for each habit that only play shows."""
    if spec.unbounded_roles:
        yield broken_bounds(spec, spec.unbounded_columns, spec.unbounded_roles)
    if spec.rejoins:
        yield "Agents come back after they have ended. Each is trained to earn the most within one life."
    if failures.failures:
        first = failures.failures[0]
        yield (
            f"It failed in {len(failures.failures):,} of {failures.steps:,} real steps. A run keeps the sound "
            f"steps and goes on, up to world.failure_share={failures.share:g}. "
            f"The first was with seed {first.seed}: {first.error}"
        )
    if prints:
        yield "It prints as it runs. A run sends that to its log, and `prowl check` sends it to standard error."


def _warnings(episodes: list[Episode], difference: str | None) -> list[str]:
    rewards = np.concatenate([episode.rewards for episode in episodes])
    found = {
        "It doesn't repeat by seed. Prowl can still train on it, but comparisons between agents will be noisier, and "
        "a change in its data won't be noticed. Seed all its randomness in reset(seed=...).": difference,
        "Every reward in these steps was the same. If rewards are rare, record the captures with a policy that earns "
        "some: policies.captures.": rewards.min() == rewards.max(),
        "The state never changed in these steps.": all(
            (episode.values == episode.values[0]).all() for episode in episodes
        ),
    }
    return [warning for warning, applies in found.items() if applies]
