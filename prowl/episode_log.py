"""The workspace's real episodes, apart from test episodes, which nothing may learn from."""

from collections.abc import Sequence

import sqlalchemy as sql

from infra.registry.tables import EpisodeBatch
from prowl.drafts import Draft
from prowl.workspace import Workspace
from world_model.episode import Episode, episodes_from_parquet, episodes_to_parquet

_VALIDATE_EVERY = 13  # a prime, so that it doesn't fall in step with the line-ups of an evaluation


def is_validation(episode_id: int) -> bool:
    return episode_id % _VALIDATE_EVERY == _VALIDATE_EVERY // 2


class EpisodeLog:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._loaded: dict[str, list[Episode]] = {}

    def read(self, **where: int | str) -> list[Episode]:
        """In the order played. `where` may name a `cycle` and a `purpose`."""
        batches = self._batches(**where)
        for batch in batches:
            if batch.digest not in self._loaded:
                self._loaded[batch.digest] = episodes_from_parquet(self._workspace.store.get(batch.digest))
        return [episode for batch in batches for episode in self._loaded[batch.digest]]

    def training(self, **where: int | str) -> list[Episode]:
        return [episode for episode in self.read(**where) if not episode.validation]

    def validation(self, **where: int | str) -> list[Episode]:
        return [episode for episode in self.read(**where) if episode.validation]

    def one(self, number: int) -> Episode:
        query = (
            sql.select(EpisodeBatch)
            .filter_by(workspace=self._workspace.record.id)
            .where(EpisodeBatch.first_episode <= number)
        )
        with self._workspace.registry.transaction() as tx:
            batch = tx.session.scalars(query.order_by(EpisodeBatch.first_episode.desc()).limit(1)).one()
        return self.read(first_episode=batch.first_episode)[number - batch.first_episode]

    def some(self, numbers: Sequence[int]) -> list[Episode]:
        everything = self.read() if numbers else []
        return [everything[number] for number in numbers]  # ids count the episodes in the order played

    def next_id(self) -> int:
        return sum(batch.episodes for batch in self._batches())

    def append(self, cycle: int, purpose: str, episodes: Sequence[Episode]) -> None:
        draft = Draft(self._workspace)
        digest = draft.put(episodes_to_parquet(episodes), f"episodes {episodes[0].id} to {episodes[-1].id} ({purpose})")
        steps = sum(map(len, episodes))
        row = EpisodeBatch(
            first_episode=episodes[0].id,
            episodes=len(episodes),
            steps=steps,
            cycle=cycle,
            purpose=purpose,
            digest=digest,
        )
        draft.on_commit(lambda tx: tx.add(row))
        draft.commit()
        self._loaded[digest] = list(episodes)

    def _batches(self, **where: int | str) -> list[EpisodeBatch]:
        with self._workspace.registry.transaction() as tx:
            return tx.all(EpisodeBatch, **where)
