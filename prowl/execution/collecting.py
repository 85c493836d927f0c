"""This module spends an allowance of real steps on episodes, and stores them as they come."""

import itertools
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace

from infra.registry.tables import Cycle
from prowl.execution.context import CanCollect
from prowl.execution.frame_allowance import FrameAllowance
from prowl.execution.instances.scheduling import play
from prowl.workspace import budget, ledger
from prowl.workspace.cycles import cycle_name
from prowl.workspace.episode_log import is_validation
from prowl.worlds.playing.recording import Game
from world_model.data.episode import Episode

_STORE_EVERY_S = 1.0  # a killed run loses about this much play, or the episode under way
_STORE_SHARE = 0.2  # of an allowance, which a fast reference can use up within that time


def collect(
    runtime: CanCollect,
    cycle: Cycle,
    purpose: str,
    allowance: int,
    games: Iterable[Game],
    after: Sequence[Episode] = (),
    overrun: int = 0,
) -> list[Episode]:
    """Plays the games in order until the allowance is used. After an interruption it skips those stored.

    A purpose may be collected in parts, and `after` is then all that the earlier parts returned.
    A game that is under way may take `overrun` more steps, if the budget can spare them. One that `needs` no step is
    part of the round that the game before it began, so it is begun even in those.
    """
    log = runtime.episodes

    def this_part() -> list[Episode]:
        later = log.read(cycle=cycle.id, purpose=purpose)[len(after) :]
        befores = itertools.accumulate(map(len, later), initial=0)
        in_parts = purpose == "mining"
        return [one for one, before in zip(later, befores, strict=False) if before < allowance or not in_parts]

    stored = this_part()
    used, ids = sum(map(len, stored)), itertools.count(log.next_id())
    may_hold_out = int(budget.VALIDATION_SHARE * budget.total(runtime.config, cycle.id)) - log.validation_steps()
    waiting: list[Episode] = []
    stored_at = time.monotonic()
    task = f"{cycle_name(cycle.id)}: real steps for {purpose}"
    runtime.progress(task, used, allowance)
    frames = FrameAllowance(runtime, cycle.id)
    cap = budget.cap(runtime.workspace, cycle, purpose)
    room = max(0, min(allowance + overrun - used, cap - ledger.spent(runtime.workspace)))
    beyond = max(0, room - (allowance - used))
    gated = (replace(game, needs=game.needs + beyond) if game.needs else game for game in games)
    remaining = frames.filming(itertools.islice(gated, len(stored), None))
    with (
        ledger.metered(runtime.workspace, cycle.id, purpose, cap) as meter,
        closing(play(runtime.instances, remaining, meter, room)) as played,
    ):
        try:
            for game, episode in played:
                episode = replace(frames.charge(episode), source=game.source, restored=game.options is not None)
                number = next(ids)
                # A restored episode begins in training data, so it would flatter the model.
                fit = game.may_validate and not episode.restored
                validation = is_validation(number) and fit and len(episode) <= may_hold_out
                may_hold_out -= validation * len(episode)
                waiting.append(replace(episode, id=number, validation=validation))
                used += len(episode)
                runtime.progress(task, min(used, allowance), allowance)
                if time.monotonic() - stored_at > _STORE_EVERY_S or sum(map(len, waiting)) > _STORE_SHARE * allowance:
                    batch, waiting, stored_at = waiting, [], time.monotonic()
                    log.append(cycle.id, purpose, batch)
        finally:
            if waiting:
                log.append(cycle.id, purpose, waiting)
    return this_part()
