"""In this benchmark agents learn from recordings alone, and are tested in the simulator that they never saw."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from prowl.bench.learning import mean_and_error
from prowl.captures.exporting import write_captures
from prowl.captures.schema import Schema
from prowl.config.world import WorldConfig
from prowl.operations.status import status
from prowl.progress import Progress
from prowl.stages.common import champion
from prowl.stages.runtime import Runtime
from prowl.worlds.playing.players import Player, RandomPlayer, TeamPlayer
from prowl.worlds.playing.policies import OwnPlayer
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.reference import Frame, Reference, open_reference
from world_model.data.episode import Episode

_TEST_SEEDS = 10**9


def spread_policy(observations: Mapping[str, np.ndarray]) -> dict[str, int]:
    """Each agent steers for the landmark with its own number."""
    actions = {}
    for name, seen in observations.items():
        at = 4 + 2 * int(name.rpartition("_")[2])
        way = seen[at : at + 2] - 0.4 * seen[:2]
        axis = int(np.abs(way).argmax())
        actions[name] = 0 if np.abs(way).max() < 0.05 else 1 + 2 * axis + int(way[axis] > 0)
    return actions


class MixedSkill:
    """In each episode, a random share of the policy's actions, from none to all, are replaced by random ones."""

    def __init__(self, policy: Player, random: Player) -> None:
        self._policy, self._random = policy, random

    def begin(self, seed: int) -> None:
        self._policy.begin(seed)
        self._random.begin(seed)
        self._draws = np.random.default_rng([seed, 1])
        self._share = self._draws.random()

    def act(self, frame: Frame) -> dict[Any, Any]:
        own, random = self._policy.act(frame), self._random.act(frame)
        return {name: (random if self._draws.random() < self._share else own)[name] for name in own}


def make_recordings(world: str, policy: str, steps: int, file: Path, progress: Progress) -> dict[str, float]:
    episodes: list[Episode] = []
    with _opened(world) as reference:
        player, left = MixedSkill(OwnPlayer(reference, policy), RandomPlayer(reference.spec)), steps
        while left:
            progress("Recording real steps", steps - left, steps)
            episodes.append(record(reference, player, len(episodes), min(left, reference.spec.max_steps), lambda: None))
            left -= len(episodes[-1])
        write_captures(file, Schema.of(reference.spec), episodes)
    return {"recorded_steps": steps} | mean_and_error("recorded_return", episodes)


def measure(runtime: Runtime, world: str, policy: str, count: int) -> dict[str, float]:
    """The test episodes come after all training and promotion, on seeds that no recording had."""
    agents = champion(runtime, "agents")
    figures: dict[str, float] = {}
    with _opened(world) as reference:
        players: dict[str, Player] = {
            "return": TeamPlayer(runtime.team(agents)),
            "noiseless_policy_return": OwnPlayer(reference, policy),
            "random_return": RandomPlayer(reference.spec),
        }
        for name, player in players.items():
            seeds = range(_TEST_SEEDS, _TEST_SEEDS + count)
            figures |= mean_and_error(
                name,
                [
                    record(reference, player, episode_seed, reference.spec.max_steps, lambda: None)
                    for episode_seed in seeds
                ],
            )
    report = status(runtime.workspace)
    imagined = [report["base"], *report["cycles"]][agents.cycle]["imagined_return"]
    return figures | {
        "imagined_return": float(np.mean(list(imagined.values()))),
        "agents_version": agents.version,
        "real_steps": report["real_steps"]["budgeted"],
    }


def _opened(world: str) -> AbstractContextManager[Reference]:
    return open_reference(WorldConfig(name=world, adapter="none"), Path.cwd())
