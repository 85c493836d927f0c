"""Tables as people save them, and tables that are wrong."""

import gzip
import json
import random
import re
import unicodedata

import numpy as np
import pandas
import pytest
from recordings import SPEC, assert_same, bring, drafted, quietly, read, rows, saved, stored, text_of

from prowl.captures import inspecting, limits
from prowl.captures.spec import spec_path
from prowl.captures.tables import open_table
from prowl.errors import BadCaptures, ConfigError

HEADER, *BODY = rows()
CLEAN = text_of(rows())


def commas(table):
    return [[re.sub(r"(\d)\.(\d)", r"\1,\2", cell) for cell in row] for row in table]


def changed(row, column, value):
    """Rows are numbered as a spreadsheet does."""
    table = rows()
    table[row - 1][HEADER.index(column)] = value
    return table


def as_lines(table):
    return "".join(
        json.dumps({key: cell or None for key, cell in zip(table[0], row, strict=True)}) + "\n" for row in table[1:]
    )


SAVED = {
    "semicolons and decimal commas": text_of(commas(rows()), ";"),
    "quoted decimal commas": text_of([[f'"{cell}"' for cell in row] for row in commas(rows())]),
    "tabs in UTF-16": text_of(rows(), "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "a mark and Windows line ends": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "titles": "Match logs, week 3\nExported 2026-01-05,,,,,,\n\n" + CLEAN,
    "Excel's separator line": "sep=|\n" + text_of(rows(), "|"),
    "empty rows": CLEAN.replace("\nm0-1,0,Z", "\n\n,,,,,,\n  \nm0-1,0,Z") + "\n\n",
    "other headers": text_of([[" Match", "TICK ", "Player", "X", "Energy_Left", "MOVE", "Score"], *BODY]),
    "spaces after commas": text_of(rows(), ", "),
    "shuffled": text_of([HEADER, *random.Random(0).sample(BODY, len(BODY))]),
    "columns reversed, and one more": text_of(
        [[*row[::-1], "note" if row is HEADER else "fine"] for row in (HEADER, *BODY)]
    ),
    "joined files": text_of([HEADER, *BODY[:10], HEADER, *BODY[10:]]),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "R's missing values": CLEAN.replace(",,\n", ",NA,NA\n"),
    "gzipped": gzip.compress(CLEAN.encode()),
    "JSON Lines in UTF-16": as_lines(rows()).replace("\n", "\r\n\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("name", SAVED)
def test_it_gives_the_same_data_and_draft_as_a_clean_file(name, tmp_path):
    schema, episodes = read(saved(tmp_path / "clean.csv", CLEAN))
    assert [len(each) for each in episodes] == [4] * 3 and episodes[0].values[0, 0, 0] == np.float32(BODY[0][3])
    file = saved(tmp_path / "saved.csv", SAVED[name])
    assert read(file)[0] == schema
    assert_same(episodes, read(file)[1])
    report = inspecting.inspect(file, None, quietly)
    assert (report["problem"], report["steps"], report["lacks"]) == (None, 12, None)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_that_comes_only_after_megabytes_is_read(encoding, tmp_path):
    content = "t,note\n" + f"0,{'a' * 1000}\n" * 3000 + "1,Zoë\n"
    *_, last = open_table(saved(tmp_path / "log.csv", content.encode(encoding))).batches(["note"])
    assert last.cells["note"][-1].as_py() == "Zoë"


def test_a_spec_as_people_save_it(tmp_path):
    file = saved(tmp_path / "log.csv", CLEAN)
    expected = read(file)
    spec_path(file).write_bytes(
        SPEC.replace("  ", "\t").replace("step:", "Step :").replace("\n", " \r\n").encode("utf-16")
    )
    assert read(file)[0] == expected[0]


def test_parquet_from_pandas_with_lists_and_categories(tmp_path):
    frame = pandas.read_csv(clean := saved(tmp_path / "log.csv", CLEAN))
    frame = frame.assign(at=[[each] for each in frame.pop("x")], player=frame["player"].astype("category"))
    file = saved(tmp_path / "log.parquet", frame.to_parquet(), SPEC.replace("[x]", '"at[0]"'))
    assert_same(read(clean)[1], read(file)[1])


WRONG = {
    "row 6: episode 'm0-0' has a gap in its steps: 3 follows 1": rows()[:5] + rows()[7:],
    "row 5: episode 'm0-0' has a gap in its steps: 'Zoë' has no row for step 1": rows()[:3] + rows()[4:],
    "row 32: episode 'm0-0' has a duplicate of row 4": [*rows(), rows()[3]],
    "row 14: x is empty or NaN": changed(14, "x", "NaN"),
    "row 14: x is inf, which is infinite": changed(14, "x", "inf"),
    "row 14: x is 'high', which isn't a number": changed(14, "x", "high"),
    "row 5: move is 'jump', an unknown action": changed(5, "move", "jump"),
    "row 8: move is empty or NaN": changed(8, "move", ""),
    "row 5: score is empty or NaN": changed(5, "score", ""),
    "row 10: episode 'm0-0' has a reward on a row with no action": changed(10, "score", "100"),
    "row 11: a quote is left open": text_of([[*row, '"lag' * (at == 10) or "note"] for at, row in enumerate(rows())]),
    "row 2: x is '1.234', which could be two numbers": ";".join(HEADER) + "\n1;0;a;1.234;2;left;0",
    "row 2: the key 'X' is spelt another way": as_lines(rows()[:2]) + as_lines(rows()[:2]).replace('"x"', '"X"'),
    "row 9: player is empty": changed(9, "player", ""),
    "row 9: it has 8 cells, and the header has 7": changed(9, "x", "0,5"),
    "row 31: it has 4 cells": CLEAN[:-8],
    "row 9: x is '1,234', which has a comma, and row 2 has a point": changed(9, "x", '"1,234"'),
    "row 2: x is '1,234', which could be two numbers": ";".join(HEADER) + "\n1;0;a;1,234;2;left;0",
    "row 3: it isn't valid JSON": as_lines(rows()[:3]) + "{",
    "row 1: it nests deeper than the limit": '{"tick": ' + "[" * 9 + "]" * 9 + "}",
    "has no column 'score'. Did you mean 'scores'?": CLEAN.replace("score", "scores"),
    "has 2 columns named 'x'": text_of([[*row, row[3]] for row in rows()]),
    "has no rows below its header": rows()[:1],
    "is empty": "",
    "is a workbook": b"PK\x03\x04rest",
    "isn't a whole Parquet file": b"PAR1 and no more",
    "has a row of over 1,048,576 characters": "a" * 3_000_000,
    "past the limit of 512. If names change": rows(1, 1, players=[f"p{each}" for each in range(513)]),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_file_is_named_with_its_row_and_makes_no_workspace(message, tmp_path):
    with pytest.raises(BadCaptures, match=f"log.csv.*{re.escape(message)}"):
        bring(tmp_path / "workspace", saved(tmp_path / "log.csv", WRONG[message]))
    assert not (tmp_path / "workspace").exists()


def test_a_late_fault_leaves_a_workspace_as_it_was(tmp_path):
    bring(workspace := tmp_path / "workspace", saved(tmp_path / "log.csv", rows(seed=1)))
    objects = sorted(workspace.glob("store/**/*"))
    with pytest.raises(BadCaptures, match="row 30"):
        bring(workspace, saved(tmp_path / "log.csv", changed(30, "x", "")))
    assert sorted(workspace.glob("store/**/*")) == objects and len(stored(workspace)) == 3


def test_a_later_file_is_read_by_the_names_of_the_first(tmp_path):
    bring(workspace := tmp_path / "workspace", saved(tmp_path / "log.csv", rows()))
    reordered = SPEC.replace("left, stay, right", "right, left, stay, jump")
    assert bring(workspace, saved(tmp_path / "again.csv", rows(), reordered))["skipped"] == 3
    with pytest.raises(BadCaptures, match="row 5: move is 'jump', an unknown action in this world"):
        bring(workspace, saved(tmp_path / "more.csv", changed(5, "move", "jump"), reordered))
    with pytest.raises(BadCaptures, match="row 3: the world has no 'Bob'"):
        bring(workspace, saved(tmp_path / "more.csv", rows(players=("Zoë", "Bob"))))


def test_an_episode_that_is_stored_without_its_unmarked_last_step_is_not_imported_twice(tmp_path):
    for last, skipped in ((",", 0), ("1,9", 1)):
        drafted(tmp_path / "log.csv", f"t,x,action,reward\n0,5,1,0\n1,6,0,2\n2,7,{last}\n")
        assert bring(tmp_path / "workspace", tmp_path / "log.csv")["skipped"] == skipped


def test_an_episode_past_the_limit_is_refused_while_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EPISODE_NUMBERS", 100)
    with pytest.raises(BadCaptures, match="its episode passes 9 rows"):
        read(saved(tmp_path / "log.csv", CLEAN))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (SPEC.replace("reward", "rewrad"), "Line 9: there is no key 'rewrad'. Did you mean reward"),
        (SPEC + "stride: 0,5", "Line 10: stride must be a number"),
        (SPEC + "step: x", "set twice"),
        (SPEC + "encoding: rot13", "encoding can't be used"),
        ("entity: player", "must name some `properties`"),
    ],
)
def test_a_wrong_spec(spec, message, tmp_path):
    with pytest.raises(ConfigError, match=f"spec.yaml: .*{message}"):
        read(saved(tmp_path / "log.csv", CLEAN, spec))


def test_a_value_outside_the_specs_bounds(tmp_path):
    with pytest.raises(BadCaptures, match="row 9: x is 700, outside the spec's bounds"):
        read(saved(tmp_path / "log.csv", changed(9, "x", "700"), SPEC.replace("[x]", "{columns: x, low: -5, high: 5}")))


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("t,unit,x,action,reward\n0,a,1,0,0\n0,b,1,0,0\n1,a,2,1,9\n1,b,2,1,\n", "Row 4, and any like it: a last"),
        ("t,x\n0,5334567.1\n1,5334567.2\n", "x: the values are large beside their changes"),
    ],
)
def test_what_an_import_loses_is_said(content, warning, tmp_path):
    drafted(tmp_path / "log.csv", content)
    assert warning in spec_path(tmp_path / "log.csv").read_text()
    assert warning in bring(tmp_path / "workspace", tmp_path / "log.csv")["warnings"][0]


