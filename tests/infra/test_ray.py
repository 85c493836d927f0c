"""The private Ray of a run."""

import os
import subprocess
import sys

import psutil
from harness import survivors, wait_for

LISTENING = """
import ray, psutil
from infra import ray_cluster

with ray_cluster.connected(None):
    ray.get(ray.remote(lambda: 0).remote())
    own = psutil.Process()
    sockets = [each for process in (own, *own.children(recursive=True)) for each in process.net_connections()]
    print(*{each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"})
"""


def test_it_listens_on_loopback_even_if_ray_was_imported_first():
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_ENABLE")}
    done = subprocess.run([sys.executable, "-c", LISTENING], env=env, capture_output=True, text=True, check=True)
    assert set(done.stdout.split()) - {"::1"} == {"127.0.0.1"}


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
