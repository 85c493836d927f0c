"""What can be checked of the container files without an engine."""

import importlib.metadata
import os
import subprocess

import pytest
import yaml
from harness import REPOSITORY

from prowl.config.reading import read_overrides
from prowl.execution import ray_resources
from prowl.workspace import preparing

INFRA = REPOSITORY / "infra"
SERVICES = yaml.safe_load((INFRA / "compose.yaml").read_text())["services"]
CLUSTER = list(yaml.safe_load_all((INFRA / "kuberay.yaml").read_text()))[-1]["spec"]


def test_compose_publishes_on_loopback_and_gives_workers_no_storage(tmp_path):
    assert {port.split(":")[0] for each in SERVICES.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    assert set(SERVICES["worker"]["environment"]) == {"RAY_AUTH_MODE", "RAY_AUTH_TOKEN"}
    settings = SERVICES["head"]["environment"]["PROWL_SETTINGS"].removesuffix("${PROWL_SETTINGS:-}").split()
    assert preparing.choose(tmp_path, None, read_overrides(settings)).resolve().ray.address == "auto"


def test_the_kuberay_cluster_is_large_enough_for_its_own_settings(tmp_path):
    (head,), (group,) = CLUSTER["headGroupSpec"]["template"]["spec"]["containers"], CLUSTER["workerGroupSpecs"]
    _, preset, *settings = next(each["value"] for each in head["env"] if each["name"] == "PROWL_SETTINGS").split()
    need = ray_resources.self_play(preparing.choose(tmp_path, preset, read_overrides(settings)).resolve())
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert need.gpus == group["replicas"] * limits["nvidia.com/gpu"] and need.cpus <= group["replicas"] * limits["cpu"]
    assert CLUSTER["rayVersion"] == importlib.metadata.version("ray")


@pytest.mark.parametrize(
    ("exists", "calls"), [(False, ["init a=* b=2"] * 2 + ["up --port 1"]), (True, ["up --port 1"])]
)
def test_the_head_waits_for_its_workers_and_leaves_an_old_workspace_alone(tmp_path, exists, calls):
    refuses_once = 'echo "$@" >> calls; [ "$1" = up ] || [ "$(wc -l < calls)" -gt 1 ]'
    for name, body in (("prowl", refuses_once), ("sleep", "")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / ("workspace.json" if exists else "a=file")).touch()
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PROWL_WORKSPACE": str(tmp_path), "PROWL_SETTINGS": "a=* b=2"}
    subprocess.run(["sh", INFRA / "head.sh", "--port", "1"], env=env, cwd=tmp_path, check=True)
    assert (tmp_path / "calls").read_text().splitlines() == calls
