"""Recordings as people really log them give the right episodes from the drafted spec alone."""

import csv
import re

import numpy as np
import pytest
from recordings import assert_same, drafted, quietly, read, rows, saved, text_of

from prowl.captures import inspecting
from prowl.captures.exporting import write_captures
from prowl.captures.spec import read_spec, spec_path
from prowl.errors import BadCaptures, ConfigError


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.csv"


def first_column(episodes):
    return [episode.values[:, 0, 0].tolist() for episode in episodes]


def exported(path, schema, episodes):
    """Returns the rows of an export, which must read back the same."""
    file, _ = write_captures(path.with_name("out.csv"), schema, episodes)
    assert_same(episodes, read(file)[1])
    return list(csv.DictReader(file.read_text().splitlines()))


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "#DIV/0!", "#VALUE!", "1e99", "oops", "(4)"])
@pytest.mark.parametrize("column", ["x", "action"])
def test_one_bad_cell_stops_the_draft_by_name(cell, column, log):
    table = [["t", "x", "y", "action"], ["0", "4", "1", "1"], ["1", "4", "2", "1"], ["2", "4", "3", "1"]]
    table[2][table[0].index(column)] = cell
    log.write_text(text_of(table))
    assert re.search(f"row 3: {column} is '?{re.escape(cell)}", inspecting.inspect(log, None, quietly)["problem"])


@pytest.mark.parametrize("ids", [(0, 2, 5), (-1, 1, 10), (100, 200, 900)])
@pytest.mark.parametrize("form", ["d", "+03d", ".1f", ".18e"])
def test_actions_keep_their_ids(ids, form, log):
    lines = [f"{step},{step / 4},{ids[step % 3]:{form}},0" for step in range(3)]
    schema, episodes = drafted(log, "\n".join(["step,x,action,reward", *lines, "3,3,,"]))
    assert schema.world.roles[0].actions.to_gymnasium().n == 3
    assert [row["action"] for row in exported(log, schema, episodes)] == [*map(str, ids), ""]


@pytest.mark.parametrize(
    "content",
    [
        "x,action,reward,terminal\n1,1,0,0\n2,0,1,1\n5,1,0,0\n6,0,1,1\n",
        "x,action,reward,is_last\n1,1,0,0\n2,0,1,1\n2,,,\n5,1,0,0\n6,0,1,1\n6,,,\n",
        "x,action,reward,done\n1,,,0\n2,1,0,0\n2,0,1,1\n5,,,0\n6,1,0,0\n6,0,1,1\n",
        "step,x,action,reward,done\n0,1,1,0,0\n1,2,0,1,1\n0,5,1,0,0\n1,6,0,1,1\n",
        "step,x,action,reward,done\n2,5,1,0,0\n3,6,0,1,1\n0,1,1,0,0\n1,2,0,1,1\n",
        "x,action,reward,terminals,timeouts\n1,1,0,0,0\n2,0,1,0,1\n5,1,0,0,0\n6,0,1,1,0\n",
        "x,action,reward,is_terminated,is_truncated\n1,1,0,0,0\n2,0,1,0,1\n5,1,0,0,0\n6,0,1,1,0\n",
        "x,action,reward,done\n[1.],[1],[0.],[False]\n[2.],[0],[1.],[ True]\n"
        "[5.],[1],[0.],[False]\n[6.],[0],[1.],[ True]\n",
        "episode,x,action,reward,done\n0,1,1,0,0\n0,2,0,1,1\n1,5,1,0,0\n1,6,0,1,1\n",
        "x,action,reward,is_first\n1,1,0,1\n2,0,1,0\n2,,,0\n5,1,0,1\n6,0,1,0\n6,,,0\n",
        "is_first,x,action,reward,is_last,is_terminal\n1,1,1,0,0,0\n0,2,0,1,1,0\n1,5,1,0,0,0\n0,6,0,1,1,1\n",
        "x,action,reward,is_last,is_terminal\n1,1,0,0,0\n2,0,1,1,0\n5,1,0,0,0\n6,0,1,1,1\n",
        "step,x,action,reward\n0,1,1,0\n1,2,0,1\n2,2,,\n0,5,1,0\n1,6,0,1\n2,6,,\n",
        "agent,x,action,reward,done\na,1,1,0,0\nb,0,1,0,0\na,2,0,1,1\nb,0,1,0,1\n"
        "a,5,1,0,0\nb,0,1,0,0\na,6,0,1,1\nb,0,1,0,1\n",
    ],
)
def test_flags_and_restarting_steps_part_episodes(content, log):
    episodes = drafted(log, content)[1]
    assert first_column(episodes) == [[1, 2, 2], [5, 6, 6]]
    for episode in episodes:
        assert (episode.actions[:, 0, 0].tolist(), episode.rewards[:, 0].tolist()) == ([1, 0], [0, 1])


