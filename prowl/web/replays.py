"""Puts episodes into the form that the page's player takes."""

import base64
import io
from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import Image

from prowl.mining.confirmed.column_names import ColumnName, Labels, state_names
from prowl.mining.confirmed.failures import REWARD, Failure
from world_model.data.episode import Episode, pad_last_step
from world_model.data.spec import WorldSpec
from world_model.renderer.video.clips import real_and_predicted
from world_model.renderer.video.model import VideoRenderer
from world_model.scoring.regret import Comparison

_COLUMNS_OF_A_FAULT = 4
_STRETCH = 50  # steps


def scene(spec: WorldSpec, real: Episode, labels: Labels | None = None) -> dict[str, Any]:
    return scene_on(spec, real.tiles, labels)


def scene_on(spec: WorldSpec, tiles: np.ndarray, labels: Labels | None = None) -> dict[str, Any]:
    """Returns what doesn't change during an episode."""
    has, dynamic = spec.column_mask(), spec.column_mask(dynamic=True)
    entities = []
    for slot, entity in enumerate(spec.entities):
        shown = spec.kind(entity.kind).shown
        entities.append(
            {
                "name": str(entity.name),
                "kind": entity.kind,
                "acts": slot < len(spec.participants),
                "columns": np.flatnonzero(has[slot]).tolist(),
                "changing": np.flatnonzero(dynamic[slot]).tolist(),
                "shown": asdict(shown) | {"column": spec.span(entity.kind, shown.property)[0]} if shown else None,
            }
        )
    return {
        "entities": entities,
        "columns": [
            {"name": column.name, "property": column.property, "origin": column.origin} for column in spec.columns
        ],
        "names": {
            kind.name: {column: name.shown for column, name in state_names(spec, kind.name, labels).items()}
            for kind in spec.kinds
        },
        "position": spec.position_columns[:2] if len(spec.position_columns) >= 2 else None,
        "map": {"names": spec.grid.tiles, "tiles": tiles.tolist()} if spec.grid else None,
    }


def track(episode: Episode) -> dict[str, Any]:
    return {
        "values": rounded(episode.values),
        "alive": episode.alive.astype(int).tolist(),
        "rewards": rounded(episode.rewards),
    }


def film_facts(version: int, renderer: VideoRenderer, real: Episode) -> dict[str, Any]:
    """Describes the frames that `film` would give."""
    rows, columns = renderer.shape
    return {"renderer": version, "recorded": bool(real.frames), "stretch": _STRETCH, "rows": rows, "columns": columns}


def film(renderer: VideoRenderer, real: Episode, predicted: Episode, first: int) -> dict[str, list[str]]:
    """Returns the frames of one stretch of steps, and of the state before it, as data URLs."""
    sides = zip(("real", "predicted"), real_and_predicted(renderer, real, predicted, first, _STRETCH), strict=True)
    return {side: [_data_url(frame) for frame in frames] for side, frames in sides}


def _data_url(frame: np.ndarray) -> str:
    Image.fromarray(frame).save(data := io.BytesIO(), "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"


def fault_values(
    spec: WorldSpec, real: Episode, comparison: Comparison, diagnosis: Failure, tolerance: float, labels: Labels
) -> list[dict[str, Any]]:
    """Returns the real and the predicted value of whatever is wrong in the state where the two diverge.

    A fault in an array gives a row for each of its worst columns. As in an export, a reward has the `step` of the
    state that it was earned from.
    """
    slots, step = {entity.name: slot for slot, entity in enumerate(spec.entities)}, diagnosis.diverged_at
    pair, rows = {"real": real, "predicted": comparison.predicted}, []
    for fault in diagnosis.faults:
        slot = slots[fault.entity]
        if all(declared.name != fault.property for declared in spec.kind(fault.kind).properties):
            values = {
                side: float(episode.rewards[step - 1, slot])
                if fault.property == REWARD
                else _status(spec, episode, step, slot)
                for side, episode in pair.items()
            }
            place = {"entity": fault.entity, "step": step - 1 if fault.property == REWARD else step}
            rows.append({**place, "name": fault.property, "error": fault.error, **values})
            continue
        errors_F, names = comparison.errors[step - 1, slot], state_names(spec, fault.kind, labels)
        wrong = [
            column
            for column in spec.span(fault.kind, fault.property)
            if errors_F[column] >= min(tolerance, fault.error)
        ]
        for column in sorted(wrong, key=lambda column: -errors_F[column])[:_COLUMNS_OF_A_FAULT]:
            name = names[column]
            values = {side: _as_known(name, episode.values[step, slot, column]) for side, episode in pair.items()}
            place = {"entity": fault.entity, "step": step}
            rows.append({**place, "name": name.shown, "error": float(errors_F[column]), **values})
    return rows


def wrong_entities(comparison: Comparison, tolerance: float) -> list[list[int]]:
    """Lists, for each state, the slots that are wrong in it or in the reward that is earned from it."""
    wrong_TNF = comparison.errors >= tolerance
    wrong_TN = np.pad(wrong_TNF[..., :-1].any(-1), ((1, 0), (0, 0))) | pad_last_step(wrong_TNF[..., -1])
    return [np.flatnonzero(row).tolist() for row in wrong_TN]


def wrong_endings(spec: WorldSpec, real: Episode, comparison: Comparison) -> list[dict[str, Any]]:
    """Lists the agents' endings that the prediction missed, and then the first that it invented for each."""
    predicted_TP = comparison.predicted.terminated
    missed_TP, invented_TP = real.terminated & ~predicted_TP, predicted_TP & ~real.terminated
    return [
        {"entity": spec.entities[slot].name, "step": step + 1, "mistake": mistake}
        for mistake, wrong_TP in (("missed", missed_TP), ("invented", invented_TP & (invented_TP.cumsum(0) == 1)))
        for step, slot in np.argwhere(wrong_TP).tolist()
    ]


def _as_known(name: ColumnName, stored: float) -> float | str:
    return name.classes[int(stored)] if name.classes else float(stored) + name.origin


def _status(spec: WorldSpec, episode: Episode, step: int, slot: int) -> str:
    if slot < len(spec.participants) and (episode.terminated[step - 1, slot] or episode.truncated[step - 1, slot]):
        return "terminated" if episode.terminated[step - 1, slot] else "truncated"
    return "present" if episode.alive[step, slot] else "absent"


def rounded(array: np.ndarray) -> list[Any]:
    return array.astype(np.float64).round(4).tolist()
