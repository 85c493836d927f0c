import sys
import time

import pytest
from harness import REPOSITORY, prowl, prowl_json, runtime
from PIL import Image

from prowl.bench import importing, longevity, overhead, plots
from prowl.bench.arms import ARMS, DEFAULT_ARMS, DEFAULT_SEEDS, summarise
from prowl.bench.cli.experiments import code_digest, code_files
from prowl.config.reading import read_overrides
from prowl.stages import base

SHORT = ["cycles=1", "budget.per_cycle=600", "agents.base_steps=1000", "agents.steps=1000", "adversary.steps=500"]
SHORT += ["world.name=toy_worlds:Homing", "finetune.base_steps=20", "finetune.steps=10", "test.episodes=0"]


def test_the_reduction_in_misses_is_paired_by_seed():
    rates = {"uniform": (0.2, 0.4, 0.6), "full": (0.1, 0.3, 0.5)}
    found = summarise({arm: [{"miss_rate": each} for each in values] for arm, values in rates.items()})
    assert found["figures"]["miss_reduction"] == pytest.approx(0.25)
    assert found["figures"]["miss_reduction_margin"] == pytest.approx(0)
    assert found["arms"]["full"]["miss_rate"] == pytest.approx({"mean": 0.3, "margin": 0.337}, abs=1e-3)


@pytest.mark.parametrize(("gains", "p"), [((1, 1, 1), 1 / 8), ((1,) * 5, 1 / 32), ((1, 1, 0, -1), 1 / 2), ((0, 0), 1)])
def test_a_comparison_says_how_often_luck_would_win_on_as_many_seeds(gains, p):
    runs = {"screens": [{"miss_rate": 0.5} for _ in gains], "default": [{"miss_rate": 0.5 - n / 10} for n in gains]}
    assert summarise(runs)["figures"]["adversary_miss_reduction_p"] == pytest.approx(p)


def test_the_default_arms_test_the_adversary_and_all_begin_at_resets():
    runs = {
        arm: [{"miss_rate": 0.4 - 0.1 * rank, "cross_play": seed + rank} for seed in DEFAULT_SEEDS]
        for rank, arm in enumerate(DEFAULT_ARMS)
    }
    figures = summarise(runs)["figures"]
    assert [
        figures[name] for name in ("miss_reduction", "adversary_miss_reduction", "cross_play_gain")
    ] == pytest.approx([0.75, 0.5, 3])
    assert all(read_overrides(arm)["mining"]["snapshot_share"] == 0 for arm in ARMS.values())


def test_stored_runs_are_keyed_by_prowls_code_and_the_worlds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (world := tmp_path / "my_world.py").write_text("SPEED = 1")
    files = code_files({"world": {"name": "my_world:make"}})
    before = code_digest(files)
    world.write_text("SPEED = 2")
    assert code_digest(files) != before and REPOSITORY.resolve() / "prowl/mining/search/screens.py" in files


@pytest.mark.slow
def test_the_ablation_gives_its_arms_equal_steps_and_resumes(tmp_path):
    command = ("bench", "ablation", *SHORT, "--seed", 1, "--test-steps", 100, "--arm", "uniform")
    first = prowl_json(tmp_path / "w", *command, "--arm", "full", "--plot", "arms.png")
    assert Image.open(tmp_path / "arms.png").width > 600
    assert first["arms"]["uniform"]["real_steps"] == first["arms"]["full"]["real_steps"]
    assert [first["runs"][arm][0]["gradient_steps"] for arm in ("uniform", "full")] == [30, 30]
    assert first["runs"]["uniform"][0]["error"] != first["runs"]["full"][0]["error"]
    again = prowl(tmp_path / "w", *command)
    assert "worst" in again.stdout and "Running seed-1" not in again.stderr


@pytest.mark.parametrize(
    ("given", "cause"), [("--arm=best", "no arm 'best'"), ("gate.enabled=true", "itself"), ("--plot=a.gif", ".png")]
)
def test_the_ablation_refuses_what_it_would_ignore(tmp_path, given, cause):
    assert cause in prowl(tmp_path / "w", "bench", "ablation", given, code=2).stderr


@pytest.mark.slow
def test_efficiency_and_speed_compare_both_sides(tmp_path):
    sizes = ("--baseline-steps", 800, "--tuning-steps", 100, "--episodes", 2, "--plot", "curves.svg")
    found = prowl_json(
        tmp_path / "w", "bench", "efficiency", *SHORT, "world.name=CartPole-v1", "store.url=folder", *sizes
    )
    figures = found["figures"]
    assert "Model-free PPO" in (tmp_path / "curves.svg").read_text()
    assert (len(found["curves"]["prowl"]), figures["baseline_real_steps"] >= 800) == (2, True)
    assert figures["slow_seconds_to_reach_it"] > 0.05 * figures["steps_to_reach_it"] > 0

    figures = prowl_json(tmp_path / "w", "bench", "speed", "--seconds", 0.1)["figures"]
    assert figures["speedup"] == pytest.approx(figures["imagined_steps_per_s"] / figures["real_steps_per_s"])
    assert sum(value for name, value in figures.items() if name.startswith("share_")) == pytest.approx(1)
    assert figures["single_speedup"] == pytest.approx(figures["single_steps_per_s"] / figures["real_steps_per_s"])


def test_overhead_tells_work_from_what_surrounds_it(tmp_path, monkeypatch):
    found = {}

    def spy(name, real):
        def spying(*given):
            if name not in found:
                found[name] = overhead.category(sys._getframe())
                time.sleep(0.5)  # to be sampled
            return real(*given)

        return spying

    with runtime(tmp_path, "world.name=toy_worlds:Homing") as opened, overhead.sampled() as seconds:
        monkeypatch.setattr(opened.reference.env, "step", spy("step", opened.reference.env.step))
        monkeypatch.setattr(opened.workspace.store, "put", spy("put", opened.workspace.store.put))
        opened.watchers.append(spy("progress", lambda *_: None))
        base.captures(opened, 0)
    assert found == {"step": "work", "put": "storage", "progress": "orchestration"}
    assert seconds["work"] > 0 and seconds["start_up"] > 1
    assert overhead.figures({"work": 6, "storage": 1, "start_up": 1})["overhead_share"] == 0.25


@pytest.mark.slow
def test_longevity_compares_the_last_cycle_with_the_third(tmp_path, ray_session):
    with runtime(tmp_path / "w", *SHORT, "cycles=4", "budget.per_cycle=200") as opened:
        report = longevity.measure(opened)
    *_, third, last = report["cycles"]
    assert (third["cycle"], last["cycle"], last["megabytes"] > 100) == (3, 4, True)
    assert report["figures"]["time_ratio"] == last["seconds"] / third["seconds"]
    plots.save({"name": "longevity", **report}, tmp_path / "cycles.png")


def test_the_import_benchmark_imports_both_tables(tmp_path):
    figures = importing.measure(tmp_path, 2000, "parquet", print)
    assert (figures["tenth_rows"], figures["rows"]) == (200, 2000) and figures["peak_mb"] > 50


@pytest.mark.slow
def test_offline_agents_beat_their_recordings_on_spread(tmp_path):
    figures = prowl_json(tmp_path / "w", "bench", "offline")["figures"]
    assert figures["gain"] > 1 and figures["real_steps"] == 0