def test_a_drafts_grouping_never_reorders_an_observation(tmp_path):
    drafted(tmp_path / "log.csv", "t,x,vx,y,vy,action,reward\n0,1,2,3,4,0,1\n1,1,2,3,4,,\n")
    with pytest.raises(BadCaptures, match="one order in the file, and another in the spec"):
        bring(tmp_path / "workspace", tmp_path / "log.csv", "world.name=CartPole-v1")


def test_an_interrupted_first_import_is_repeated(tmp_path, monkeypatch):
    file = saved(tmp_path / "log.csv", CLEAN)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("prowl.workspace.staging.StagedWrites.commit", lambda _: 1 / 0)
        bring(tmp_path / "workspace", file)
    assert bring(tmp_path / "workspace", file, "cycles=2")["episodes"] == 3


@pytest.mark.parametrize(
    "content",
    [
        "t,obs,action,reward,done\n0,5,1,0,no\n1,6,0,9,yes\n2,6,,,\n",
        "t,obs,action,reward,done\n0,5,1,0,0\n1,6,0,9,1\n",
        "t,obs,action,reward,done\n0,5,1,,0\n1,6,0,0,0\n2,6,,9,1\n",
        "t,obs,action,reward,done\n0.5,5,,,0\n0.6,6,1,0,0\n0.7,6,0,9,1\n",
        "time,obs,action,reward,done\n2026-01-01 10:00:59,5,1,0,0\n2026-01-01 10:01:01,6,0,9,1\n",
    ],
)
def test_each_way_of_logging_a_step_lines_up(content, tmp_path):
    (episode,) = drafted(tmp_path / "log.csv", content)[1]
    seen = [getattr(episode, name).ravel().tolist() for name in ("values", "actions", "rewards", "terminated", "alive")]
    assert seen == [[5, 6, 6], [1, 0], [0, 9], [False, True], [True, True, False]]


def test_a_crowd_takes_turns_in_slots_and_has_no_actions(tmp_path):
    lines = [
        f"{scene} {10 * frame} {3 * scene + each} {frame + each}.5 {each}"
        for scene in range(200)
        for each in range(3)
        for frame in range(each, each + 3)
    ]
    schema, episodes = drafted(tmp_path / "crowd.txt", "\n".join(["scene frame pedestrian x y", *lines]))
    assert (schema.missing, schema.world.position, len(schema.world.entities)) == ("actions or rewards", "position", 3)
    assert episodes[77].alive.T.astype(int).tolist() == [[1, 1, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 1, 1, 1]]
    assert episodes[77].terminated.sum(0).tolist() == [1, 1, 0] and episodes[77].values[4, 2].tolist() == [6.5, 2]
