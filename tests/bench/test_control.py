import pytest
from harness import REPOSITORY, TINY, benchmark_json

from benchmarks.learning.control import curves
from benchmarks.learning.control.tasks import planned
from prowl.errors import ProwlError


@pytest.mark.slow
def test_a_task_gives_a_curve_and_its_files_and_is_not_run_twice(tmp_path):
    small = [setting for setting in TINY if not setting.startswith(("budget", "test"))]
    command = ["control", "--task", "CartPole-v1", "--seed", 3, "--results", "results", *small]
    command += ["budget.real_steps=700", "cycles=2", "model.width=16"]
    first = benchmark_json(tmp_path / "workspace", *command, "--plot", "curves.png")
    points = curves.read(tmp_path / "results/CartPole-v1.csv")
    assert first["figures"]["mean_return"] == points[-1].mean_return > 0
    assert points[-1].real_steps <= 700 and points[-1].cpu_seconds > 0 and points[-1].imagined_return
    assert (tmp_path / "curves.png").exists()
    assert benchmark_json(tmp_path / "workspace", *command)["points"] == first["points"]


def test_the_plan_has_each_tasks_seeds_and_its_baseline():
    runs = [(task.name, method, seed) for task, method, seed in planned(["walker-walk"], [], [])]
    methods = [("prowl", 0), ("prowl", 1), ("own_play", 0), ("own_play", 1), ("sac", 0)]
    assert runs == [("walker-walk", method, seed) for method, seed in methods]
    with pytest.raises(ProwlError, match="no task 'walker'"):
        planned(["walker"], [], [])


def test_the_kept_results_can_be_read():
    files = [file for file in (REPOSITORY / "results/control").glob("*.csv") if file.stem != "published"]
    assert files and all({point.task for point in curves.read(file)} == {file.stem} for file in files)
