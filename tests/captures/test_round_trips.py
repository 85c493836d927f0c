"""Export and then import loses nothing, in any world and format."""

from dataclasses import replace

import numpy as np
import pytest
from harness import captures
from recordings import assert_same, bring, quietly, read, rows, saved, stored

from prowl.captures import spill
from prowl.captures.exporting import export_captures, write_captures
from prowl.captures.schema import Schema
from prowl.captures.tables import text
from prowl.workspace import open_workspace
from world_model.data.declarations import Own
from world_model.data.episode import Episode
from world_model.data.properties import Property
from world_model.data.spaces import Space
from world_model.data.spec import Entity, Kind, WorldSpec

FORMS = ["csv", "parquet", "jsonl"]
NAMES = [
    "=SUM(A1)",
    "'quoted",
    'a "b", c;',
    "李雷",
    "Zoë",
    "two\nlines",
    "-1",
    7,
    "NaN",
    "step",
    "Step",
    "x y",
    "x_y",
    "#",
]
ACTIONS = [
    Space("Discrete", (), "int64", (-2.0,), (1.0,)),
    Space("MultiDiscrete", (2,), "int64", (0.0, 1.0), (2.0, 5.0)),
    Space("Box", (3,), "float32", (-np.inf,) * 3, (np.inf,) * 3),
]


def random_world(random):
    def pick(items, count):
        return [items[each] for each in random.permutation(len(items))[:count]]

    def made(name):
        kind = pick(["continuous", "categorical", "flag"], 1)[0]
        return Property(str(name), kind, int(random.integers(1, 4)), classes=5 * (kind == "categorical"))

    kinds = []
    for name, acts in zip(pick(NAMES, 3), (True, True, False), strict=True):
        properties = tuple(map(made, pick(NAMES, random.integers(1, 4))))
        seen = Space("Box", (properties[0].size,), "float32", *((bound,) * properties[0].size for bound in (-9.0, 9.0)))
        extra = ((Own(properties[0].name),), seen, pick(ACTIONS, 1)[0]) if acts else ()
        kinds.append(Kind(str(name), properties, *extra))
    owners = sorted([0, 1, *random.integers(0, 3, 4)])
    return WorldSpec(
        tuple(kinds), tuple(Entity(name, kinds[kind].name) for name, kind in zip(pick(NAMES, 6), owners, strict=True))
    )


def random_episode(random, world):
    """Agents join, leave and are cut off, other entities come and go, and numbers are any float32 at all."""

    def floats(*shape):
        bits = random.integers(0, 2**32, shape, np.uint32).view(np.float32)
        return np.where(np.isfinite(bits), bits, np.float32(0.1))

    steps, count, entities = int(random.integers(1, 7)), len(world.participants), len(world.entities)
    values = floats(steps + 1, entities, len(world.columns))
    for index, column in enumerate(world.columns):
        if column.classes:
            values[..., index] = random.integers(column.classes, size=values.shape[:2])
    alive, actions = (
        random.random((steps + 1, entities)) < 0.7,
        np.zeros((steps, count, world.action_width), np.float32),
    )
    terminated, truncated = np.zeros((2, steps, count), bool)
    for slot, entity in enumerate(world.participants):
        first, last = sorted(random.integers(steps, size=2)) if slot else (0, steps - 1)
        alive[:, slot] = (np.arange(steps + 1) >= first) & (np.arange(steps + 1) <= last)
        (terminated if random.random() < 0.5 else truncated)[last, slot] = True
        alive[-1, slot] = truncated[-1, slot]
        for at, column in enumerate(world.role_of[entity.name].actions.columns):
            actions[:, slot, at] = random.integers(column.classes, size=steps) if column.classes else floats(steps)
    acted = alive[:-1, :count]
    return Episode(
        np.where(world.column_mask(), values, np.float32(0)),
        alive,
        np.where(acted[..., None], actions, np.float32(0)),
        np.where(acted, floats(steps, count), np.float32(0)),
        terminated,
        truncated,
        np.zeros((0, 0), np.uint8),
        seed=int(random.integers(2**62)),
        source=str(random.choice(["", "random", "=cmd"])),
        infos={"hits (red)": float(random.random())},
        label=str(NAMES[random.integers(len(NAMES))]),
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(20))
def test_random_worlds(seed, form, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_PART_BYTES", 3000)
    monkeypatch.setattr(text, "BLOCK", 2000)
    random = np.random.default_rng(seed)
    world = random_world(random)
    episodes = [random_episode(random, world) for _ in range(12)]
    file, _ = write_captures(tmp_path / f"out.{form}", Schema.of(world), episodes)
    schema, again = read(file)
    assert schema.world == world
    assert_same(episodes, again)


@pytest.mark.parametrize(
    "name",
    ["arena", "mpe2.simple_tag_v4", "CartPole-v1", *(f"toy_worlds:{each}" for each in ("Zoo", "Masked", "Shifts"))],
)
def test_played_worlds(name, tmp_path):
    world, episodes = captures(name, 2, max_steps=12)
    for form in FORMS:
        schema, again = read(write_captures(tmp_path / f"out.{form}", Schema.of(world), episodes)[0])
        assert schema.world == world
        assert_same(episodes, again, ignoring=("id", "validation", "step_infos"))  # A table has only their totals.


@pytest.mark.parametrize("form", FORMS)
def test_a_users_table_goes_through_two_workspaces_with_its_names(form, tmp_path):
    bring(tmp_path / "first", saved(tmp_path / "log.csv", rows(players=("=Zoë", "李雷"))))
    for source, target in (("first", "second"), ("second", "first")):
        with open_workspace(tmp_path / source) as opened:
            file, _ = export_captures(opened, tmp_path / f"{source}.{form}", quietly)
        added = bring(tmp_path / target, file)["episodes"]
        assert added == (3 if target == "second" else 0)
    assert_same(stored(tmp_path / "first"), stored(tmp_path / "second"))
    assert (tmp_path / f"first.{form}").read_bytes() == file.read_bytes()
    if form == "csv":
        assert '"left"' in file.read_text() and '"\'=Zoë"' in file.read_text() and "m0-2" in file.read_text()


def test_repeated_episodes_are_kept_and_a_longer_file_adds_only_the_rest(tmp_path):
    world, (first, second) = captures("toy_worlds:Homing", 2)
    for episodes, added in (([first, first], 2), ([second, replace(first, label="renamed"), first, first], 2)):
        file, _ = write_captures(tmp_path / "out.csv", Schema.of(world), episodes)
        assert bring(tmp_path / "workspace", file)["episodes"] == added
