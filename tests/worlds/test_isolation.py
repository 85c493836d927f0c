"""A simulator in a Python of its own."""

import os
import subprocess
import sys
import time
import venv
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
from harness import SUPPORT, reference

from prowl.errors import ConfigError, ReferenceFault
from prowl.worlds.loading.isolation import interpreter
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import Attempt, Game, record

_LIBRARIES = ("numpy", "gymnasium", "pettingzoo", "cloudpickle", "farama_notifications", "typing_extensions")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An environment with the simulators' libraries and nothing else. PROWL_TEST_PYTHON may name an older one."""
    if given := os.environ.get("PROWL_TEST_PYTHON"):
        return given
    venv.create(folder := tmp_path_factory.mktemp("environment"), symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for library in _LIBRARIES:
        origin = Path(find_spec(library).origin)
        for path in origin.parents[origin.stem == "__init__"].glob(f"{library}*"):
            (packages / path.name).symlink_to(path)
    return interpreter(folder.name, folder.parent)


@pytest.fixture(autouse=True)
def no_other_paths(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def all_gone(pids, patience_s=5):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + patience_s
    while any(is_running(int(pid)) for pid in pids.read_text().split()):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


@pytest.mark.parametrize(
    ("name", "settings", "frame_side"),
    [
        ("isolated_worlds:Assorted", {}, 8),
        ("habit_worlds:PaidLate", {}, 0),
        ("habit_worlds:Pair", {}, 0),
        ("habit_worlds:Seedless", {"adapter": "habit_worlds:BeadAdapter"}, 0),
        ("MountainCar-v0", {}, 0),
    ],
)
def test_episodes_are_the_same_as_in_prowls_own_process(python, name, settings, frame_side):
    def play(**more):
        with reference(name, **settings, **more) as opened:
            return opened.spec, record(opened, RandomPlayer(opened.spec), 1, 99, lambda: None, frame_side=frame_side)

    (spec, episode), (own_spec, own) = play(python=python), play()
    assert spec == own_spec and bool(episode.frames) == bool(frame_side)
    np.testing.assert_equal(vars(episode), vars(own))


@pytest.mark.parametrize(
    ("how", "cause"),
    [("raises", "RuntimeError: the solver diverged"), ("crashes", "killed by SIGSEGV"), ("hangs", "it hung")],
)
def test_a_failure_costs_one_episode_and_shows_the_simulators_traceback(python, how, cause, tmp_path):
    kwargs = {"how": how, "pids": str(tmp_path / "pids")}
    with reference("isolated_worlds:Troubled", python=python, kwargs=kwargs, failure_share=0) as opened:
        process = opened.env.env._prowl_process
        attempt = Attempt(opened, Game(RandomPlayer(opened.spec), 1, 99, "random"), 99)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(process, "_timeout_s", 0.5)  # Starting Python may take longer on a busy machine.
            while not attempt.over:
                attempt.step(lambda: None)
        failure = attempt.outcome()
        assert cause in failure.error and (failure.step, len(failure.sound)) == (3, 2)
        assert "isolated_worlds.py" in failure.error and "in solve" in failure.error and "portable" not in failure.error
        assert len(record(opened, RandomPlayer(opened.spec), 2, 99, lambda: None)) == 15
    assert all_gone(tmp_path / "pids")


def test_no_process_outlives_a_run_that_is_killed(python, tmp_path):
    code = f"""
import os, signal, threading
from prowl.worlds.loading.isolation import SimulatorProcess
env = SimulatorProcess({python!r}, {str(SUPPORT)!r}, 0).build(
    "isolated_worlds:Troubled", dict(how="hangs", pids={str(tmp_path / "pids")!r}), None
)
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGKILL)).start()
env.solve()
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == -9
    assert all_gone(tmp_path / "pids")


def test_a_failed_build_gives_the_place_and_points_to_the_setting(python):
    cause = r"(?s)'module' object is not callable.*isolated_worlds.py\", line \d+, in misbuilt.*world\.python="
    for chosen in (None, python):
        with pytest.raises(ReferenceFault, match=cause), reference("isolated_worlds:misbuilt", python=chosen):
            pass


@pytest.mark.parametrize(
    ("name", "chosen", "message"),
    [("CartPole-v1", "/nowhere/python", "can't be run: No such file"), ("arena", sys.executable, "must be unset")],
)
def test_a_python_that_cannot_be_used_is_refused(name, chosen, message):
    with pytest.raises(ConfigError, match=message), reference(name, python=chosen):
        pass
