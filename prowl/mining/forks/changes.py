"""This module works out how a fork's simulator differs from its source's.

A replay proves a difference, but shows only the first step of it. The extent comes from the inherited world model,
which stands in for the old simulator: a region has changed if that model is right there on old steps, and wrong on new.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from agents.team import Team
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document, EpisodeBatch
from prowl.execution import probe
from prowl.execution.context import CanCollect, HasData
from prowl.mining.forks import replays, wording
from prowl.mining.forks.contradictions import Contradiction, in_regions
from prowl.mining.forks.replays import Replay
from prowl.mining.patterns.errors import DRIFT, UNPREDICTABLE
from prowl.mining.patterns.finding import Analysis, Pattern
from prowl.mining.patterns.slices import LIFT
from prowl.workspace import forks, models
from prowl.workspace.forks import ForkRecord
from prowl.workspace.models import WORLD_MODEL
from prowl.workspace.staging import StagedWrites
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.networks.model import SimulationModel

_REPLAY_CYCLES, _REPLAY_SHARE = 3, 0.3  # The first cycles spend this share of their mining steps on replays.
_STEPS, _ENTITY_STEPS = 8000, 100_000  # The comparison is final once it has had so many new ones.
_LEAST_ROWS = 3
_MOST = 0.5


@dataclass(frozen=True)
class Hunt:
    """A hunt is one cycle's search for changes. It holds what the replays of all cycles so far have shown."""

    fork: ForkRecord
    before: Document | None  # the last cycle's findings
    played: list[Episode]
    replays: list[Replay]
    repeats: bool | None  # whether the simulator repeats by seed, once that has mattered
    spent: int


def begin(runtime: CanCollect, cycle: Cycle, model: SimulationModel, team: Team, allowance: int) -> Hunt | None:
    """Plays this cycle's replays, out of an `allowance` for all mining. Outside a fork it returns None."""
    if not (fork := forks.record_of(runtime.workspace)):
        return None
    before = forks.changes(runtime.workspace)
    known = [Replay(**replay) for replay in before["replays"]] if before else []
    repeats = before["repeats"] if before else None
    worthwhile = not before or before["changed"] or before["suspected"]
    if cycle.id > _REPLAY_CYCLES or not worthwhile or repeats is False:
        return Hunt(fork, before, [], known, repeats, 0)

    done = {replay.old for replay in known}
    comparable = replays.comparable_episodes(
        runtime.episodes, fork, _step_limit(model.spec), runtime.seed(0, replays.PURPOSE)
    )
    old = [episode for episode in comparable if episode.id not in done]
    suspected = before["suspected"] if before else []
    played, new = replays.play(runtime, cycle, model, team, old, suspected, int(_REPLAY_SHARE * allowance))
    spent = sum(map(len, played))
    differing = [(replay.agreed + 1, index) for index, replay in enumerate(new) if _differs(replay)]
    if differing and repeats is None:
        steps, index = min(differing)
        repeats, spent = probe.repeats(runtime, cycle.id, played[index], steps, replays.PURPOSE), spent + steps
    return Hunt(fork, before, played, known + new, repeats, spent)


def conclude(runtime: HasData, cycle: int, draft: StagedWrites, hunt: Hunt) -> Document:
    """Returns the findings, once the cycle's mining has played. A change also retires the inherited validation."""
    fork, before = hunt.fork, hunt.before
    if before and (before["final"] or fork.world_model in models.pruned(runtime.workspace, WORLD_MODEL)):
        return before
    proof = hunt.replays if hunt.repeats is not False else []
    changed = bool(fork.simulator) or any(map(_differs, proof))
    limit = _step_limit(runtime.spec)
    new = _first(
        [episode for number in range(1, cycle + 1) for episode in runtime.episodes.training(cycle=number)], limit
    )
    comparable = replays.comparable_episodes(runtime.episodes, fork, limit, runtime.seed(0, replays.PURPOSE))
    old = _first(comparable or runtime.episodes.imported_sample(0, limit, cycle=0), limit)

    model = runtime.world(models.numbered(runtime.workspace, WORLD_MODEL, fork.world_model)).model
    patterns: list[Pattern] = []
    everything, sentences = False, []
    if new and old:
        now, then = (Analysis(model, episodes, runtime.config.mining, infos=False) for episodes in (new, old))
        patterns = _changed_regions(now, then, proof)
        sentences = [wording.change(now, pattern) for pattern in patterns]
        everything = not any(replay.same_start for replay in proof) and _worse_throughout(now, then)
    regions = [{"kind": found.kind, "conditions": list(map(asdict, found.conditions))} for found in patterns]
    differing = [replay for replay in proof if replay.difference]
    unexplained = _outside(model.spec, regions, differing, runtime.episodes.some([replay.old for replay in differing]))
    everything = everything or _widespread([replay for replay in proof if replay.same_start], unexplained)
    contradiction = Contradiction(fork.episodes, everything, [replay.old for replay in unexplained], regions)
    share = float(contradiction.steps(model.spec, old).mean()) if changed and old else 0.0
    if changed:
        draft.on_commit(lambda tx: _retire_validation(tx, fork.episodes))
    return {
        "changed": changed,
        "lines": wording.lines(fork, hunt.replays, hunt.repeats, sentences if changed else None, share),
        "contradiction": asdict(contradiction),
        "contradicted_share": share,
        "suspected": regions,
        "replays": list(map(asdict, hunt.replays)),
        "repeats": hunt.repeats,
        "final": cycle >= _REPLAY_CYCLES and (not changed or sum(map(len, new)) >= limit),
    }


