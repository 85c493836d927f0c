"""People's reports are replayed in the reference. They come first in a cycle, and get up to half its mining steps."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from agents.team import Team
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Report
from prowl.errors import ReferenceFault
from prowl.execution.collecting import collect
from prowl.execution.context import CanCollect, HasReference
from prowl.mining.confirmed import reports
from prowl.mining.confirmed.failures import PERSON
from prowl.mining.replay import ReplayPlayer
from prowl.workspace.staging import StagedWrites
from prowl.worlds.playing.players import TeamPlayer
from prowl.worlds.playing.recording import Game
from world_model.data.episode import Episode, episodes_from_parquet
from world_model.data.state import ALIVE
from world_model.networks.model import SimulationModel

PURPOSE = "reports"
_SHARE = 0.5
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replays:
    """These are the real episodes that reports led to, and the reports that couldn't be played."""

    played: dict[int, Episode] = field(default_factory=dict)  # by report
    followed: set[int] = field(default_factory=set)  # to their ends
    refused: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class _Plan:
    game: Game
    actions: np.ndarray


def replay(runtime: CanCollect, cycle: Cycle, model: SimulationModel, team: Team) -> Replays:
    """Replays the waiting reports, oldest first.

    It takes only those from before the cycle opened, so that a resumed stage sees the same ones.

    A report may hold a state that can't be. One that the reference fails on is given up, so that it stops no cycle.
    """
    with runtime.workspace.registry.transaction() as tx:
        (opened,) = tx.all(Cycle, id=cycle.id)  # as stored, so that the two times compare
        waiting = [report for report in tx.all(Report, state=reports.WAITING) if report.created <= opened.created]
    allowance = int(_SHARE * cycle.plan["steps"]["mining"])
    found = {report.id: _plan(runtime, model, team, report, allowance) for report in waiting}
    plans, refused = {key: plan for key, plan in found.items() if plan}, [key for key in found if not found[key]]
    episodes: list[Episode] = []
    while plans:
        try:
            episodes = collect(runtime, cycle, PURPOSE, allowance, (plan.game for plan in plans.values()))
            break
        except ReferenceFault as fault:
            number = list(plans)[len(runtime.episodes.read(cycle=cycle.id, purpose=PURPOSE))]
            _LOG.warning("Giving up report %d. %s", number, fault)
            with runtime.workspace.registry.transaction() as tx:
                _record(tx, number, reports.UNREPRODUCIBLE, cycle.id, None)
            del plans[number]
    played = dict(zip(plans, episodes, strict=False))
    followed = {key for key, real in played.items() if np.array_equal(real.actions, plans[key].actions)}
    return Replays(played, followed, refused)


def settle(draft: StagedWrites, cycle: int, replays: Replays, failed: set[int]) -> Mapping[str, int]:
    """Records what came of each report, and counts the outcomes."""
    outcomes: dict[int, tuple[str, int | None]] = dict.fromkeys(replays.refused, (reports.UNREPRODUCIBLE, None))
    for number, episode in replays.played.items():
        otherwise = reports.AGREED if number in replays.followed else reports.INCONCLUSIVE
        outcomes[number] = reports.CONFIRMED if episode.id in failed else otherwise, episode.id

    def record(tx: Transaction) -> None:
        for number, (state, episode) in outcomes.items():
            _record(tx, number, state, cycle, episode)

    draft.on_commit(record)
    return dict(Counter(state for state, _ in outcomes.values()))


def _record(tx: Transaction, number: int, state: str, cycle: int, episode: int | None) -> None:
    (row,) = tx.all(Report, id=number)
    row.state, row.cycle, row.episode = state, cycle, episode


def _plan(runtime: HasReference, model: SimulationModel, team: Team, report: Report, allowance: int) -> _Plan | None:
    """Plans a replay from the report's earliest state that the reference can begin at.

    If the allowance is too small for all of it, the replay begins later.
    """
    (imagined,) = episodes_from_parquet(runtime.workspace.store.get(report.digest))

    def plan(start: int, seed: int, options: dict[str, object] | None) -> _Plan:
        steps = (imagined.actions[start:], imagined.values[start:], imagined.alive[start:] * ALIVE)
        player = ReplayPlayer(model, *steps, runtime.config.mining.tolerance, TeamPlayer(team, explore=True))
        limit = min(len(imagined) - start, allowance)
        return _Plan(
            Game(player, seed, limit, PERSON, needs=limit, options=options, may_validate=False, forgiving=False),
            steps[0],
        )

    for start in range(max(0, len(imagined) - allowance), len(imagined)) if not runtime.spec.clock else ():
        with suppress(ReferenceFault):
            state = imagined.values[start], imagined.alive[start], imagined.tiles
            if options := runtime.reference.reset_options(*state):
                return plan(start, runtime.seed(0, PURPOSE, report.id), options)
    seed = None if imagined.restored else next(_seeds_leading_to(runtime, imagined), None)
    return None if seed is None else plan(0, seed, None)


def _seeds_leading_to(runtime: HasReference, imagined: Episode) -> Iterator[int]:
    """Yields seeds that reset to the report's first state. A live round begins where some stored episode did."""
    for real in runtime.episodes.stream():
        if not real.restored and np.array_equal(real.values[0], imagined.values[0]):
            frame = runtime.reference.reset(real.seed)
            if np.allclose(frame.values, imagined.values[0], atol=1e-4) and np.array_equal(frame.tiles, imagined.tiles):
                yield real.seed
