"""What can be checked of the container files without an engine."""

import importlib.metadata
import os
import subprocess
import sys

import jsonschema
import kubernetes_validate
import pytest
import yaml
from harness import REPOSITORY

from prowl.config.reading import read_overrides
from prowl.execution import ray_resources
from prowl.workspace import preparing

INFRA = REPOSITORY / "infra"
SERVICES = yaml.safe_load((INFRA / "compose.yaml").read_text())["services"]
CLAIM, MANIFEST = yaml.safe_load_all((INFRA / "kuberay.yaml").read_text())
CLUSTER = MANIFEST["spec"]


def test_compose_publishes_on_loopback_and_gives_workers_no_storage(tmp_path):
    assert {port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert set(SERVICES["worker"]["environment"]) == {"RAY_AUTH_MODE", "RAY_AUTH_TOKEN"}
    settings = SERVICES["head"]["environment"]["PROWL_SETTINGS"].removesuffix("${PROWL_SETTINGS:-}").split()
    assert preparing.choose(tmp_path, None, read_overrides(settings)).resolve().ray.address == "auto"


def test_compose_builds_its_image_once_and_makes_its_bucket():
    assert [name for name, service in SERVICES.items() if "build" in service] == ["head"]
    head, worker = SERVICES["head"], SERVICES["worker"]
    assert (worker["image"], worker["pull_policy"], worker["depends_on"]) == (head["image"], "never", ["head"])
    settings = dict(word.split("=") for word in head["environment"]["PROWL_SETTINGS"].split() if "=" in word)
    assert f"create_bucket {settings['store.endpoint']} {settings['store.url'][5:]} &&" in head["command"][-1]


def test_kuberay_itself_gives_every_container_the_token():
    assert CLUSTER["authOptions"] == {"mode": "token"}
    for group in (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        # KubeRay leaves a variable alone if it is set, and copies `env` but not `envFrom` to the init container.
        assert not [entry for entry in container.get("env", ()) if entry["name"].startswith("RAY_AUTH")]
        assert "envFrom" not in container or group is CLUSTER["headGroupSpec"]


def fields(*required, **properties):
    return {"type": "object", "required": list(required), "properties": properties, "additionalProperties": False}


def test_the_manifest_fits_kuberays_own_fields():
    """This schema has the fields of KubeRay's CRD that the manifest uses. The next test checks the pods."""
    text, count = {"type": "string"}, {"type": "integer"}
    group = {"rayStartParams": {"type": "object", "additionalProperties": text}, "template": {"type": "object"}}
    sizes = dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), count)
    workers = fields("groupName", "minReplicas", "maxReplicas", "template", groupName=text, **sizes, **group)
    schema = fields(
        "headGroupSpec",
        rayVersion=text,
        authOptions=fields(mode={"enum": ["disabled", "token"]}, secretName=text),
        headGroupSpec=fields("template", **group),
        workerGroupSpecs={"type": "array", "items": workers},
    )
    assert (MANIFEST["apiVersion"], MANIFEST["kind"]) == ("ray.io/v1", "RayCluster")
    jsonschema.validate(CLUSTER, schema)


def test_the_pods_and_the_claim_fit_kubernetes_own_schemas():
    groups = (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"])
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]} for group in groups]
    for resource in (CLAIM, *pods):
        kubernetes_validate.validate(resource, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pods[0] | {"spec": pods[0]["spec"] | {"hostName": "a"}}, "1.34", strict=True)


def test_on_windows_the_command_points_to_wsl():
    code = "import sys; from prowl.cli.entry import main; sys.platform = 'win32'; sys.modules['fcntl'] = None; main()"
    done = subprocess.run([sys.executable, "-c", code, "run"], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "WSL" in line


def test_on_windows_training_from_python_points_to_wsl():
    code = "import sys, prowl; sys.platform = 'win32'; sys.modules['fcntl'] = None; prowl.train"
    last = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last.startswith("prowl.errors.ProwlError") and "WSL" in last


def test_the_kuberay_cluster_is_large_enough_for_its_own_settings(tmp_path):
    (head,), (group,) = CLUSTER["headGroupSpec"]["template"]["spec"]["containers"], CLUSTER["workerGroupSpecs"]
    _, preset, *settings = next(entry["value"] for entry in head["env"] if entry["name"] == "PROWL_SETTINGS").split()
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
