"""This module confirms failures, says what went wrong in each, and stores them as a set."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from infra.registry.tables import FailureCase, FailureSet, Version
from prowl.config.schema import MiningConfig
from prowl.mining.confirmed import kinds, scoring
from prowl.mining.confirmed.column_names import Labels, state_names
from prowl.workspace.staging import StagedWrites
from world_model import formats
from world_model.data.episode import Episode, episodes_to_parquet
from world_model.data.spec import AgentId, WorldSpec
from world_model.scoring import regret
from world_model.scoring.regret import Comparison

EXPLOIT, PERSON = "exploit", "person"
STATUS, REWARD = "status", "reward"
_MAX_FAULTS = 5
_FAR_OFF = 1.0  # standard deviations


@dataclass(frozen=True)
class Fault:
    """A fault is one property of one entity that the model predicted wrongly."""

    entity: AgentId
    kind: str
    property: str  # or "status" or "reward"
    error: float  # in standard deviations
    name: str = ""  # its worst column as people know it, or what was wrong with the status
    column: str = ""  # that column as exports name it
    gap: float = 0.0  # its error in the world's own units, unless it is a class or the status


@dataclass(frozen=True)
class Failure:
    """A failure is a real episode that the model mispredicts."""

    episode: int
    seed: int
    steps: int
    finder: str
    regret: float
    motion: float
    diverged_at: int  # the first state that the prediction has wrong
    faults: tuple[Fault, ...]  # in that state, with the cause first
    kind: str
    place: tuple[float, float] | None
    overpaid: float | None = None  # of an exploit: imagined less real return, in standard deviations of returns
    restored: bool = False  # then its seed doesn't lead to its first state
    recording: str = ""  # of an imported episode: its name in its file
    ending: str = ""  # "missed" or "invented", if the prediction has an agent's ending wrong at any step


def threshold(settings: MiningConfig, *groups: Sequence[Comparison]) -> float:
    """Returns the regret above which an episode is a failure: unusual for any of the groups, and not negligible."""
    usual = [
        float(np.quantile([comparison.regret for comparison in group], settings.quantile)) for group in groups if group
    ]
    return max(settings.min_regret, min(usual, default=0.0))


def diagnose(
    spec: WorldSpec, episode: Episode, comparison: Comparison, tolerance: float, labels: Labels | None = None
) -> Failure:
    """Names the first cause of a failure: what the prediction got wrong first, whatever larger errors followed."""
    step, bar = _first_wrong_step(comparison, tolerance)
    errors_NF, status = comparison.errors[step], len(spec.columns)
    properties = [*(column.property for column in spec.columns), STATUS, REWARD]
    # Within a step, a wrong ending explains a wrong state, and a wrong state explains a wrong reward.
    wrong = sorted(
        ((slot, column) for slot, column in np.argwhere(errors_NF >= bar).tolist()),
        key=lambda place: (place[1] != status, place[1] > status, -errors_NF[place]),
    )
    worst: dict[tuple[int, str], tuple[int, int]] = {}
    for slot, column in wrong:
        worst.setdefault((slot, properties[column]), (slot, column))
    places = list(worst.values())[:_MAX_FAULTS]
    faults = tuple(_fault(spec, episode, comparison, step, slot, column, labels) for slot, column in places)
    slot, first = places[0][0], faults[0]
    what = first.property if spec.position and first.property != STATUS else first.name
    return Failure(
        episode.id,
        episode.seed,
        len(episode),
        episode.source,
        comparison.regret,
        comparison.motion,
        step + 1,
        faults,
        kinds.kind_of_failure(spec, episode, step, slot, what),
        kinds.place(spec, episode, step, slot),
        restored=episode.restored,
        recording=episode.label,
        ending=kinds.wrong_ending(episode, comparison.predicted),
    )


def _first_wrong_step(comparison: Comparison, tolerance: float) -> tuple[int, float]:
    """Returns the step, and the least error that is a fault in it. If nothing is wrong it takes the largest error.

    Rewards are always a little off, and nothing follows from that. So a reward comes before a later wrong state only
    if it is far off.
    """
    state_T, reward_T = comparison.errors[..., :-1].max((1, 2)), comparison.errors[..., -1].max(1)
    for wrong_T in ((state_T >= tolerance) | (reward_T >= max(tolerance, _FAR_OFF)), reward_T >= tolerance):
        if wrong_T.any():
            return int(wrong_T.argmax()), tolerance
    return int(np.maximum(state_T, reward_T).argmax()), comparison.errors.max()


def _fault(
    spec: WorldSpec, real: Episode, comparison: Comparison, step: int, slot: int, column: int, labels: Labels | None
) -> Fault:
    entity, error = spec.entities[slot], float(comparison.errors[step, slot, column])
    gap = abs(float(comparison.gaps[step, slot, column]))
    if column == len(spec.columns):
        return Fault(entity.name, entity.kind, STATUS, error, kinds.wrong_status(real, step, slot))
    if column > len(spec.columns):
        return Fault(entity.name, entity.kind, REWARD, error, REWARD, gap=gap)
    about, name = spec.columns[column], state_names(spec, entity.kind, labels).get(column)
    shown, exported = (name.shown, name.exported) if name else (about.name, about.name)
    return Fault(entity.name, entity.kind, about.property, error, shown, exported, 0.0 if about.classes else gap)


def confirm(
    spec: WorldSpec,
    settings: MiningConfig,
    replays: Sequence[tuple[Episode, Comparison]],
    overpaid: Sequence[float],
    bar: float,
    usual_chance: float,
) -> list[tuple[Failure, Episode, Comparison]]:
    """Returns the replays with more regret than `bar`, the exploits, and people's reports that diverge, worst first."""
    found = []
    for (episode, comparison), excess in zip(replays, overpaid, strict=True):
        exploit = excess > settings.exploit_margin
        seen = episode.source == PERSON and comparison.errors[..., :-1].max() >= settings.tolerance
        if (exploit or seen or comparison.regret > bar) and not scoring.mostly_chance(comparison, usual_chance):
            failure = diagnose(spec, episode, comparison, settings.tolerance, settings.labels)
            if exploit:
                failure = replace(failure, kind=f"{EXPLOIT}: {failure.kind}", overpaid=excess)
            found.append((failure, episode, comparison))
    return sorted(found, key=lambda confirmed: -confirmed[0].regret)


