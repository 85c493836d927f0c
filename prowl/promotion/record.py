"""The record of the agents' whole episodes is read from the results of the stages that played them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from infra.registry.tables import StageResult
from prowl.promotion.history import Played
from prowl.workspace import Workspace
from prowl.workspace.results import BaseAgentsResult, EvaluationResult, FailureSetResult

_NEIGHBOURS = 10  # versions on each side of those that are compared
_EPISODES, _EXPLORING_EPISODES = 12, 4  # of one version in one cycle


class Record(NamedTuple):
    played: list[Played]
    imagined: dict[int, float]  # by version

    def episodes_of(self, version: int) -> int:
        """Counts the episodes that a version has played in earnest."""
        return sum(played.version == version and not played.exploring for played in self.played)


def read(workspace: Workspace, versions: Sequence[int], limit: int) -> Record:
    """Returns the record around these versions. Episodes that were cut before `limit` steps are left out."""
    with workspace.registry.transaction() as tx:
        stages = (BaseAgentsResult, EvaluationResult, FailureSetResult)
        rows = [row for stage in stages for row in tx.all(StageResult, stage=stage.stage)]
    played, imagined = list[Played](), dict[int, float]()
    for row in rows:
        for version, returns in row.result.get("explored", {}).items():
            played += [Played(int(version), value, exploring=True) for value in returns[:_EXPLORING_EPISODES]]
        if (row.result.get("episode_limit") or 0) >= limit:
            result = EvaluationResult.from_document({"verdicts": {}} | row.result)
            played += evaluated(row.cycle, result.returns, result.variants_played, result.failed)
            imagined |= {int(version): score for version, score in result.imagined_score.items()}
    near = [one for one in played if min(abs(one.version - version) for version in versions) <= _NEIGHBOURS]
    return Record(near, imagined)


def evaluated(
    cycle: int, returns: dict[str, list[float]], variants: dict[str, list[str]], failed: dict[str, list[bool]]
) -> Iterator[Played]:
    """Yields one evaluation's episodes. Its versions played the same seeds, in the same order."""
    for version, own in returns.items():
        details = zip(
            variants.get(version) or itertools.repeat(""), failed.get(version) or itertools.repeat(False), strict=False
        )
        for index, (value, (variant, has_failed)) in enumerate(zip(own[:_EPISODES], details, strict=False)):
            yield Played(int(version), value, (cycle, index), variant, failed=has_failed)
