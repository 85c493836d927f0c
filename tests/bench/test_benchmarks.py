import importlib

import pytest
from harness import REPOSITORY, benchmark, benchmark_json
from PIL import Image

from benchmarks import import_
from benchmarks.__main__ import modules
from benchmarks.common.experiments import code_digest, code_files
from benchmarks.learning.arms import ARMS, DEFAULT_ARMS, DEFAULT_SEEDS, summarise
from prowl.config.reading import read_overrides

SHORT = ["cycles=1", "budget.per_cycle=600", "agents.base_steps=1000", "agents.steps=1000", "adversary.steps=500"]
SHORT += ["world.name=toy_worlds:Homing", "finetune.base_steps=20", "finetune.steps=10", "test.episodes=0"]


def test_the_reduction_in_misses_is_paired_by_seed():
    rates = {"uniform": (0.2, 0.4, 0.6), "default": (0.1, 0.3, 0.5)}
    found = summarise({arm: [{"miss_rate": each} for each in values] for arm, values in rates.items()})
    assert found["figures"]["miss_reduction"] == pytest.approx(0.25)
    assert found["figures"]["miss_reduction_margin"] == pytest.approx(0)
    assert found["arms"]["default"]["miss_rate"] == pytest.approx({"mean": 0.3, "margin": 0.337}, abs=1e-3)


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
    command = ("ablation", *SHORT, "--seed", 1, "--test-steps", 100, "--arm", "uniform")
    first = benchmark_json(tmp_path / "w", *command, "--arm", "default", "--plot", "arms.png")
    assert Image.open(tmp_path / "arms.png").width > 600
    assert first["arms"]["uniform"]["real_steps"] == first["arms"]["default"]["real_steps"]
    assert [first["runs"][arm][0]["gradient_steps"] for arm in ("uniform", "default")] == [30, 30]
    assert first["runs"]["uniform"][0]["error"] != first["runs"]["default"][0]["error"]
    again = benchmark(tmp_path / "w", *command)
    assert "worst" in again.stdout and "Running seed-1" not in again.stderr


@pytest.mark.parametrize(
    ("given", "cause"), [("--arm=best", "no arm 'best'"), ("adversary.share=0.2", "itself"), ("--plot=a.gif", ".png")]
)
def test_the_ablation_refuses_what_it_would_ignore(tmp_path, given, cause):
    assert cause in benchmark(tmp_path / "w", "ablation", given, code=2).stderr


def test_the_import_benchmark_imports_both_tables(tmp_path):
    figures = import_.measure(tmp_path, 2000, "parquet", print)
    assert (figures["tenth_rows"], figures["rows"]) == (200, 2000) and figures["peak_mb"] > 50


def test_a_benchmark_is_found_by_its_file():
    found = modules()
    assert [found[name] for name in ("control", "import", "skills")] == [
        "benchmarks.learning.control.command",
        "benchmarks.import_",
        "benchmarks.learning.skills",
    ]
    assert all(callable(importlib.import_module(module).command) for module in found.values())