def write_set(
    draft: StagedWrites,
    cycle: int,
    world: Version,
    spec: WorldSpec,
    found: Sequence[tuple[Failure, Episode, Comparison]],
    bar: float,
) -> None:
    """Stores a cycle's failure set, which takes the cycle's number. The manifest is written last."""
    label = f"failure set {cycle}"
    tables = scoring.as_exported([real for _, real, _ in found], [comparison for _, _, comparison in found])
    manifest = {
        "format": formats.current("failure_set"),
        "cycle": cycle,
        "world_model": world.ref,
        "spec": spec.to_json(),
        "horizon": regret.HORIZON,
        "threshold": bar,
        "failures": [asdict(failure) for failure, _, _ in found],
        "files": {
            name: draft.put(episodes_to_parquet(episodes), f"{label} {name} episodes")
            for name, episodes in tables.items()
        },
    }
    row = FailureSet(id=cycle, cycle=cycle, count=len(found), manifest=draft.put_json(manifest, f"{label} manifest"))
    rows = [
        FailureCase(
            episode=failure.episode,
            cycle=cycle,
            finder=failure.finder,
            kind=failure.kind,
            regret=failure.regret,
            threshold=min(bar, failure.regret / 2)
            if failure.overpaid or failure.regret <= bar
            else bar,  # if it has little
            diverged_at=failure.diverged_at,
            x=failure.place[0] if failure.place else None,
            y=failure.place[1] if failure.place else None,
            latest_regret=failure.regret,
            scored_by=world.version,
        )
        for failure, _, _ in found
    ]
    draft.on_commit(lambda tx: [tx.add(added) for added in (row, *rows)])
