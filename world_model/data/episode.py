"""One episode of the shared state, and episodes as Parquet."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from world_model import formats


@dataclass(frozen=True, eq=False)
class Episode:
    """T+1 states and T joint actions. Action t leads from state t to state t+1.

    An agent that ends is not alive in the next state, which still holds its last values. The
    exception is a time limit: agents truncated by the last step stay alive, as their play could go on.
    """

    values: np.ndarray  # [T+1, N, F] float32
    alive: np.ndarray  # [T+1, N] bool
    actions: np.ndarray  # [T, P, A] float32
    rewards: np.ndarray  # [T, P] float32
    terminated: np.ndarray  # [T, P] bool
    truncated: np.ndarray  # [T, P] bool
    tiles: np.ndarray  # [X, Y] uint8, or 0 by 0 in a world without a grid
    id: int = 0
    seed: int = 0  # resets the reference to the first state, unless that was `restored`
    source: str = ""  # who chose or played it
    validation: bool = False  # never trained on
    infos: dict[str, float] = field(default_factory=dict)  # the totals of numeric info fields
    restored: bool = False  # it began at a state from the middle of another
    label: str = ""  # what the file that it was imported from called it
    # These (state, slot) pairs follow a last step whose result wasn't recorded. Their values only repeat earlier ones.
    unobserved: tuple[tuple[int, int], ...] = ()
    step_infos: dict[str, np.ndarray] = field(default_factory=dict)  # [T, P] float32, NaN where one wasn't reported
    simulator_rewards: np.ndarray | None = None  # [T, P], where `rewards` are those of the user's own function
    frames: bytes = field(default=b"", repr=False)  # T+1 pictures from the simulator, packed by `world_model.frames`

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def nbytes(self) -> int:
        """In memory, where the objects round a short episode's arrays outweigh them."""
        parts = (*vars(self).values(), *self.step_infos.values())
        return _OBJECT_BYTES + sum(array.nbytes for array in parts if isinstance(array, np.ndarray))

    def mean_return(self, slots: Sequence[int] | None = None) -> float:
        """The return, averaged over the given participants or all of them."""
        returns = self.rewards.sum(0, dtype=np.float64)
        return float(returns.mean() if slots is None else returns[list(slots)].mean())


_BATCH_BYTES, _OBJECT_BYTES = 2**21, 1500
_STATE_FIELDS = ("values", "alive")
_STEP_FIELDS = ("actions", "rewards", "terminated", "truncated")
_INFO, _SIMULATOR_REWARDS = "info.", "simulator_rewards"  # These columns are NaN in episodes that lack them.
_LABELS = ("id", "seed", "source", "validation", "restored", "label")


