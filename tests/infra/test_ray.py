"""The private Ray of a run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import REPOSITORY, survivors, wait_for

from infra import ray_cluster
from infra.errors import Interrupted

# Python runs this in each of Ray's processes. It writes down any other host that one asks for, and stops the call.
LOOPBACK_ONLY = """
import os, socket, sys

def refuse_other_hosts(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and args[0].type == socket.SOCK_STREAM and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in (None, "", "localhost", "127.0.0.1", "::1", socket.gethostname()):
        with open(os.path.join(os.path.dirname(__file__), "other_hosts"), "a") as file:
            print(host, file=file)
        raise ConnectionRefusedError(host)

sys.addaudithook(refuse_other_hosts)
"""
REPORT = """
import json, os, ray, psutil
from infra import ray_cluster

with ray_cluster.connected(None):
    guarded = ray.get(ray.remote(lambda: hasattr(__import__("sitecustomize"), "refuse_other_hosts")).remote())
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in processes for socket in process.net_connections() if socket.status == "LISTEN"]
    report = {
        "guarded": guarded,
        "addresses": [socket.laddr.ip.removeprefix("::ffff:") for socket in sockets],
        "programs": [os.path.basename(word) for process in processes for word in process.cmdline()[:3]],
        "resources": ray.cluster_resources(),
        "session": os.path.realpath(ray._private.worker.global_worker.node.get_session_dir_path()),
    }
print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def private_ray(tmp_path_factory):
    """Starts Ray once, with a TMPDIR that is too long for a socket, and returns that folder and what was seen."""
    (folder := tmp_path_factory.mktemp("ray") / ("scratch-" * 15)).mkdir()
    (folder / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_ENABLE", "RAY_TMPDIR"))}
    env |= {"TMPDIR": str(folder), "PYTHONPATH": os.pathsep.join([str(folder), str(REPOSITORY)])}
    done = subprocess.run([sys.executable, "-c", REPORT], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder, json.loads(done.stdout.splitlines()[-1])


def test_it_listens_on_loopback_even_if_ray_was_imported_first(private_ray):
    assert set(private_ray[1]["addresses"]) - {"::1"} == {"127.0.0.1"}


def test_it_asks_no_cloud_where_it_is(private_ray):
    folder, report = private_ray
    assert report["guarded"] and not (folder / "other_hosts").exists()
    assert "raylet" in report["programs"] and "dashboard.py" not in report["programs"]


def test_it_starts_with_a_long_tmpdir_and_keeps_its_files_there(private_ray):
    folder, report = private_ray
    assert Path(report["session"]).parent == folder.resolve() / "ray" and not Path(report["session"]).exists()


def test_its_object_store_grows_with_the_machine(private_ray):
    resources = private_ray[1]["resources"]
    free = resources["memory"] + resources["object_store_memory"]
    assert resources["object_store_memory"] >= min(0.25 * free, 2 * 10**9)


def test_what_was_started_just_before_a_kill_is_ended():
    code = (
        "import os, subprocess\nfrom infra import reaper\nwith reaper.scratch_folder() as folder:\n"
        "    print(subprocess.Popen(['sleep', '600'], cwd=folder, start_new_session=True).pid, folder, flush=True)\n"
        "    input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        pid, folder = owner.stdout.readline().split()
        started = psutil.Process(int(pid))
        owner.kill()
    wait_for(lambda: not survivors([started]) and not os.path.exists(folder), 30)


def test_a_slow_start_is_an_outage(monkeypatch):
    def time_out(**options):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", time_out)
    monkeypatch.setattr("ray.shutdown", lambda: None)  # Other tests may share this process's Ray.
    with pytest.raises(Interrupted, match="too slow to start"), ray_cluster.connected(None):
        pass
