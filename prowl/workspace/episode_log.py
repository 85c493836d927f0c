"""The log holds the workspace's real episodes. It leaves out test episodes, which nothing may learn from."""

import copy
import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import sqlalchemy as sql

from infra.registry.tables import EpisodeBatch, StoredObject
from prowl.workspace import Workspace, forks
from prowl.workspace.inbox import PURPOSE as IMPORTED
from prowl.workspace.staging import StagedWrites
from world_model.data.episode import Episode, episodes_from_parquet, episodes_to_parquet

_VALIDATE_EVERY = 13  # a prime, so that it doesn't fall in step with the line-ups of an evaluation
_RECENT_CYCLES, _ENOUGH_VALIDATION = 3, 500  # Validation takes the last few cycles that kept any, up to so many steps.
_IMPORTED_VALIDATION = 4000  # steps, of the first imports and again of the recent ones
_RECENT_EPISODES = 200
_MEGABYTE = 2**20
_FILMED = ", with frames"  # This ends the label of a stored batch that has some, so that the others needn't be read.


def is_validation(episode_id: int) -> bool:
    return episode_id % _VALIDATE_EVERY == _VALIDATE_EVERY // 2


class EpisodeLog:
    """The log keeps the batches that were last used in memory, up to `finetune.megabytes`.

    Imported episodes may be more than memory holds, so they are only read in samples, or by their purpose.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._room = workspace.plain_config.finetune.megabytes * _MEGABYTE
        self._loaded: OrderedDict[str, tuple[list[Episode], int]] = OrderedDict()

    def read(self, **where: int | str) -> list[Episode]:
        """Returns episodes in the order played. `where` may name a `cycle` and a `purpose`."""
        return [episode for batch in self._batches(**where) for episode in self._load(batch)]

    def stream(self, **where: int | str) -> Iterator[Episode]:
        """Yields the episodes that `read` returns, loading one batch at a time."""
        return (episode for batch in self._batches(**where) for episode in self._load(batch))

    def count(self, **where: int | str) -> int:
        return sum(batch.episodes for batch in self._batches(**where))

    def real_steps(self) -> int:
        """Counts the steps that this workspace has played and stored, which an interruption doesn't change."""
        inherited = forks.inherited_episodes(self._workspace)
        return sum(batch.steps for batch in self._batches() if batch.first_episode >= inherited)

    def captures(self) -> list[Episode]:
        """Returns what the base trains on: the episodes that it recorded, and a sample of those imported before it."""
        return self.imported_sample(0, cycle=0) + self.training(purpose="captures")

    def captures_validation(self) -> list[Episode]:
        return self._imported_validation(self._batches(purpose=IMPORTED, cycle=0)) + self.validation(purpose="captures")

    def imported_sample(self, seed: int, steps: float = math.inf, **where: int) -> list[Episode]:
        """Returns the training episodes of random batches, up to `finetune.megabytes` and about `steps` steps."""
        batches, found, room = self._batches(purpose=IMPORTED, **where), [], self._room
        for index in np.random.default_rng(seed).permutation(len(batches)):
            if room <= 0 or steps <= 0:
                break
            found += (episodes := [episode for episode in self._load(batches[index]) if not episode.validation])
            room, steps = room - _size(episodes), steps - sum(map(len, episodes))
        return sorted(found, key=lambda episode: episode.id)

    def fresh_ids(self, cycle: int) -> set[int]:
        """Returns the ids of the episodes that have come since the last cycle's fine-tuning."""
        batches = [batch for batch in self._all_batches(cycle=cycle - 1) if batch.purpose in ("evaluation", "repair")]
        batches += self._all_batches(cycle=cycle)
        return {
            number for batch in batches for number in range(batch.first_episode, batch.first_episode + batch.episodes)
        }

    def training(self, **where: int | str) -> list[Episode]:
        """Returns all but the episodes that are held out now. One that has left `recent_validation` is trained on."""
        held = self._validating_cycles()
        batches = self._batches(**where)
        return [one for batch in batches for one in self._load(batch) if not (one.validation and batch.cycle in held)]

    def validation(self, **where: int | str) -> list[Episode]:
        return self._held_out(self._batches(**where))

    def recent_validation(self) -> list[Episode]:
        """Returns the validation episodes of the base and the latest cycles, so the cost doesn't grow."""
        batches, recent = self._batches(), self._validating_cycles()
        imported = self._batches(purpose=IMPORTED)
        first, later = ([batch for batch in imported if bool(batch.cycle) == is_later] for is_later in (False, True))
        played = self._held_out(batch for batch in batches if batch.cycle in recent)
        return self._imported_validation(first) + self._imported_validation(later[::-1]) + played

    def validation_steps(self) -> int:
        """Counts the validation steps that weren't inherited. Batches that lack their count get it now, once."""
        inherited = forks.inherited_episodes(self._workspace)
        batches = [batch for batch in self._batches() if batch.first_episode >= inherited]
        for batch in (batch for batch in batches if batch.validation_steps is None):
            batch.validation_steps = sum(map(len, self._held_out([batch])))
            with self._workspace.registry.transaction() as tx:
                tx.session.merge(batch)
        return sum(batch.validation_steps or 0 for batch in batches)

    def training_sample(self, seed: int, including: Iterable[int] = ()) -> list[Episode]:
        """Returns the episodes of the base and the last two cycles, those in `including`, and a sample of the rest.

        The sample takes up to `finetune.megabytes`.

        As much again is taken of all imported episodes, and of those that were taken in last.
        The rest are taken a random cycle at a time. Where batches were cut depends on timing, so it can't go by those.
        """
        numbers = sorted({batch.cycle for batch in self._batches()})
        found = {episode.id: episode for episode in self.some(sorted(including))}
        newest = max((batch.cycle for batch in self._batches(purpose=IMPORTED)), default=0)
        for where in ({}, {"cycle": newest}) if newest else ({},):
            found |= {episode.id: episode for episode in self.imported_sample(seed, **where)}
        for cycle in {*numbers[:1], *numbers[-2:]}:
            found |= {episode.id: episode for episode in self.training(cycle=cycle)}
        room = self._room
        for cycle in np.random.default_rng(seed).permutation(numbers[1:-2]).tolist():
            if room > 0:
                episodes = self.training(cycle=cycle)
                found |= {episode.id: episode for episode in episodes}
                room -= _size(episodes)
        return [found[number] for number in sorted(found)]

    def recent_play(self, cycle: int) -> list[Episode]:
        """Returns recent episodes from resets. They precede this cycle, so a resumed stage sees the same ones."""
        found: list[Episode] = []
        for number in reversed(range(max(0, cycle - _RECENT_CYCLES), cycle)):
            if len(found) < _RECENT_EPISODES:
                found = [one for one in self.read(cycle=number) if not (one.restored or one.validation)] + found
        return (found or self.captures())[-_RECENT_EPISODES:]

    def filmed(self) -> list[Episode]:
        """Returns the episodes that have frames, in the order played. `renderer.megabytes` bounds them."""
        query = sql.select(StoredObject.digest).filter_by(workspace=self._workspace.record.id)
        with self._workspace.registry.transaction() as tx:
            digests = set(tx.session.scalars(query.where(StoredObject.label.endswith(_FILMED))))
        batches = (batch for batch in self._batches() if batch.digest in digests)
        return [episode for batch in batches for episode in self._load(batch) if episode.frames]

    def one(self, number: int) -> Episode:
        query = (
            sql.select(EpisodeBatch)
            .filter_by(workspace=self._workspace.record.id)
            .where(EpisodeBatch.first_episode <= number)
        )
        with self._workspace.registry.transaction() as tx:
            batch = tx.session.scalars(query.order_by(EpisodeBatch.first_episode.desc()).limit(1)).one()
        return self._load(batch)[number - batch.first_episode]

    def some(self, numbers: Sequence[int]) -> list[Episode]:
        """Returns copies of the episodes with these ids, which don't keep the rest of their batches in memory."""
        batches = self._all_batches() if numbers else []
        firsts, found = [batch.first_episode for batch in batches], {}
        for number in sorted(numbers):  # ids count the episodes in the order played
            batch = batches[np.searchsorted(firsts, number, side="right") - 1]
            found[number] = copy.deepcopy(self._load(batch)[number - batch.first_episode])
        return [found[number] for number in numbers]

    def newest_from_reset(self) -> Episode | None:
        newest_first = (episode for batch in reversed(self._batches()) for episode in reversed(self._load(batch)))
        return next((episode for episode in newest_first if not episode.restored), None)

    def next_id(self) -> int:
        return sum(batch.episodes for batch in self._all_batches())

    def append(self, cycle: int, purpose: str, episodes: Sequence[Episode]) -> None:
        draft = StagedWrites(self._workspace)
        label = f"episodes {episodes[0].id} to {episodes[-1].id} ({purpose})"
        digest = draft.put(episodes_to_parquet(episodes), label + _FILMED * any(episode.frames for episode in episodes))
        row = EpisodeBatch(
            first_episode=episodes[0].id,
            episodes=len(episodes),
            steps=sum(map(len, episodes)),
            validation_steps=sum(len(episode) for episode in episodes if episode.validation),
            cycle=cycle,
            purpose=purpose,
            digest=digest,
        )
        draft.on_commit(lambda tx: tx.add(row))
        draft.commit()
        self._keep(digest, list(episodes))

    def _batches(self, **where: int | str) -> list[EpisodeBatch]:
        return [batch for batch in self._all_batches(**where) if batch.purpose != IMPORTED or "purpose" in where]

    def _validating_cycles(self) -> set[int]:
        by_cycle, found = Counter[int](), {0}
        for batch in self._batches():
            by_cycle[batch.cycle] += 1 if batch.validation_steps is None else batch.validation_steps
        for cycle in sorted((cycle for cycle, steps in by_cycle.items() if cycle and steps), reverse=True)[
            :_RECENT_CYCLES
        ]:
            if sum(by_cycle[number] for number in found if number) < _ENOUGH_VALIDATION:
                found.add(cycle)
        return found

    def _imported_validation(self, batches: Sequence[EpisodeBatch]) -> list[Episode]:
        """Returns copies, as these episodes are a small part of their batches."""
        before = itertools.accumulate((batch.validation_steps or 0 for batch in batches), initial=0)
        chosen = [batch for batch, steps in zip(batches, before, strict=False) if steps < _IMPORTED_VALIDATION]
        return [copy.deepcopy(episode) for batch in chosen for episode in self._held_out([batch])]

    def _all_batches(self, **where: int | str) -> list[EpisodeBatch]:
        with self._workspace.registry.transaction() as tx:
            return tx.all(EpisodeBatch, **where)

    def _held_out(self, batches: Iterable[EpisodeBatch]) -> list[Episode]:
        return [
            episode
            for batch in batches
            if batch.validation_steps != 0
            for episode in self._load(batch)
            if episode.validation
        ]

    def _load(self, batch: EpisodeBatch) -> list[Episode]:
        if batch.digest not in self._loaded:
            episodes = episodes_from_parquet(self._workspace.store.get(batch.digest))
            if batch.purpose == IMPORTED:  # they got their ids only when they were taken in
                episodes = [replace(episode, id=number) for number, episode in enumerate(episodes, batch.first_episode)]
            self._keep(batch.digest, episodes)
        self._loaded.move_to_end(batch.digest)
        return self._loaded[batch.digest][0]

    def _keep(self, digest: str, episodes: list[Episode]) -> None:
        self._loaded[digest] = episodes, _size(episodes)
        while len(self._loaded) > 1 and sum(size for _, size in self._loaded.values()) > self._room:
            self._loaded.popitem(last=False)


def _size(episodes: Sequence[Episode]) -> int:
    return sum(episode.nbytes for episode in episodes)