def episodes_to_parquet(episodes: Sequence[Episode]) -> bytes:
    """One row for each state. The last row of an episode has no step, and holds zeros in its place.

    The map, the infos and the frames are on an episode's first row.
    """
    rows = [len(episode) + 1 for episode in episodes]
    owners = pa.array(np.repeat(np.arange(len(episodes)), rows))
    columns = {name: pa.array([getattr(episode, name) for episode in episodes]).take(owners) for name in _LABELS}
    columns["step"] = pa.array(np.concatenate([np.arange(count) for count in rows]))
    maps = [tiles for episode in episodes for tiles in (episode.tiles.tobytes(), *[None] * len(episode))]
    columns["infos"] = pa.array(
        [text for episode in episodes for text in (json.dumps(episode.infos), *[None] * len(episode))], pa.string()
    )
    columns["tiles"] = pa.array(maps, pa.binary())
    if any(episode.unobserved for episode in episodes):
        texts = [text for episode in episodes for text in (json.dumps(episode.unobserved), *[None] * len(episode))]
        columns["unobserved"] = pa.array(texts, pa.string())
    if any(episode.frames for episode in episodes):
        films = [frames for episode in episodes for frames in (episode.frames, *[None] * len(episode))]
        columns["frames"] = pa.array(films, pa.binary())
    shapes = {}
    for name in _STATE_FIELDS + _STEP_FIELDS:
        arrays = [getattr(episode, name) for episode in episodes]
        table = np.concatenate([pad_last_step(array) for array in arrays] if name in _STEP_FIELDS else arrays)
        shapes[name] = table.shape[1:]
        columns[name] = pa.FixedSizeListArray.from_arrays(pa.array(table.reshape(-1)), table[0].size)
    optional = [_optional_arrays(episode) for episode in episodes]
    for name in dict.fromkeys(name for own in optional for name in own):
        pairs = zip(optional, episodes, strict=True)
        arrays = [own.get(name, np.full_like(episode.rewards, np.nan)) for own, episode in pairs]
        table = np.concatenate([pad_last_step(array, np.nan) for array in arrays])
        shapes[name] = table.shape[1:]
        columns[name] = pa.FixedSizeListArray.from_arrays(pa.array(table.reshape(-1)), table[0].size)
    header = {"format": formats.current("episodes"), "shapes": shapes, "tiles": episodes[0].tiles.shape}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={"prowl": json.dumps(header)}), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def episodes_from_parquet(data: bytes) -> list[Episode]:
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    header = json.loads(table.schema.metadata[b"prowl"])
    formats.require_readable("episodes", header["format"])
    arrays = {
        name: table[name].combine_chunks().flatten().to_numpy(zero_copy_only=False, writable=True).reshape(-1, *shape)
        for name, shape in header["shapes"].items()
    }
    firsts = np.flatnonzero(table["step"].to_numpy() == 0)
    on_first_rows = (*_LABELS, "tiles", "infos", "unobserved", "frames")
    labels = table.select([name for name in on_first_rows if name in table.column_names]).take(firsts).to_pylist()
    return [
        Episode(
            **{name: arrays[name][first:end] for name in _STATE_FIELDS},
            **{name: arrays[name][first : end - 1] for name in _STEP_FIELDS},
            tiles=np.frombuffer(label.pop("tiles"), np.uint8).reshape(header["tiles"]).copy(),
            infos=json.loads(label.pop("infos")),
            unobserved=tuple(map(tuple, json.loads(label.pop("unobserved", "[]")))),
            **_optional_fields({name: array[first : end - 1] for name, array in arrays.items()}),
            **label,
        )
        for first, end, label in zip(firsts, [*firsts[1:], len(table)], labels, strict=True)
    ]


def _optional_arrays(episode: Episode) -> dict[str, np.ndarray]:
    own = {} if episode.simulator_rewards is None else {_SIMULATOR_REWARDS: episode.simulator_rewards}
    return own | {_INFO + name: values for name, values in episode.step_infos.items()}


def _optional_fields(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """This is the reverse of `_optional_arrays`."""
    optional = (name for name in arrays if name.startswith((_INFO, _SIMULATOR_REWARDS)))
    own = {name: arrays[name] for name in optional if not np.isnan(arrays[name]).all()}
    rewards = own.pop(_SIMULATOR_REWARDS, None)
    return {"simulator_rewards": rewards, "step_infos": {name.removeprefix(_INFO): own[name] for name in own}}


def without_frames(episodes: Iterable[Episode]) -> list[Episode]:
    """Frames are stored once, with the episode as it was played. Its copies leave them out."""
    return [replace(episode, frames=b"") for episode in episodes]


def in_batches(episodes: Iterable[Episode]) -> Iterator[list[Episode]]:
    """Of about 2 MB each."""
    batch, size = [], 0
    for episode in episodes:
        batch.append(episode)
        if (size := size + episode.nbytes) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def pad_last_step(array: np.ndarray, fill: float = 0) -> np.ndarray:
    """Gives a per-step array one row for each state."""
    return np.concatenate([array, np.full((1, *array.shape[1:]), fill, array.dtype)])
