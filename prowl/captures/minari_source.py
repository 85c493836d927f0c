"""Reads a Minari dataset as recordings of a world of one agent."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from prowl.captures import limits
from prowl.captures.schema import Schema
from prowl.errors import BadCaptures
from prowl.progress import Progress
from prowl.workspace.inbox import PURPOSE as IMPORTED
from prowl.worlds.loading.single_agent import AGENT
from prowl.worlds.reference import describing
from world_model.data.episode import Episode
from world_model.data.spaces import describe_actions, describe_observations
from world_model.data.spec import WorldSpec

PREFIX = "minari:"


def is_minari(name: str) -> bool:
    return name.startswith(PREFIX) or any(
        os.path.isfile(Path(name, folder, "metadata.json")) for folder in (".", "data")
    )


class MinariSource:
    """A local Minari dataset, which is named as minari:ID or by its folder."""

    def __init__(self, name: str, progress: Progress) -> None:
        self.name, self._progress = name if name.startswith(PREFIX) else Path(name).resolve().name, progress
        try:
            from minari import MinariDataset
            from minari.dataset.minari_storage import MinariStorage
            from minari.storage import get_dataset_path

            folder = get_dataset_path(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else Path(name)
            folder = folder / "data" if (folder / "data").is_dir() else folder
            # For a missing space, Minari would build the environment that the file names, which can be any code.
            for key in sorted({"action_space", "observation_space"} - MinariStorage.read_raw_metadata(folder).keys()):
                raise ValueError(
                    f"its metadata.json has no {key}. Add what `minari.serialization.serialize_space` gives."
                )
            self._dataset = MinariDataset(folder)
        except ImportError:
            raise BadCaptures("Reading this needs Minari. In Prowl's folder, run: pip install '.[minari]'") from None
        except Exception as error:
            raise BadCaptures(f"Minari can't open {name}: {error}") from None
        if not 0 < len(self._dataset) <= limits.EPISODES:
            raise BadCaptures(f"{name} has {len(self._dataset):,} episodes, and Prowl takes 1 to {limits.EPISODES:,}.")
        self._seen = describe_observations(self._dataset.observation_space, name)
        self._actions = describe_actions(self._dataset.action_space, name)

    def schema(self) -> Schema:
        spaces: describing.Spaces = {AGENT: (self._seen, self._actions)}
        masked: set[Any] = {AGENT} if describing.MASK in self._seen.keys else set()
        layout = describing.observation_layout(spaces, {})
        return Schema.of(describing.describe(layout, spaces, masked, {}, WorldSpec.max_steps))

    def episodes(self, schema: Schema) -> Iterator[Episode]:
        if not schema.world.same_layout(self.schema().world):
            raise BadCaptures(f"{self.name} has other spaces than this workspace's world, or that has an adapter.")
        for done, recorded in enumerate(self._dataset.iterate_episodes()):
            self._progress("Checking episodes", done, len(self._dataset))
            yield self._episode(recorded)

    def warnings(self) -> list[str]:
        return []

    def _episode(self, data: Any) -> Episode:
        steps, where = len(data.rewards), f"{self.name}, episode {data.id}"
        if not 0 < steps <= min(limits.EPISODE_STEPS, limits.EPISODE_NUMBERS // self._seen.width):
            raise BadCaptures(f"{where}: it has {steps:,} steps, which is none or past the limit.")
        try:
            values = np.stack([self._seen.flatten(_at(data.observations, step)) for step in range(steps + 1)])
            actions = np.stack([self._actions.flatten(_at(data.actions, step)) for step in range(steps)])
        except (ValueError, LookupError) as error:
            raise BadCaptures(f"{where}: an observation or an action doesn't fit its space: {error}.") from None
        rewards = np.asarray(data.rewards, np.float32).reshape(steps, 1)
        for name, numbers in (("observation", values), ("action", actions), ("reward", rewards)):
            for step in np.argwhere(~np.isfinite(numbers))[:1, 0]:
                raise BadCaptures(f"{where}, step {step}: the {name} is NaN or infinite.")
        last, ended = np.arange(steps)[:, None] == steps - 1, bool(data.terminations[-1])
        alive = np.append(np.ones((steps, 1), bool), [[not ended]], 0)
        tiles, label = np.zeros((0, 0), np.uint8), str(data.id)
        return Episode(
            values[:, None],
            alive,
            actions[:, None],
            rewards,
            last & ended,
            last & (not ended),
            tiles,
            source=IMPORTED,
            label=label,
        )


def _at(columns: Any, step: int) -> Any:
    """Returns one step's observation or action. Minari keeps each part of a Dict or a Tuple as its own array."""
    if isinstance(columns, dict):
        return {name: _at(part, step) for name, part in columns.items()}
    return tuple(_at(part, step) for part in columns) if isinstance(columns, tuple) else columns[step]
