"""One long log, with no episodes and no header that names the step."""

from datetime import datetime, timedelta

import numpy as np
import pandas
import pytest
from recordings import drafted, quietly, read, saved

from prowl.captures import inspecting
from prowl.captures.spec import read_spec, spec_path
from prowl.errors import BadCaptures

LEVELS = [round(2 + np.sin(row), 3) for row in range(30)]
MOMENTS = [datetime(2025, 4, 2, 23, 59, 45) + timedelta(seconds=row) for row in range(30)]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.csv"


def table(**columns):
    return pandas.DataFrame(columns).to_csv(index=False)


def levels(log, content):
    """Returns each episode's levels, as the draft reads them."""
    schema, episodes = drafted(log, content)
    column = [column.name for column in schema.world.columns].index("level")
    return [episode.values[:, 0, column].astype(float).round(3).tolist() for episode in episodes]


@pytest.mark.parametrize(
    "first",
    [
        {},
        {"gear": [1 + row // 4 % 3 for row in range(30)], "rpm": [900 + row**2 % 61 * 7 for row in range(30)]},
        {"gear": [1 + row // 4 % 3 for row in range(30)], "lane": [row % 2 for row in range(30)]},
        {"valve": [row**2 % 7 for row in range(30)], "count": [row * 11 % 30 for row in range(30)]},
    ],
)
def test_with_no_step_column_rows_are_steps_and_no_state_is_taken_for_a_count(first, log):
    assert levels(log, table(**first, level=LEVELS, flow=LEVELS)) == [LEVELS]
    assert list(read_spec(spec_path(log)).properties) == [*first, "level", "flow"]
    episodes = read(saved(log, log.read_text(), "properties: [level]\nwindow: 20"))[1]
    assert [len(episode) for episode in episodes] == [20, 9]


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("datetime", "%Y-%m-%d %H:%M:%S"),
        ("Date/Time", "%d/%m/%Y %H:%M:%S"),
        ("created_at", "%m/%d/%Y %I:%M:%S %p"),
        ("Zeitstempel", "%d.%m.%Y %H:%M:%S"),
        ("_time", "%Y-%m-%dT%H:%M:%SZ"),
        ("logged", "%d %b %Y %H:%M:%S"),
        ("ts", "%s"),
        ("epoch_ms", "%s000"),
    ],
)
def test_times_are_the_steps_under_any_header_and_in_any_order(header, form, log):
    times = [moment.strftime(form) for moment in MOMENTS]
    assert levels(log, table(level=LEVELS[::-1], flow=LEVELS, **{header: times[::-1]})) == [LEVELS]
    assert read_spec(spec_path(log)).step == header


@pytest.mark.parametrize("times", [MOMENTS, [MOMENTS[0].date() + timedelta(days=row) for row in range(30)]])
def test_parquets_own_times_and_dates_are_the_steps(times, log):
    pandas.DataFrame({"at": times, "level": LEVELS}).to_parquet(log)
    report = inspecting.inspect(log, None, quietly)
    assert report["steps"] == 29 and "step: at" in report["spec"]


@pytest.mark.parametrize("order", [1, -1])
def test_uneven_times_are_one_step_each_and_a_pause_parts_them(order, log):
    times = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.5, 30)).round(3) + 60 * (np.arange(30) >= 20)
    assert levels(log, table(elapsed=times[::order], level=LEVELS[::order])) == [LEVELS[:20], LEVELS[20:]]


def test_a_clock_that_is_coarser_than_the_rows_leaves_them_in_order(log):
    assert levels(log, table(datetime=[MOMENTS[row // 5] for row in range(30)], level=LEVELS)) == [LEVELS]


@pytest.mark.parametrize(
    "keys",
    [
        {"k": [row % 15 for row in range(30)]},
        {"Folge": [row // 15 for row in range(30)], "Schritt": [row % 15 for row in range(30)]},
        {"datetime": MOMENTS[:15] * 2},
    ],
)
def test_counts_under_unknown_headers_part_recordings_and_are_no_state(keys, log):
    assert levels(log, table(**keys, level=LEVELS)) == [LEVELS[:15], LEVELS[15:]]
    assert list(read_spec(spec_path(log)).properties) == ["level"]


def test_the_rows_of_two_sensors_are_not_taken_for_one_anothers_steps(log):
    content = table(datetime=np.repeat(MOMENTS[:15], 2), sensor=["a", "b"] * 15, level=LEVELS)
    assert levels(log, content) == [LEVELS[::2], LEVELS[1::2]]


def test_a_time_that_cannot_be_read_is_named(log):
    with pytest.raises(BadCaptures, match="row 5: datetime is '2025-13-45 10:00:00'"):
        drafted(log, table(datetime=[*MOMENTS[:3], "2025-13-45 10:00:00"], level=LEVELS[:4]))
