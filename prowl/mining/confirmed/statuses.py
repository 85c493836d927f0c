"""Whether each failure is open, fixed or regressed, as worked out from the history of its scores.

Only the world model `latest` and its ancestors count, so a rollback takes back what the withdrawn versions fixed.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sql

from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import FailureCase, FailureScore, LogEntry, Version
from prowl.workspace import Workspace
from prowl.workspace.models import WORLD_MODEL

OPEN, FIXED, REGRESSED = "open", "fixed", "regressed"
_EPISODES_PER_QUERY = 5000

Scores = dict[int, float]  # A failure's regret under each version of the world model that has scored it.
FaultsLeft = set[tuple[int, int]]  # Each is a version, and a failure whose faults it still has.


def record(tx: Transaction, version: int, regrets: Mapping[int, float]) -> None:
    """Stores a version's regret on some episodes, and updates the status of those that are failures."""
    found = [case for episode in regrets if (case := tx.one(FailureCase, episode=episode))]
    _update(tx, found, {case.episode: {version: regrets[case.episode]} for case in found})


def follow_latest(tx: Transaction) -> None:
    """Updates the failures whose status is out of date because a rollback or a promotion has moved `latest`."""
    counted = versions.ancestry(tx, WORLD_MODEL, versions.LATEST)
    newer_score = sql.exists().where(
        FailureScore.workspace == tx.workspace,
        FailureScore.episode == FailureCase.episode,
        FailureScore.version > FailureCase.scored_by,
        FailureScore.version.in_(counted),
    )
    outdated = FailureCase.scored_by.not_in(counted) | newer_score
    _update(tx, tx.session.scalars(sql.select(FailureCase).filter_by(workspace=tx.workspace).where(outdated)).all(), {})


def fixed_in_champion(tx: Transaction, cases: Sequence[FailureCase]) -> set[int]:
    """Returns the episodes that were fixed when the champion, or an ancestor, last scored them."""
    counted, stored = versions.ancestry(tx, WORLD_MODEL, versions.CHAMPION), _stored_scores(tx, cases)
    fixed, left = set(), _faults_left(tx)
    for case in cases:
        scores = stored[case.episode] or _implied_scores(case)
        if (newest := max(scores.keys() & counted, default=None)) and _is_fixed(case, newest, scores[newest], left):
            fixed.add(case.episode)
    return fixed


def withdrawn_versions(workspace: Workspace, name: str) -> set[int]:
    """Returns the versions that a rollback took back: the champion of the time, and all else since the restored one."""
    with workspace.registry.transaction() as tx:
        undone = sql.exists().where(
            LogEntry.workspace == tx.workspace,
            LogEntry.name == name,
            LogEntry.action == "rollback",
            LogEntry.version < Version.version,
            LogEntry.created > Version.created,
        )
        found = tx.session.scalars(
            sql.select(Version.version).filter_by(workspace=tx.workspace, name=name).where(undone)
        )
        in_use = versions.ancestry(tx, name, versions.LATEST) | versions.ancestry(tx, name, versions.CHAMPION)
        return versions.withdrawn(tx, name) | (set(found) - in_use)


def _update(tx: Transaction, cases: Sequence[FailureCase], new_scores: Mapping[int, Scores]) -> None:
    counted, stored = versions.ancestry(tx, WORLD_MODEL, versions.LATEST), _stored_scores(tx, cases)
    rows, left = [], _faults_left(tx)
    for case in cases:
        scores = (stored[case.episode] or _implied_scores(case)) | new_scores.get(case.episode, {})
        for version in scores.keys() - stored[case.episode].keys():
            rows.append(row := FailureScore(episode=case.episode, version=version, regret=scores[version]))
            row.workspace = tx.workspace
        _set_status(case, scores, counted, left)
    tx.session.add_all(rows)


def _set_status(case: FailureCase, scores: Scores, counted: Collection[int], left: FaultsLeft) -> None:
    case.status, case.fixed_in, case.latest_regret, case.scored_by = OPEN, None, case.regret, 0
    for version in sorted(version for version in scores if version in counted):
        case.latest_regret, case.scored_by = scores[version], version
        fixed = _is_fixed(case, version, case.latest_regret, left)
        if fixed and case.status != FIXED:
            case.status, case.fixed_in = FIXED, version
        elif not fixed and case.status == FIXED:
            case.status = REGRESSED


def _is_fixed(case: FailureCase, version: int, regret: float, left: FaultsLeft) -> bool:
    """A failure is fixed while its faults are gone, and its regret is within the threshold that made it a failure."""
    return regret <= case.threshold and (version, case.episode) not in left


def _faults_left(tx: Transaction) -> FaultsLeft:
    query = sql.select(Version.version, Version.metrics["faults_left"])
    rows = tx.session.execute(query.filter_by(workspace=tx.workspace, name=WORLD_MODEL))
    return {(version, episode) for version, episodes in rows for episode in episodes or ()}


def _stored_scores(tx: Transaction, cases: Sequence[FailureCase]) -> dict[int, Scores]:
    found: dict[int, Scores] = defaultdict(dict)
    query = sql.select(FailureScore.episode, FailureScore.version, FailureScore.regret).filter_by(
        workspace=tx.workspace
    )
    for start in range(0, len(cases), _EPISODES_PER_QUERY):
        episodes = [case.episode for case in cases[start : start + _EPISODES_PER_QUERY]]
        for episode, version, regret in tx.session.execute(query.where(FailureScore.episode.in_(episodes))):
            found[episode][version] = regret
    return found


def _implied_scores(case: FailureCase) -> Scores:
    """Returns the scores of a failure that has no history, because it is new or from before schema 0008.

    Of the version that fixed it, only a bound is known, which is the threshold.
    """
    return ({case.fixed_in: case.threshold} if case.fixed_in else {}) | {case.scored_by: case.latest_regret}
