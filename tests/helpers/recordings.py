"""Recordings for tests: a small table as a person would log it, and importing without a process."""

import numpy as np

from prowl.captures import importing, inspecting
from prowl.captures.spec import read_spec, spec_path
from prowl.config.reading import read_overrides
from prowl.workspace import inbox, open_workspace
from world_model.data.episode import episodes_from_parquet

MOVES = {"left": -0.25, "stay": 0.0, "right": 0.25}
SPEC = """episode: match
step: tick
entity: player
properties:
  position: [x]
  energy: energy left
actions:
  move: {values: [left, stay, right]}
reward: score
"""


def quietly(*_):
    pass


def rows(matches=3, ticks=4, seed=0, players=("Zoë", "李雷")):
    """Walkers on a line, paid for being near zero. The header comes first."""
    random, found = np.random.default_rng(seed), [["match", "tick", "player", "x", "energy left", "move", "score"]]
    for match in range(matches):
        at = dict(zip(players, random.uniform(-1, 1, len(players)).round(2), strict=True))
        for tick in range(ticks + 1):
            for player in players:
                move = str(random.choice(list(MOVES)))
                state = [f"m{seed}-{match}", str(tick), player, f"{at[player]:.2f}", f"{10 - tick / 2:.1f}"]
                at[player] += MOVES[move]
                found.append([*state, *(("", "") if tick == ticks else (move, f"{-abs(at[player]):.2f}"))])
    return found


def text_of(table, separator=","):
    return "".join(separator.join(row) + "\n" for row in table)


def saved(path, content, spec=SPEC):
    path.write_bytes(
        content if isinstance(content, bytes) else (content if isinstance(content, str) else text_of(content)).encode()
    )
    spec_path(path).write_text(spec)
    return path


def read(path):
    """A file's schema and episodes, with no workspace."""
    with importing.table_source(path, read_spec(spec_path(path)), quietly) as source:
        return (schema := source.schema()), list(source.episodes(schema))


def drafted(path, content):
    """Saves a table with the spec that is drafted for it, and returns its schema and episodes."""
    path.write_text(content if isinstance(content, str) else text_of(content))
    spec_path(path).write_text(inspecting.as_yaml(inspecting.inspect(path, None, quietly)))
    return read(path)


def bring(workspace, path, *overrides):
    choices = importing.choose(
        workspace, None, read_overrides(overrides if workspace.exists() else ["store.url=folder", *overrides])
    )
    with importing.table_source(path, read_spec(spec_path(path)), quietly) as source:
        return importing.import_captures(workspace, choices, source, quietly, quietly)


def stored(workspace):
    with open_workspace(workspace) as opened:
        batches = [each for row in inbox.imports(opened) for each in inbox.manifest_of(opened, row)["batches"]]
        return [episode for each in batches for episode in episodes_from_parquet(opened.store.get(each["digest"]))]


def assert_same(ours, theirs, ignoring=("id", "validation")):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        for name, value in vars(one).items():
            if isinstance(value, np.ndarray):
                np.testing.assert_array_equal(value, getattr(other, name), name, strict=True)
            elif name not in ignoring:
                assert value == getattr(other, name), name
