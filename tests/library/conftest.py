import contextlib
import io
import re
import shutil
from types import SimpleNamespace

import pytest
from harness import REPOSITORY


@pytest.fixture(autouse=True)
def nothing_leaves_this_machine(monkeypatch, tmp_path):
    switches = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    folders = {name: str(tmp_path / "cache") for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR")}
    for name, value in (switches | folders | {"ORT_DISABLE_TELEMETRY": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def page(tmp_path_factory, ray_session):
    """Runs the Python blocks of docs/library.md as one script. It gives their folder, names and output."""
    folder, text = tmp_path_factory.mktemp("library"), (REPOSITORY / "docs/library.md").read_text()
    shutil.copy(REPOSITORY / "examples/extensions.py", folder)
    names = {"__name__": "__main__"}
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        for code in re.findall(r"(?s)```python\n(.*?)```", text):
            exec(code, names)
    # test_infos.py does what the commands that train do, in a world that needs no extra.
    commands = [block for block in re.findall(r"(?s)```sh\n(.*?)```", text) if "prowl run" not in block]
    return SimpleNamespace(folder=folder, printed=printed.getvalue(), commands=commands, names=names)


@pytest.fixture
def trained(page, tmp_path):
    """A copy of the page's workspace with two cycles."""
    return shutil.copytree(page.folder / "pendulum", tmp_path / "pendulum")
