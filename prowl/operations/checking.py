"""`prowl check`: trying a reference, and sizing the configured run, before any training."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from infra.registry.tables import Document
from prowl.config.schema import Config
from prowl.errors import ProwlError
from prowl.execution.probe import StoredActionsPlayer, divergence
from prowl.operations import forecast
from prowl.progress import Progress
from prowl.workspace import Record, budget, cycles, ledger, open_workspace, preparing
from prowl.worlds import describing, policies
from prowl.worlds.opening import open_world
from prowl.worlds.recording import record
from prowl.worlds.reference import Reference
from world_model.episode import Episode
from world_model.spec import WorldSpec

_EPISODES = 4  # at least
_PATIENCE_S = 30  # after which a slow reference plays no further episode


def check(path: Path, config: Config, steps: int, progress: Progress) -> Document:
    """It takes up to `steps` real steps, which steer nothing. It makes no workspace, and changes no setting."""
    if config.offline:
        raise ProwlError("There is no reference to check: world.name is captures. Try `prowl captures inspect FILE`.")
    preparing.require_hardware(config)
    with (
        open_world(path, config) as reference,
        _counted(path) as (count, done),
    ):
        played_by = policies.try_all(reference, config)
        source, player = policies.chosen_player(reference, config.policies.captures)
        limit, taken = min(reference.spec.max_steps, max(1, steps // (_EPISODES + 1))), [0]

        def step() -> None:
            count()
            taken[0] += 1
            progress("Real steps", taken[0], steps)

        episodes: list[Episode] = []
        started = time.perf_counter()
        while len(episodes) < 2 or (taken[0] + 2 * limit <= steps and time.perf_counter() - started < _PATIENCE_S):
            episodes.append(record(reference, player, len(episodes), limit, step))
        step_s = (time.perf_counter() - started) / taken[0]
        difference = _difference(reference, episodes[0], step)
        started = time.perf_counter()
        reference.reset(0)
        reset_s = time.perf_counter() - started
    spec = describing.complete(reference.spec, episodes, limit)
    real_steps = max(0, budget.total(config) - done["spent"]) if done["cycles"] < config.cycles else 0
    seconds = forecast.seconds(config, spec, episodes, done["cycles"], progress)
    tests = config.test.episodes * spec.max_steps * (1 + bool(config.policies.baseline))
    seconds["reference"] = (real_steps + tests) * step_s / config.world.workers
    return {
        "world": config.world.name,
        "adapter": type(reference.adapter).__name__ if reference.adapter else None,
        "kinds": _kinds(spec),
        "entities": len(spec.entities),
        "teams": {team: [spec.entities[each].name for each in slots] for team, slots in spec.teams.items()},
        "max_steps": spec.max_steps,
        "policies": played_by,
        "played_by": source,
        "mean_return": float(np.mean([each.mean_return() for each in episodes])),
        "real_steps_taken": taken[0],
        "steps_per_s": 1 / step_s,
        "reset_s": reset_s,
        "repeats_by_seed": difference is None,
        "difference": difference,
        "warnings": _warnings(episodes, difference),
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
    """A workspace's ledger counts the steps as tests. Also how far its run has come."""
    if not Record.read(path):
        yield lambda: None, {"cycles": 0, "spent": 0}
        return
    with open_workspace(path) as workspace:
        done = {"cycles": cycles.completed(workspace), "spent": ledger.spent(workspace)}
        with ledger.metered(workspace, done["cycles"], ledger.TEST, None) as meter:
            yield meter.count, done


def _difference(reference: Reference, first: Episode, count: Callable[[], None]) -> str | None:
    """Between an episode and its replay, from the same seed with the same actions."""
    again = record(reference, StoredActionsPlayer(reference.spec, first), first.seed, len(first), count)
    if not np.allclose(again.values[0], first.values[0], atol=1e-4) or not np.array_equal(again.tiles, first.tiles):
        return "the same seed gave another first state"
    found = divergence(reference.spec, again, first)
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


def _warnings(episodes: list[Episode], difference: str | None) -> list[str]:
    rewards = np.concatenate([each.rewards for each in episodes])
    found = {
        "It doesn't repeat by seed. Prowl can still train on it, but comparisons between agents will be noisier, and "
        "a change in the simulator won't be noticed. Seed all its randomness in reset(seed=...).": difference,
        "Every reward in these steps was the same. If rewards are rare, record the captures with a policy that earns "
        "some: policies.captures.": rewards.min() == rewards.max(),
        "The state never changed in these steps.": all((each.values == each.values[0]).all() for each in episodes),
    }
    return [warning for warning, applies in found.items() if applies]