def _differs(replay: Replay) -> bool:
    return bool(replay.difference) or not replay.same_start


def _changed_regions(now: Analysis, then: Analysis, proof: Sequence[Replay]) -> list[Pattern]:
    sorts = [
        (kind, fault) for kind, errors in now.errors.items() for fault in errors.by_fault if fault != UNPREDICTABLE
    ]
    regions = [found for kind, fault in sorts for found in now.regions(kind, fault)]
    changed = [found for found in regions if _is_new(now, then, found) and not _refuted(now, proof, found)]
    return sorted(changed, key=now.share_of_error, reverse=True)


def _is_new(now: Analysis, then: Analysis, pattern: Pattern) -> bool:
    """Says whether the model errs far more on new steps than on old ones, over the range that the old ones cover.

    Beyond that range it would be wrong in the old simulator too.
    """
    if pattern.kind not in then.tables or (old_R := then.rows(pattern)).sum() < _LEAST_ROWS:
        return False
    new_table, old_table, new_R = now.tables[pattern.kind], then.tables[pattern.kind], now.rows(pattern)
    for feature in (new_table.index(condition.column) for condition in pattern.conditions):
        seen, values_R = old_table.values_RF[old_R, feature], new_table.values_RF[:, feature]
        new_R &= (values_R >= seen.min()) & (values_R <= seen.max())
    new_errors, old_errors = now.errors[pattern.kind].unforgiven_R[new_R], then.errors[pattern.kind].unforgiven_R[old_R]
    return len(new_errors) >= _LEAST_ROWS and bool(new_errors.mean() >= LIFT * old_errors.mean())


def _refuted(now: Analysis, proof: Sequence[Replay], pattern: Pattern) -> bool:
    """Says whether replays went through the pattern's region as they did before, and none differed there."""
    table, by_id = now.tables[pattern.kind], {replay.new: replay for replay in proof}
    numbers_R, agreed, differed = table.values_RF[:, table.index("step")], 0, False
    for row in np.flatnonzero(now.rows(pattern)):
        if replay := by_id.get(now.episodes[table.episode_R[row]].id):
            agreed += numbers_R[row] < replay.agreed
            differed |= bool(replay.difference) and numbers_R[row] == replay.agreed
    return bool(agreed >= _LEAST_ROWS and not differed)


def _outside(
    spec: WorldSpec, regions: Sequence[Document], differing: Sequence[Replay], episodes: Sequence[Episode]
) -> list[Replay]:
    """Returns the replays whose first difference lies in none of the regions. `episodes` are their old ones."""
    inside_S, firsts = in_regions(spec, episodes, regions), np.cumsum([0, *map(len, episodes)])
    return [replay for replay, first in zip(differing, firsts, strict=False) if not inside_S[first + replay.agreed]]


def _widespread(compared: Sequence[Replay], unexplained: Sequence[Replay]) -> bool:
    """Old episodes can't be trusted if most compared steps differ, or if most replays differ outside the regions."""
    differences = sum(bool(replay.difference) for replay in compared)
    steps = differences + sum(replay.agreed for replay in compared)
    return differences > _MOST * steps or len(unexplained) > _MOST * len(compared)


def _worse_throughout(now: Analysis, then: Analysis) -> bool:
    """Where replays prove nothing, this says whether the model's typical error has grown for some kind of entity.

    It goes by the replays if there are any, since later agents may go where the model has never been.
    """
    replayed_E = np.array([episode.source == replays.PURPOSE for episode in now.episodes])
    for kind in now.tables.keys() & then.tables.keys():
        rows_R = replayed_E[now.tables[kind].episode_R]
        errors_R = now.errors[kind].by_column[DRIFT].max(1)
        new, old = (
            np.median(errors_R[rows_R] if rows_R.any() else errors_R),
            np.median(then.errors[kind].by_column[DRIFT].max(1)),
        )
        if new >= max(now.least_drift, LIFT * float(old)):
            return True
    return False


def _retire_validation(tx: Transaction, inherited: int) -> None:
    """Episodes of the old simulator would hold it against a model that it has learned the new one."""
    for batch in tx.all(EpisodeBatch):
        if batch.first_episode < inherited:
            batch.validation_steps = 0


def _step_limit(spec: WorldSpec) -> int:
    return min(_STEPS, _ENTITY_STEPS // len(spec.entities))


def _first(episodes: Sequence[Episode], steps: int) -> list[Episode]:
    """Returns as many of the first episodes as it takes to reach `steps`."""
    return list(episodes[: int(np.searchsorted(np.cumsum([len(episode) for episode in episodes]), steps)) + 1])
