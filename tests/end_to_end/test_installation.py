"""Prowl installed outside the checkout. Its dependencies are borrowed from this environment."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from harness import REPOSITORY, TINY

SIMULATOR = "import gymnasium\n\ndef make():\n    return gymnasium.make('CartPole-v1')\n"


def install(folder, requirement):
    venv.create(folder)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    command = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile", requirement]
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parent.parent))
    subprocess.run([folder / "bin" / "python", "-m", "pip", *command], check=True)
    return package_files(packages)


def package_files(folder):
    files = (file for file in folder.glob("*/**/*") if file.suffix in (".css", ".html", ".js", ".py"))
    return {file.relative_to(folder): file.read_bytes() for file in files}


def test_a_wheel_and_a_git_url_work_beside_a_users_agents_module(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        REPOSITORY, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "prowl-workspace", "build")
    )
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -q -m test"):
        subprocess.run(["git", *command.split()], cwd=source, check=True)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source], check=True
    )
    from_wheel = install(tmp_path / "wheel", next(tmp_path.glob("*.whl")))
    assert install(tmp_path / "git", f"git+{source.as_uri()}") == from_wheel
    packages = ("agents", "infra", "pipelines", "prowl", "world_model")
    assert from_wheel.keys() == {path for path in package_files(source) if path.parts[0] in packages}

    (home := tmp_path / "home").mkdir()
    (home / "agents.py").write_text(SIMULATOR)
    command = [
        tmp_path / "wheel" / "bin" / "prowl",
        "run",
        "--preset",
        "smoke",
        *TINY,
        "world.name=agents:make",
        "agents.runners=1",
    ]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Cycle 1 complete" in done.stderr

    example = (REPOSITORY / "examples/first_run.py").read_text()
    assert len(example.splitlines()) <= 8 and '"quick"' in example
    code = example.replace('"quick"', '"smoke"') + "print(rewards.shape, prowl.__file__)"
    done = subprocess.run(
        [tmp_path / "wheel/bin/python", "-c", code], cwd=home, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert f"(256,) {tmp_path / 'wheel'}" in done.stdout and "can't be compiled" not in done.stderr
