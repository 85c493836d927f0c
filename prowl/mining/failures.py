"""This module confirms failures, says what went wrong in each, and stores them as a set."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from infra.registry.tables import FailureCase, FailureSet, Version
from prowl.config.schema import MiningConfig
from prowl.mining import kinds, scoring
from prowl.workspace.staging import StagedWrites
from world_model import formats, regret
from world_model.episode import Episode, episodes_to_parquet
from world_model.regret import Comparison
from world_model.spec import AgentId, WorldSpec

EXPLOIT, PERSON = "exploit", "person"
_MAX_FAULTS = 5
_MATERIAL_SHARE = 0.2


@dataclass(frozen=True)
class Fault:
    """A fault is one property of one entity that the model predicted wrongly."""

    entity: AgentId
    kind: str
    property: str  # or "status" or "reward"
    error: float  # in standard deviations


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
    faults: tuple[Fault, ...]  # in that state, worst first
    kind: str
    place: tuple[float, float] | None
    overpaid: float | None = None  # of an exploit: imagined less real return, in standard deviations of returns
    restored: bool = False  # then its seed doesn't lead to its first state
    recording: str = ""  # of an imported episode: its name in its file


def threshold(settings: MiningConfig, *groups: Sequence[Comparison]) -> float:
    """Returns the regret above which an episode is a failure: unusual for any of the groups, and not negligible."""
    usual = [
        float(np.quantile([comparison.regret for comparison in group], settings.quantile)) for group in groups if group
    ]
    return max(settings.min_regret, min(usual, default=0.0))


def material(comparison: Comparison, tolerance: float) -> float:
    """Returns the least error that counts as wrong in this episode. Beside a large error, small ones are noise."""
    return max(tolerance, _MATERIAL_SHARE * float(comparison.errors.max()))


def diagnose(spec: WorldSpec, episode: Episode, comparison: Comparison, tolerance: float) -> Failure:
    """Finds where the prediction diverged. If no single error passes the tolerance, it takes the largest."""
    worst_T = comparison.errors.max((1, 2))
    bar = min(material(comparison, tolerance), worst_T.max())
    step = int(np.argmax(worst_T >= bar))
    names = [*(column.property for column in spec.columns), "status", "reward"]
    errors: dict[tuple[int, str], float] = {}
    for slot, column in np.argwhere(comparison.errors[step] >= bar):
        key = (slot, names[column])
        errors[key] = max(errors.get(key, 0.0), float(comparison.errors[step, slot, column]))
    faults = tuple(
        Fault(spec.entities[slot].name, spec.entities[slot].kind, name, error)
        for (slot, name), error in sorted(errors.items(), key=lambda item: -item[1])[:_MAX_FAULTS]
    )
    slot, name = max(errors, key=lambda key: errors[key])
    kind, place = kinds.kind_of_failure(spec, episode, step, slot, name), kinds.place(spec, episode, step, slot)
    return Failure(
        episode.id,
        episode.seed,
        len(episode),
        episode.source,
        comparison.regret,
        comparison.motion,
        step + 1,
        faults,
        kind,
        place,
        restored=episode.restored,
        recording=episode.label,
    )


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
            failure = diagnose(spec, episode, comparison, settings.tolerance)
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
    tables = {"real": [real for _, real, _ in found], "predicted": [comparison.predicted for _, _, comparison in found]}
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
            if episodes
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