def test_a_timestamp_that_is_uneven_is_neither_the_step_nor_state(log):
    times = (0.0, 0.1, 0.2, 0.25, 9.0, 9.1, 9.6)
    lines = [f"{1767600000 + time},{row},{row % 2},1,{int(row in (3, 6))}" for row, time in enumerate(times)]
    schema, episodes = drafted(log, "\n".join(["timestamp,x,action,reward,done", *lines]))
    assert len(schema.world.columns) == 1 and first_column(episodes) == [[0, 1, 2, 3, 3], [4, 5, 6, 6]]


@pytest.mark.parametrize("form", ["9:00:0{}.5", "2026/03/04 10:00:0{}", "2026-03-04T10:00:0{}Z"])
def test_times_may_be_the_steps(form, log):
    content = "time,x\n" + "".join(f"{form.format(step)},{step}\n" for step in (1, 0, 2))
    assert first_column(drafted(log, content)[1]) == [[0, 1, 2]]


@pytest.mark.parametrize("header", ["x,y,fuel,heat", "angle,gear,fuel,heat"])
def test_state_is_never_guessed_to_be_the_episode_and_the_step(header, log):
    start = 1 if header.startswith("x") else 0.5
    (episode,) = drafted(log, f"{header},action\n{start},0,5,9,1\n{start},1,5,8,0\n")[1]
    assert episode.values[:, 0].tolist() == [[start, 0, 5, 9], [start, 1, 5, 8]]


def test_an_end_flag_that_is_never_set_gives_a_warning(log):
    assert first_column(drafted(log, "x,action,done\n1,0,\n2,1,\n3,0,\n")[1]) == [[1, 2, 3]]
    assert "no row has an end flag" in spec_path(log).read_text()


def test_row_order_is_not_guessed_for_entities_with_unequal_rows(log):
    with pytest.raises(BadCaptures, match="'b' has fewer rows than 'a'"):
        drafted(log, "agent,x,action,done\na,1,1,0\na,2,0,1\nb,0,1,1\n")


def test_an_empty_scene_parts_episodes(log):
    content = "frame,pedestrian,x\n5,1,0\n10,1,1\n15,1,2\n40,3,9\n70,2,5\n75,2,6\n"
    episodes = drafted(log, content)[1]
    assert [episode.values[episode.alive].ravel().tolist() for episode in episodes] == [[0, 1, 2], [5, 6]]
    assert "Row 5, and any like it: it is in a part of the recording with no step" in spec_path(log).read_text()


def test_a_pause_parts_a_recording_with_a_warning_and_is_refused_inside_a_named_episode(log):
    lines = ["0.0,1", "0.1,2", "0.2,3", "5.0,7", "5.1,8"]
    assert first_column(drafted(log, "\n".join(["time,x", *lines]))[1]) == [[1, 2, 3], [7, 8]]
    assert "Row 5, and any like it: steps are missing before it" in spec_path(log).read_text()
    with pytest.raises(BadCaptures, match="gap in its steps"):
        drafted(log, "\n".join(["time,x,episode", *(f"{line},a" for line in lines)]))


@pytest.mark.parametrize(
    "content",
    [
        "obs,action,reward,next_obs,done\n1,1,0,2,0\n2,0,1,3,1\n5,1,0,6,0\n6,0,1,7,1\n",
        "obs[0],action,reward,obs_next[0],done\n1,1,0,2,0\n2,0,1,3,0\n5,1,0,6,0\n6,0,1,7,1\n",
        "obs,action,reward,next_obs\n[1.],1,0,[2.]\n[2.],0,1,[3.]\n[5.],1,0,[6.]\n[6.],0,1,[7.]\n",
        "episode,t,x,action,reward,x'\n1,1,6,0,1,7\n0,0,1,1,0,2\n0,1,2,0,1,3\n1,0,5,1,0,6\n",
        "episode,t,agent,x,action,reward,next_x\n0,0,a,1,1,0,2\n0,0,b,0,1,0,9\n0,1,a,2,0,1,3\n"
        "1,0,a,5,1,0,6\n1,1,a,6,0,1,7\n",
    ],
)
def test_a_table_of_transitions_keeps_its_last_states_and_hides_the_answer_from_the_model(content, log):
    schema, episodes = drafted(log, content)
    assert len(schema.world.columns) == 1 and first_column(episodes) == [[1, 2, 3], [5, 6, 7]]
    assert all(episode.rewards[:, 0].tolist() == [0, 1] and not episode.unobserved for episode in episodes)
    exported(log, schema, episodes)


