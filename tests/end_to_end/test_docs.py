"""The docs' code blocks and links."""

import re
import subprocess
import sys

import pytest
from harness import REPOSITORY, prowl

from prowl.config.layers import Choices
from prowl.config.reading import read_file
from prowl.config.schema import WorldConfig
from prowl.worlds.players import RandomPlayer
from prowl.worlds.recording import record
from prowl.worlds.reference import open_reference

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [pytest.param(code, id=page.name) for page in PAGES for code in pattern.findall(page.read_text())]


@pytest.mark.parametrize("code", [each for each in blocks("python") if "load_renderer" in each.values[0]])
def test_the_renderers_python_block_runs(code, lit):
    lit.rename(lit.with_name("prowl-workspace"))
    subprocess.run([sys.executable, "-c", code], cwd=lit.parent, check=True)


@pytest.mark.parametrize("code", [each for each in blocks("python") if "load_renderer" not in each.values[0]])
def test_python_blocks_run(code, smoke_copy):
    smoke_copy.rename(smoke_copy.with_name("prowl-workspace"))
    if "failures.parquet" in code:
        prowl(smoke_copy.with_name("prowl-workspace"), "failures", "export", 1, "failures.parquet")
    subprocess.run([sys.executable, "-c", code], cwd=smoke_copy.parent, check=True)


@pytest.mark.parametrize("code", blocks("yaml"))
def test_yaml_blocks_are_valid_settings(code, tmp_path):
    (tmp_path / "settings.yaml").write_text(code)
    assert Choices().updated(None, read_file(tmp_path / "settings.yaml")).resolve() != Choices().resolve()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [each for each in targets if not (page.parent / each).exists()] == []


def test_the_example_adapter_matches_its_simulator():
    config = WorldConfig(name="mpe2.simple_spread_v4", adapter="spread_adapter:SpreadAdapter")
    with open_reference(config, REPOSITORY / "examples") as opened:
        assert len(record(opened, RandomPlayer(opened.spec), 0, 99, lambda: None)) == 25
        assert len(opened.spec.entities) == 6
