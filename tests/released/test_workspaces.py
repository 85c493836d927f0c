"""Each archive here is a workspace that a release wrote, with what that release answered about it."""

import json
import tarfile
from pathlib import Path

import pytest
from harness import TINY
from released import answers

from prowl.config.reading import read_overrides
from prowl.errors import ConfigError
from prowl.operations.maintenance.verifying import verify
from prowl.stages import sequence
from prowl.stages.runtime import open_runtime
from prowl.workspace import cycles, preparing


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def test_a_released_workspace_opens_whole_and_trains_on(archive, tmp_path, ray_session):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    then, now = json.loads((tmp_path / "answers.json").read_text()), answers(tmp_path)
    for name, action in then.pop("actions").items():
        assert now["actions"][name] == pytest.approx(action, abs=1e-4)
    for key, answer in then.items():  # Older archives answer fewer questions.
        assert now[key] == (pytest.approx(answer, abs=1e-4) if key in ("seen", "trace") else answer), key

    with pytest.raises(ConfigError, match="has begun"):
        preparing.choose(tmp_path, None, {"seed": 77})
    more = preparing.choose(tmp_path, None, read_overrides([*TINY, "cycles=2", "budget.real_steps=900"]))
    with open_runtime(tmp_path, more, print) as runtime:
        sequence.run_all(runtime)
        assert cycles.completed(runtime.workspace) == 2
        assert verify(runtime.workspace, lambda *_: None)["ok"]