def test_a_next_state_of_only_some_columns_is_left_out(log):
    schema, _ = drafted(log, "t,x,speed,next_x\n0,1,1,2\n1,2,0,2\n")
    assert [column.name for column in schema.world.columns] == ["position", "speed"]
    with pytest.raises(ConfigError, match="one column for each column of the state: x, speed"):
        read(saved(log, log.read_text(), "step: t\nproperties: [x, speed]\nnext: {x: next_x}"))


@pytest.mark.parametrize(
    "form",
    [
        "[{}, {}]",
        "[ {}\n {} ]",
        "[[{:e} {:e}]]",
        "({}, {})",
        "array([{}, {}], dtype=float32)",
        "tensor([{}, {}], device='cuda:0')",
        "[np.float32({}), np.float32({})]",
    ],
)
def test_a_vector_in_a_cell_is_read_as_its_numbers(form, log):
    states, actions = [(0.5, -1.0), (0.25, 2.0), (1.5, 3.0)], [(0.5, 0.25), (-0.5, 1.0)]
    cells = [form.format(*pair) for pair in (*states, *actions)]
    content = 'step,obs,action\n0,"{0}","{3}"\n1,"{1}","{4}"\n2,"{2}",\n'.format(*cells)
    (episode,) = drafted(log, content)[1]
    np.testing.assert_array_equal(episode.values[:, 0], states)
    np.testing.assert_array_equal(episode.actions[:, 0], actions)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("[3.5]", "its first rows hold 2 numbers"), ("[3.5 ... 4]", "hold 2 numbers"), ("[3.5 inf]", "is infinite")],
)
def test_a_bad_vector_is_named(cell, message, log):
    with pytest.raises(BadCaptures, match=f"row 4: obs.*{message}"):
        drafted(log, f"step,obs\n0,[1.5 2]\n1,[2.5 3]\n2,{cell}\n")


def test_cells_that_only_look_like_vectors_stay_names(log):
    content = 't,x,action\n0,1,"(0, 1)"\n1,2,"(1, 0)"\n2,3,\n'
    spec = 'step: t\nproperties: [x]\nactions: {action: {values: ["(1, 0)", "(0, 1)"]}}'
    assert read(saved(log, content, spec))[1][0].actions.ravel().tolist() == [1, 0]
    assert drafted(log, "t,x,action\n0,1,turn(1)\n1,2,move(1)\n2,3,\n")[1][0].actions.ravel().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,unit,x\n0,a,1\n1,a,2\n2,#REF!,3\n", "row 4: unit is '#REF!', which is a spreadsheet's error"),
        ("t,x,lit\n0,1,true\n1,2,oops\n2,3,false\n", "row 3: lit is 'oops'"),
        ('{"t": 0, "x": 1, "v": "[0.5 1]"}\n{"t": 1, "x": 2, "v": "[0.7 1]"}\n', r"row 1: v is '\[0.5 1\]'"),
        ("// exported\n" + '{"t": 0, "x": 1}\n' * 3, "row 1: it isn't valid JSON"),
    ],
)
def test_a_bad_cell_never_becomes_an_entity_a_category_or_a_header(content, message, log):
    with pytest.raises(BadCaptures, match=message):
        drafted(log, content)


@pytest.mark.parametrize("cell", ["\x1b[32mleft\x1b[0m", "<b>left</b>&nbsp;", "**left**", '"left\nagain"'])
def test_debris_in_one_cell_never_makes_another_action(cell, log):
    with pytest.raises(BadCaptures, match=r"row 3: move is .*, an unknown action"):
        drafted(log, f"t,x,move\n0,1,left\n1,2,{cell}\n2,3,right\n3,4,\n")


def test_decimal_commas_are_not_taken_for_the_separator(log):
    content = "x;y;done\n1 200,5;-1,5;0\n1 201,5;-1,25;1\n0,5;2,5;0\n1,5;2,5;1\n"
    assert first_column(drafted(log, content)[1]) == [[1200.5, 1201.5], [0.5, 1.5]]


