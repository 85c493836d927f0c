"""The table of moves keeps old names working."""

import importlib
import pkgutil
import subprocess
import sys

import pytest

import prowl
from prowl.moves import MOVES, current_name


def test_an_old_module_is_the_new_one_and_warns(monkeypatch):
    from prowl.workspace import ledger

    monkeypatch.delitem(sys.modules, "prowl.ledger", raising=False)
    monkeypatch.delitem(vars(prowl), "ledger", raising=False)
    with pytest.warns(DeprecationWarning, match="Use prowl.workspace.ledger") as caught:
        assert prowl.ledger is ledger
        assert importlib.import_module("prowl.ledger") is ledger
    assert caught[0].filename == __file__ and ledger.__spec__.name == "prowl.workspace.ledger"


def test_patching_an_old_name_patches_the_new_one(monkeypatch):
    from prowl.bench.cli import compiling

    before = compiling.bench
    with pytest.warns(DeprecationWarning), monkeypatch.context() as patch:
        patch.setattr("prowl.cli.compiling.bench", print)
        assert compiling.bench is print
    assert compiling.bench is before


def test_an_old_module_still_runs_with_python_m():
    done = subprocess.run([sys.executable, "-m", "infra.trial.mounts"], capture_output=True, text=True)
    assert "prowl/bench/rigs/mounts.py" in done.stderr and "No module named" not in done.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_row_leads_to_something():
    for old, new in MOVES.items():
        module, _, name = old.partition(":")
        if not name:
            assert importlib.util.find_spec(current_name(module)), old
        elif name != "*" and "." not in name:
            assert pkgutil.resolve_name(old) is pkgutil.resolve_name(new), old
