"""Several instances of the reference, its code on other machines, and calls that never return."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness import reference, runtime

from benchmarks.faults import audit
from prowl.config.world import WorldConfig
from prowl.errors import ConfigError, ReferenceFault
from prowl.execution.instances import shipping
from prowl.execution.instances.scheduling import InProcess, play
from prowl.stages.sequence import run_all
from prowl.workspace import ledger
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import Game, record


class Threads:
    window = 6

    def submit(self, game, limit, meter, stop):
        def alone():
            with reference("toy_worlds:Echo") as opened:
                return record(opened, RandomPlayer(opened.spec), game.seed, limit, lambda: meter.take(1))

        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(alone)
        future.done = lambda: False  # so that the window fills
        return future


@pytest.mark.parametrize(("allowance", "needs"), [(1, 1), (50, 1), (61, 1), (61, 20)])
def test_games_of_unknown_length_are_cut_alike_by_one_instance_and_by_many(allowance, needs):
    with reference("toy_worlds:Echo") as opened:
        found = []
        for instances in (InProcess(opened), Threads()):
            games = (Game(RandomPlayer(opened.spec), seed, 8, "random", needs) for seed in range(99))
            meter = ledger.Meter(lambda steps: None, 1000)
            with closing(play(instances, games, meter, allowance)) as played:
                found.append([(each.seed, len(each)) for _, each in played])
            assert allowance - needs < 1000 - meter.available == sum(steps for _, steps in found[-1]) <= allowance
    assert found[0] == found[1]


def test_two_instances_give_the_digests_and_the_ledger_of_one(tmp_path, ray_session):
    for workers in (1, 2):
        settings = ["world.name=arena", "world.kwargs={heroes: 1, monsters: 1}", "mining.lookahead=2"]
        with runtime(tmp_path / str(workers), *settings, f"world.workers={workers}", "budget.real_steps=480") as opened:
            run_all(opened)
    assert audit.contents(tmp_path / "1") == audit.contents(tmp_path / "2")
    assert audit.step_counts(tmp_path / "1").counted == audit.step_counts(tmp_path / "2").counted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_code_is_shipped_without_secrets_workspaces_or_what_is_ignored(tmp_path, encoding):
    wanted = {"sim/__init__.py", "helper.py", "maps/höhle 1.json"}
    for name in (
        *wanted,
        ".env",
        "s3.env",
        ".git/config",
        "runs/workspace.json",
        "env/pyvenv.cfg",
        "data/big",
        "a.mp4",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".prowlignore").write_text("# large\r\ndata/ \r\n\r\n*.mp4", encoding)
    assert shipped(tmp_path) == wanted


def shipped(folder, name="sim:make", policies=()):
    """Returns the files that a worker can read."""
    code = shipping.code_of(WorldConfig(name), folder, shared_files=False, policies=policies)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        with code.installed() as copy:
            assert copy != folder
            return {str(each.relative_to(copy)) for each in copy.rglob("*") if each.is_file()}


@pytest.mark.parametrize("repository", [False, True])
def test_keys_and_what_git_ignores_and_links_that_leave_are_not_shipped(tmp_path, repository, caplog):
    folder = tmp_path / "project"
    sent = {"sim.py": "password = input()", "tokens.py": "", "maps/city.json": "{}", "build/engine.so": ""}
    kept = {
        **dict.fromkeys(["credentials.json", "key.pem", "id_rsa", "secrets/db.txt", "notes.log", "maps/draft"], ""),
        **dict.fromkeys(["build/cache", "runs/best.zip", "../home/.ssh/deploy"], ""),
        "deploy": "-----BEGIN OPENSSH PRIVATE KEY-----",
        "service.yaml": "api_key: made-up-key",
        ".gitignore": "*.log\nbuild/\nruns",
        "maps/.gitignore": "/draft",
        ".prowlignore": "!build/engine.so",
    }
    for name, text in (sent | kept).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    links = {"map.json": "maps/city.json", "alias": "id_rsa", "away": "../home", "one": "../home/.ssh/deploy"}
    for name, target in links.items():
        (folder / name).symlink_to(folder / target)
    if repository:
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    with caplog.at_level("INFO", shipping.__name__):
        assert shipped(folder) == {*sent, "map.json"}
    assert "maps/city.json" in caplog.messages[-1] and "away, credentials.json" in caplog.messages[0]
    (folder / ".prowlignore").unlink()
    assert shipped(folder, "CartPole-v1", ["runs/best.zip"]) == {"runs/best.zip"}


def test_installed_code_is_not_shipped_and_too_much_is_refused(tmp_path):
    for name in ("arena", "mpe2.simple_tag_v4", "CartPole-v1"):
        assert shipping.code_of(WorldConfig(name), tmp_path, shared_files=False).archives == []
    (tmp_path / "sim.py").touch()
    with (tmp_path / "video.bin").open("wb") as file:
        file.truncate(101 * 2**20)
    with pytest.raises(ConfigError, match=r"video\.bin.*\.prowlignore"):
        shipping.code_of(WorldConfig("sim:make"), tmp_path, shared_files=False)


def test_a_step_that_hangs_is_a_fault_even_if_it_catches_errors():
    with (
        reference("toy_worlds:Faulty", kwargs={"fault": "hangs"}, timeout_s=0.5) as opened,
        pytest.raises(ReferenceFault, match=r"hung in step.*world\.timeout_s"),
    ):
        record(opened, RandomPlayer(opened.spec), 0, 5, lambda: None)


def test_a_native_call_that_never_returns_ends_the_process_with_a_message():
    code = """
import ctypes, signal
from infra.watchdog import watchdog
with watchdog(0.3, "It hung.") as dog, dog.watching():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    ctypes.PyDLL(None).sleep(100)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (-9, "It hung.\n")
