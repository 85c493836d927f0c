"""The pages that are drawn from the code are true of it."""

import ast
import re
import runpy

import pytest
from harness import REPOSITORY

PAGES = runpy.run_path(str(REPOSITORY / "docs/generate.py"))["PAGES"]


@pytest.mark.parametrize("page", PAGES)
def test_a_generated_page_is_current(page):
    assert (REPOSITORY / "docs" / page).read_text("utf-8") == PAGES[page](), "Run: python docs/generate.py"


def test_troubleshooting_quotes_real_messages():
    files = [
        file for package in ("agents", "infra", "prowl", "world_model") for file in (REPOSITORY / package).rglob("*.py")
    ]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    strings = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    quoted = re.findall(r"(?m)^\| `(.+?)` \|", (REPOSITORY / "docs/troubleshooting.md").read_text("utf-8"))
    assert quoted
    assert [part for message in quoted for part in message.split("…") if part.strip() not in strings] == []