@pytest.mark.parametrize("others", [("left", "right"), ("true", "false"), ("#REF!", "#REF!")])
def test_a_spreadsheets_error_never_becomes_a_category(others, log):
    with pytest.raises(BadCaptures, match="row 2: mode is '#REF!'"):
        drafted(log, "t,x,mode\n0,1,#REF!\n1,2,{}\n2,3,{}\n".format(*others))


@pytest.mark.parametrize("form", ["{} Jan 2026", '"March {}, 2026"', "Mon Jan 5 10:00:0{} 2026", "{}-Feb-2026"])
def test_dates_in_words_are_not_state(form, log):
    drafted(log, "t,seen,x\n" + "".join(f"{step},{form.format(step + 1)},{step}\n" for step in range(3)))
    assert list(read_spec(spec_path(log)).properties) == ["position"]


def test_units_in_words_are_not_taken_for_the_header(log):
    assert first_column(drafted(log, "t,x,v\nsec,metres east,m per s\n0,1,2\n1,2,3\n")[1]) == [[1, 2]]


def test_a_long_recording_is_cut_into_windows_that_lose_no_step(log):
    lines = [f"{step},{step % 7},{step % 2},{step}" for step in range(350)]
    episodes = drafted(log, "\n".join(["step,x,action,reward", *lines, "350,0,,"]))[1]
    assert "`window` cuts" in spec_path(log).read_text() and "Warning" not in spec_path(log).read_text()
    assert [len(episode) for episode in episodes] == [100, 100, 100, 50]
    assert np.concatenate([episode.rewards for episode in episodes]).ravel().tolist() == list(range(350))
    assert not any(episode.terminated.any() or episode.unobserved for episode in episodes)


@pytest.mark.parametrize(
    "units",
    [
        ",-,,m,J,,points",
        "-,s,-,m,kWh,-,1",
        "[-],[s],[-],[m],[%],[-],[-]",
        ",,,metres,,,",
        ",,,furlong,ergs,,",
        "text,count,name,furlong,ergs,code,EUR",
        "which match,when,who,how far east,what is left,the choice,the pay\n,,,m,J,,",
    ],
)
def test_a_row_of_units_changes_nothing(units, log):
    schema, episodes = drafted(log, rows())
    again = drafted(log, [rows()[0], [units], *rows()[1:]])
    assert again[0] == schema
    assert_same(episodes, again[1])


@pytest.mark.parametrize("form", ["({})", "{}-", "{}%", "${}", "{} m"])
def test_decorated_numbers_are_refused_and_never_become_categories(form, log):
    with pytest.raises(BadCaptures, match=r"row 2: x is .* which isn't a number"):
        drafted(log, f"t,x,y\n0,{form.format(1)},0\n1,{form.format(2)},1\n")


def test_remarks_and_other_spellings_add_no_state_and_no_action(log):
    schema, episodes = drafted(log, rows())
    table = [[*row, "fine"] for row in rows()]
    table[0][-1], table[1][5], table[2][5] = "Remarks", table[1][5].upper(), f"{table[2][5]}."
    again = drafted(log, f"```csv\n{text_of(table)}```\n")
    assert again[0] == schema
    assert_same(episodes, again[1])


def test_map_coordinates_keep_their_small_steps_and_come_back_as_given(log):
    places = [(f"{691234.51 + step / 100:.2f}", f"{5334567.11 + step / 50:.2f}") for step in range(5)]
    lines = [f"{step},{x},{y},{step % 2},0" for step, (x, y) in enumerate(places)]
    schema, episodes = drafted(log, "\n".join(["step,x,y,action,reward", *lines]))
    np.testing.assert_allclose(np.diff(episodes[0].values[:5, 0], axis=0), [[0.01, 0.02]] * 4, atol=1e-7)
    assert [(row["x"], row["y"]) for row in exported(log, schema, episodes)][:5] == places
    seen = schema.world.roles[0].observations.unflatten(episodes[0].values[0, 0])
    np.testing.assert_allclose(seen, [691234.51, 5334567.11], rtol=0, atol=1e-6)


@pytest.mark.parametrize("acts", [False, True])
def test_a_slot_is_reused_once_its_entity_has_left(acts, log):
    lines = [
        f"{person + age},{person},{10 * person + age}" + f",{age % 2},1" * acts
        for person in range(40)
        for age in range(3)
    ]
    schema, episodes = drafted(log, "\n".join(["frame,person,x" + ",action,reward" * acts, *lines]))
    (episode,) = episodes
    assert len(schema.world.entities) == 3 + acts and schema.world.rejoins
    assert episode.terminated.sum() == 39 and len(episode.unobserved) == 40 * acts
    observed = episode.alive[:-1].copy()
    for state, slot in episode.unobserved:
        observed[state - 1, slot] = False
    assert observed.sum() == 80 and (np.diff(episode.values[..., 0], axis=0)[observed] == 1).all()
    exported(log, schema, episodes)


