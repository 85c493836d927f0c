"""This module scores predicted arena episodes, and gives the baseline that they are scored beside."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prowl.worlds.arena import pieces, rules
from prowl.worlds.arena.pieces import Board, Fighter
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

_COUNTS = ("health", "cooldown", "forced", "down")
_RIGHT_WITHIN = 0.1  # of a full step, which is one cell


def fighter_at(spec: WorldSpec, episode: Episode, step: int, slot: int) -> Fighter:
    kind, row = spec.entities[slot].kind, episode.values[step, slot].astype(int).tolist()
    position, home = ((row[span[0]], row[span[1]]) for span in (spec.span(kind, name) for name in ("position", "home")))
    return Fighter(kind, position, home, *(row[spec.span(kind, name)[0]] for name in _COUNTS))


def ignoring_interactions(spec: WorldSpec, episode: Episode, horizon: int) -> Episode:
    """Predicts by the arena's true rules, with each fighter alone on the map.

    It restarts from the truth every `horizon` steps.
    """
    values, health = episode.values.copy(), spec.span("hero", "health")[0]
    for slot in range(len(spec.participants)):
        for step in range(len(episode)):
            if step % horizon == 0:
                board = Board(episode.tiles, {"alone": fighter_at(spec, episode, step, slot)}, {}, [])
            board = rules.step(board, {"alone": int(episode.actions[step, slot, 0])})[0]
            fighter = board.fighters["alone"]
            values[step + 1, slot, [*spec.position_columns, health]] = (*fighter.position, fighter.health)
    return replace(episode, values=values)


def one_step_scores(spec: WorldSpec, real: Sequence[Episode], predicted: Sequence[Episode]) -> dict[str, float]:
    """Scores the standing fighters. One is blocked if it was to move and didn't. Burns from lava aren't hits."""
    health, rows = spec.span("hero", "health")[0], []
    for truth, guess in zip(real, predicted, strict=True):
        for step, slot in np.argwhere(truth.values[:-1, : len(spec.participants), health] > 0).tolist():
            fighter = fighter_at(spec, truth, step, slot)
            after, guessed = truth.values[step + 1, slot], guess.values[step + 1, slot]
            direction = rules.intended_direction(fighter, int(truth.actions[step, slot, 0]))
            blocked = direction is not None and tuple(after[spec.position_columns]) == fighter.position
            by_body = blocked and truth.tiles[pieces.toward(fighter.position, direction or 0)] not in pieces.IMPASSABLE
            unhurt = fighter.health - (truth.tiles[fighter.position] == pieces.LAVA)
            right = np.linalg.norm((guessed - after)[spec.position_columns]) <= _RIGHT_WITHIN
            rows.append(
                (
                    right,
                    blocked,
                    by_body,
                    after[health] < unhurt,
                    guessed[health] < unhurt,
                    after[health] == 0,
                    guessed[health] == 0,
                )
            )
    right, blocked, by_body, hit, guessed_hit, died, guessed_death = np.array(rows, dtype=bool).T
    return {
        "movement": float(right.mean()),
        "blocked": _share(right & blocked, blocked),
        "blocked_by_body": _share(right & by_body, by_body),
        "hit_f1": _f1(hit, guessed_hit),
        "death_f1": _f1(died, guessed_death),
    }


def _share(part: np.ndarray, whole: np.ndarray) -> float:
    return int(part.sum()) / max(1, int(whole.sum()))


def _f1(real: np.ndarray, predicted: np.ndarray) -> float:
    return 2 * _share(real & predicted, np.concatenate([real, predicted]))
