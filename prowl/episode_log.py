"""The workspace's real episodes, apart from test episodes, which nothing may learn from."""

import copy
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import sqlalchemy as sql

from infra.registry.tables import EpisodeBatch
from prowl.drafts import Draft
from prowl.workspace import Workspace
from world_model.episode import Episode, episodes_from_parquet, episodes_to_parquet

_VALIDATE_EVERY = 13  # a prime, so that it doesn't fall in step with the line-ups of an evaluation
_RECENT_CYCLES = 3
_MEGABYTE = 2**20


def is_validation(episode_id: int) -> bool:
    return episode_id % _VALIDATE_EVERY == _VALIDATE_EVERY // 2


class EpisodeLog:
    """Keeps the batches that were last used in memory, up to `finetune.megabytes`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._room = workspace.plain_config.finetune.megabytes * _MEGABYTE
        self._loaded: OrderedDict[str, tuple[list[Episode], int]] = OrderedDict()

    def read(self, **where: int | str) -> list[Episode]:
        """In the order played. `where` may name a `cycle` and a `purpose`."""
        return [episode for batch in self._batches(**where) for episode in self._load(batch)]

    def stream(self) -> Iterator[Episode]:
        """All of them, a batch at a time."""
        return (episode for batch in self._batches() for episode in self._load(batch))

    def training(self, **where: int | str) -> list[Episode]:
        return [episode for episode in self.read(**where) if not episode.validation]

    def validation(self, **where: int | str) -> list[Episode]:
        return self._held_out(self._batches(**where))

    def recent_validation(self) -> list[Episode]:
        """The base's and the last three cycles': enough to judge by, at a cost that doesn't grow."""
        batches = self._batches()
        last = max((each.cycle for each in batches), default=0)
        return self._held_out(each for each in batches if not 0 < each.cycle <= last - _RECENT_CYCLES)

    def validation_steps(self) -> int:
        """Batches from before the registry counted them are counted now, once."""
        batches = self._batches()
        for batch in (each for each in batches if each.validation_steps is None):
            batch.validation_steps = sum(map(len, self._held_out([batch])))
            with self._workspace.registry.transaction() as tx:
                tx.session.merge(batch)
        return sum(each.validation_steps or 0 for each in batches)

    def training_sample(self, seed: int, including: Iterable[int] = ()) -> list[Episode]:
        """The base's, the last two cycles', those with the given ids, and `finetune.megabytes` of the rest.

        The rest are taken a random cycle at a time. Where batches were cut depends on timing, so it can't go by those.
        """
        numbers = sorted({each.cycle for each in self._batches()})
        found = {each.id: each for each in self.some(sorted(including))}
        for cycle in {numbers[0], *numbers[-2:]}:
            found |= {each.id: each for each in self.training(cycle=cycle)}
        room = self._room
        for cycle in np.random.default_rng(seed).permutation(numbers[1:-2]).tolist():
            if room > 0:
                episodes = self.training(cycle=cycle)
                found |= {each.id: each for each in episodes}
                room -= _size(episodes)
        return [found[number] for number in sorted(found)]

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
        """Copies, which don't keep the rest of their batches in memory."""
        batches = self._batches() if numbers else []
        firsts, found = [each.first_episode for each in batches], {}
        for number in sorted(numbers):  # ids count the episodes in the order played
            batch = batches[np.searchsorted(firsts, number, side="right") - 1]
            found[number] = copy.deepcopy(self._load(batch)[number - batch.first_episode])
        return [found[number] for number in numbers]

    def newest_from_reset(self) -> Episode | None:
        newest_first = (each for batch in reversed(self._batches()) for each in reversed(self._load(batch)))
        return next((each for each in newest_first if not each.restored), None)

    def next_id(self) -> int:
        return sum(batch.episodes for batch in self._batches())

    def append(self, cycle: int, purpose: str, episodes: Sequence[Episode]) -> None:
        draft = Draft(self._workspace)
        digest = draft.put(episodes_to_parquet(episodes), f"episodes {episodes[0].id} to {episodes[-1].id} ({purpose})")
        row = EpisodeBatch(
            first_episode=episodes[0].id,
            episodes=len(episodes),
            steps=sum(map(len, episodes)),
            validation_steps=sum(len(each) for each in episodes if each.validation),
            cycle=cycle,
            purpose=purpose,
            digest=digest,
        )
        draft.on_commit(lambda tx: tx.add(row))
        draft.commit()
        self._keep(digest, list(episodes))

    def _batches(self, **where: int | str) -> list[EpisodeBatch]:
        with self._workspace.registry.transaction() as tx:
            return tx.all(EpisodeBatch, **where)

    def _held_out(self, batches: Iterable[EpisodeBatch]) -> list[Episode]:
        return [
            each for batch in batches if batch.validation_steps != 0 for each in self._load(batch) if each.validation
        ]

    def _load(self, batch: EpisodeBatch) -> list[Episode]:
        if batch.digest not in self._loaded:
            self._keep(batch.digest, episodes_from_parquet(self._workspace.store.get(batch.digest)))
        self._loaded.move_to_end(batch.digest)
        return self._loaded[batch.digest][0]

    def _keep(self, digest: str, episodes: list[Episode]) -> None:
        self._loaded[digest] = episodes, _size(episodes)
        while len(self._loaded) > 1 and sum(size for _, size in self._loaded.values()) > self._room:
            self._loaded.popitem(last=False)


def _size(episodes: Sequence[Episode]) -> int:
    return sum(each.nbytes for episode in episodes for each in vars(episode).values() if isinstance(each, np.ndarray))
