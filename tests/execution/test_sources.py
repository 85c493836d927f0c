"""An edit to the simulator's source is noticed, even where no replayed step reaches it."""

import sys

import pytest
from harness import runtime

from prowl.errors import ReferenceFault
from prowl.execution import probe, sources
from prowl.stages import base

SIMULATOR = '''
"""A bead."""
from habit_worlds import Bead
from edited_parts import wind

LATE, TABLE, UNUSED = 14, {"pay": 1}, None
OTHER = 1

class Sim(Bead):
    def reward(self):
        return TABLE["pay"] * (self.time > LATE) + wind.SPEED

def policy(observation):
    return 1

if __name__ == "__main__":
    TABLE = 5
'''


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "edited_parts").mkdir()
    (tmp_path / "edited_parts/__init__.py").touch()
    (tmp_path / "edited_parts/wind.py").write_text("from .air import DENSITY\nSPEED = 0")
    (tmp_path / "edited_parts/air.py").write_text("DENSITY = 1")
    (tmp_path / "edited_sim.py").write_text(SIMULATOR)
    return tmp_path


@pytest.mark.parametrize(
    ("module", "old", "new", "noticed"),
    [
        ("edited_sim", "> LATE", ">= LATE", True),
        ("edited_sim", "14", "13", True),
        ("edited_sim", "OTHER = 1", 'TABLE["pay"] = 2', True),
        ("edited_sim", "OTHER = 1", "TABLE.update(pay=2)", True),
        ("edited_parts.air", "1", "2", True),
        ("edited_sim", "class Sim(Bead):", 'class Sim(Bead):  # a comment\n    """It is paid late."""\n', False),
        ("edited_sim", "return 1", "return 2", False),
        ("edited_sim", "OTHER = 1", "import os\nOTHER = 2", False),
        ("edited_sim", "TABLE = 5", "TABLE = 6", False),
    ],
)
def test_only_an_edit_to_what_the_simulator_uses_counts(folder, module, old, new, noticed):
    roots, file = [("edited_sim", str(folder / "edited_sim.py"), "Sim")], folder / f"{module.replace('.', '/')}.py"
    before = sources.digests(roots)
    file.write_text(file.read_text().replace(old, new))
    assert sources.edited(before, sources.digests(roots)) == [module] * noticed


def test_a_resumed_run_refuses_an_edit_until_it_is_accepted(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "edited_sim", raising=False)
    with runtime(folder / "workspace", "world.name=edited_sim:Sim") as opened:
        base.captures(opened, 0)
        probe.require_unchanged(opened, 0)
        (folder / "edited_sim.py").write_text(SIMULATOR.replace("14", "13"))
        for _ in range(2):
            with pytest.raises(ReferenceFault, match=r"code of edited_sim was edited.*prowl fork.*delete"):
                probe.require_unchanged(opened, 0)
        (folder / "workspace" / sources.FILE).unlink()
        probe.require_unchanged(opened, 0)
