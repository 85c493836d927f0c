"""The docs' code blocks and links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import forked
import pytest
from harness import PROWL, REPOSITORY, prowl
from recordings import read, saved

from prowl.compiling.loop import evaluate_candidate
from prowl.config.layers import Choices
from prowl.config.reading import read_file
from prowl.config.schema import CompileConfig
from prowl.config.world import WorldConfig
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.reference import open_reference

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


TUTORIAL = REPOSITORY / "docs/tutorial.md"
RECORDINGS = REPOSITORY / "docs/recordings.md"
LIBRARY = REPOSITORY / "docs/library.md"  # tests/library/conftest.py runs its blocks in order.
FIRST_RUN = (REPOSITORY / "examples/first_run.py").read_text()  # test_installation.py runs it from a wheel.


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    pages = [each for each in PAGES if each not in (TUTORIAL, RECORDINGS, LIBRARY)]
    found = ((page, code) for page in pages for code in pattern.findall(page.read_text()))
    return [pytest.param(code, id=page.name) for page, code in found if code != FIRST_RUN]


def run(command, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env.pop("PROWL_WORKSPACE", None)
    if command[0] == "sh":
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    else:
        done = forked.run(command, folder, env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(code, folder):
    (script := folder / "block.py").write_text(code)
    return run([script], folder)


def follow(text, folder):
    """Runs a page's blocks in order, and returns what they print. Plain `prowl` commands need no shell."""
    printed = ""
    for language, code in re.findall(r"(?s)```(sh|python)\n(.*?)```", text):
        if language == "python":
            printed += run_python(code, folder)
        elif re.fullmatch(r"(prowl [\w .=@-]+\n)+", code):
            printed += "".join(run([PROWL, *line.split()[1:]], folder) for line in code.splitlines())
        else:
            printed += run(["sh", "-e", "-c", code], folder)
    return printed


def test_the_tutorial_ends_with_agents_that_swing_up(tmp_path):
    assert int(follow(TUTORIAL.read_text().partition("## 2.")[2], tmp_path).split()[-1]) > -400


def test_the_way_from_a_csv_file_to_a_loaded_world(tmp_path):
    shutil.copy(REPOSITORY / "examples/couriers.csv", tmp_path)
    follow(RECORDINGS.read_text(), tmp_path)
    assert "unconfirmed" in (tmp_path / "next.csv").read_text() and (tmp_path / "all.parquet.spec.yaml").exists()


@pytest.mark.parametrize("code", blocks("yml"))
def test_spec_blocks_read_the_example(code, tmp_path):
    assert len(read(saved(tmp_path / "log.csv", (REPOSITORY / "examples/couriers.csv").read_bytes(), code))[1]) == 40


@pytest.mark.parametrize("code", [each for each in blocks("python") if "ENTITIES" in each.values[0]])
def test_a_compiled_worlds_block_passes_its_checks(code):
    assert evaluate_candidate(code, "", CompileConfig(), None).passed


@pytest.mark.parametrize("code", [each for each in blocks("python") if "load_renderer" in each.values[0]])
def test_the_renderers_python_block_runs(code, lit):
    lit.rename(lit.with_name("prowl-workspace"))
    run_python(code, lit.parent)


@pytest.mark.parametrize(
    "code", [each for each in blocks("python") if not re.search("load_renderer|ENTITIES", each.values[0])]
)
def test_python_blocks_run(code, smoke_copy):
    smoke_copy.rename(smoke_copy.with_name("prowl-workspace"))
    if "failures.parquet" in code:
        prowl(smoke_copy.with_name("prowl-workspace"), "failures", "export", 1, "failures.parquet")
    run_python(code, smoke_copy.parent)


@pytest.mark.parametrize("code", blocks("yaml"))
def test_yaml_blocks_are_valid_settings(code, tmp_path):
    (tmp_path / "settings.yaml").write_text(code)
    assert Choices().updated(None, read_file(tmp_path / "settings.yaml")).resolve() != Choices().resolve()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text()) if not leads_somewhere(link)] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_example_adapter_matches_its_simulator():
    config = WorldConfig(name="mpe2.simple_spread_v4", adapter="spread_adapter:SpreadAdapter")
    with open_reference(config, REPOSITORY / "examples") as opened:
        assert len(record(opened, RandomPlayer(opened.spec), 0, 99, lambda: None)) == 25
        assert len(opened.spec.entities) == 6
