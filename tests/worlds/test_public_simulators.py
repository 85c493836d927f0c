"""Every simulator in the table of docs/worlds.md completes a cycle, from the line that the table gives."""

import re
from importlib.util import find_spec

import pytest
from harness import REPOSITORY, runtime

from prowl.stages import sequence
from prowl.workspace import cycles

ROW = re.compile(r"^\| [^|]+ \| (\d+) \| (\w*) *\| `prowl run (world\.name=[^`]+)` \|$", re.MULTILINE)
TABLE = ROW.findall((REPOSITORY / "docs/worlds.md").read_text())
EXTRAS = {"control": "gymnasium_robotics", "grids": "minigrid"}


def test_the_table_has_a_dozen_simulators():
    assert len(TABLE) >= 12


@pytest.mark.slow
@pytest.mark.parametrize(("agents", "extra", "line"), TABLE, ids=[row[2].split()[0][11:] for row in TABLE])
def test_a_public_simulator_completes_a_cycle(agents, extra, line, tmp_path, ray_session):
    if extra and not find_spec(EXTRAS[extra]):
        pytest.skip(f"It needs the extra {extra}.")
    with runtime(tmp_path, *line.split(), "budget.per_cycle=490") as opened:
        sequence.run_all(opened)
        assert len(opened.spec.participants) == int(agents)
        assert cycles.completed(opened.workspace) == 1
        assert not opened.instances.failures.failures