def test_times_and_mostly_empty_columns_are_not_state(log):
    header = "step,unit,timestamp,logged,seen,time_left,x,spin,lag,action"
    lines = [
        f"{step},{unit},{step / 10},2026-01-05 10:00:0{step},{1767600000 + step},{9 - step},{step},"
        f"{step if unit == 'ball' else ''},{'5' * (step == 2)},{step % 2}"
        for step in range(6)
        for unit in ("ann", "bob", "ball")
    ]
    drafted(log, "\n".join([header, *lines]))
    assert list(read_spec(spec_path(log)).properties) == ["time_left", "position", "spin"]
    assert "as mostly empty: lag" in spec_path(log).read_text()


@pytest.mark.parametrize(
    ("last", "unobserved", "ending"),
    [
        ("1,6,0,9,1,0\n2,7,,,,", (), "terminated"),
        ("1,6,0,9,1,0", ((2, 0),), "terminated"),
        ("1,6,0,9,1,0\n2,,,,,", ((2, 0),), "terminated"),
        ("1,6,0,9,0,1", ((2, 0),), "truncated"),
        ("1,6,0,9,0,0", ((2, 0),), "truncated"),
    ],
)
def test_a_missing_last_observation_keeps_its_reward_and_ending(last, unobserved, ending, log):
    schema, episodes = drafted(log, f"t,x,action,reward,terminated,truncated\n0,5,1,0,0,0\n{last}\n")
    assert (episodes[0].unobserved, episodes[0].rewards.sum()) == (unobserved, 9) and getattr(episodes[0], ending)[-1]
    assert exported(log, schema, episodes)[-1]["x"] == ("" if unobserved else "7")


def test_each_episodes_unmarked_last_action_keeps_its_reward(log):
    episodes = drafted(log, "episode,x,action,reward\n0,1,1,0\n0,2,0,100\n1,5,1,3\n1,6,0,0\n")[1]
    assert [episode.rewards[:, 0].tolist() for episode in episodes] == [[0, 100], [3, 0]]
    assert all(episode.truncated[-1, 0] and episode.unobserved == ((2, 0),) for episode in episodes)
    assert "Warning" not in spec_path(log).read_text()


@pytest.mark.parametrize("seed", range(24))
def test_a_random_table_gives_its_own_numbers_through_import_and_export(seed, log):
    random = np.random.default_rng(seed)
    origin, ids = random.choice([0, 48, -5e6, 7e8]), random.choice(50, 3, replace=False)
    table, has_last_state = [], bool(random.integers(2))
    for episode in range(random.integers(1, 4)):
        for unit in range(random.integers(1, 6)):
            first, length = (int(random.integers(2)) if unit else 0), int(random.integers(2, 5))
            for age in range(length + has_last_state):
                state = [episode, first + age, f"u{episode}-{unit}", f"{origin + random.integers(9000) / 1000:.3f}"]
                step = [random.choice(ids), random.integers(-99, 99) / 4, int(age == length - 1)]
                table.append([*map(str, state), *(map(str, step) if age < length else [""] * 3)])
    spec = (
        "episode: episode\nstep: step\nentity: unit\nproperties: [x]\nreward: reward\nterminated: done\nslots: 5\n"
        f"actions: {{action: {{values: {ids.tolist()}}}}}"
    )
    header = ["episode", "step", "unit", "x", "action", "reward", "done"]
    shuffled = [table[index] for index in random.permutation(len(table))]
    schema, episodes = read(saved(log, text_of([header, *shuffled], random.choice([",", "\t", "|"])), spec))
    found = [
        (
            int(row["episode"]),
            int(row["step"]),
            float(row["x"]),
            int(row["action"]),
            float(row["reward"]),
            row["terminated"] == "true",
        )
        for row in exported(log, schema, episodes)
        if row["action"]
    ]
    given = [(int(a), int(b), float(x), int(c), float(d), e == "1") for a, b, _, x, c, d, e in table if c]
    assert sorted(found) == sorted(given)
    form = ("parquet", "jsonl")[seed % 2]
    assert_same(episodes, read(write_captures(log.with_name(f"out.{form}"), schema, episodes)[0])[1])
