"""What the user docs show works, and so does what those of each release showed.

At a release, `python -m tests.released.test_documented > tests/released/documented-VERSION.txt` keeps its list.
"""

import ast
import importlib
import pkgutil
import re
import runpy
from functools import cache
from pathlib import Path

import pytest
import typer

from benchmarks.__main__ import modules
from prowl.cli.app import app
from prowl.config.reading import FIELDS
from prowl.imports import PACKAGES, ROOT

FOR_DEVELOPERS = ("architecture.md", "development.md")
GENERATED = runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"]
SECTIONS = "|".join({key.partition(".")[0] for key in FIELDS if "." in key})
FILE_ENDINGS = (".py", ".json", ".yaml", ".csv", ".parquet", ".html", ".db", ".onnx", ".zip", ".gif", ".log")


def shown(text):
    """Lists each thing that a page shows as a line, which begins with its kind."""
    blocks = re.findall(r"(?s)```(\w*)\n(.*?)```", text)
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", text))]
    shell = [line for language, code in blocks if language == "sh" for line in code.replace("\\\n", "").splitlines()]
    python = [code for language, code in blocks if language in ("py", "python")]
    found = {f"variable {name}" for name in re.findall(r"\bPROWL_[A-Z_]+[A-Z]", text)}
    for line in spans + shell:
        keys = re.findall(rf"^(?:{SECTIONS})\.[\w.]+$|(?<![\w./-])(?:{SECTIONS})\.[\w.]+(?==)", line)
        found |= {f"setting {key}" for key in keys if not key.endswith(FILE_ENDINGS)}
        for words, rest in re.findall(r"(?:^|[ /])((?:prowl|benchmarks)(?: [a-z]+(?=\s|$))+)([^|&;#]*)", line):
            found |= {f"command {words} {option}".strip() for option in ("", *re.findall(r"--[\w-]+", rest))}
    for code in spans + python:
        found |= {f"name {name}" for name in re.findall(r"(?<![\w./])prowl\.\w+(?:[.:]\w+)*", code)}
        for module, names in re.findall(rf"from ((?:prowl|{'|'.join(PACKAGES)})\S*) import ([\w, ]+)", code):
            found |= {f"name {module}.{name.split()[0]}" for name in names.split(",")}
    return {line for line in found if not line.endswith(FILE_ENDINGS)}


def api(page):
    """Lists the functions, classes, members and parameters on the page of the Python API."""
    found = set()
    for name, body in re.findall(r"(?s)### `(\w+)`(.*?)(?=\n##|$)", page):
        found.add(f"api {name}")
        for member, parameters in re.findall(r"(?m)^(?:- `|```py\n)(\w+)(\(.*?\)(?= ->))?", body):
            owner = name if member == name else f"{name}.{member}"
            nodes = ast.walk(ast.parse(f"def signature{parameters or '()'}: ..."))
            found |= {f"api {owner}", *(f"api {owner}({node.arg})" for node in nodes if isinstance(node, ast.arg))}
    return found


def user_docs(checkout):
    pages = [checkout / "README.md", *(checkout / "docs").glob("*.md")]
    return {page.name: page.read_text("utf-8") for page in sorted(pages) if page.name not in FOR_DEVELOPERS}


@cache
def present_api():
    return api(GENERATED["api.md"]())


@cache
def source():
    endings = (".py", ".sh", ".yaml")
    files = (file for package in ("prowl", *PACKAGES) for file in (ROOT / package).rglob("*") if file.suffix in endings)
    return "\n".join(file.read_text("utf-8") for file in files)


@cache
def program(name):
    if name == "prowl":
        return typer.main.get_command(app)
    benchmarks = typer.Typer()
    for benchmark, module in modules().items():
        benchmarks.command(benchmark)(importlib.import_module(module).command)
    benchmarks.command("speed")(pkgutil.resolve_name("prowl.cli.bench:speed"))
    return typer.main.get_command(benchmarks)


def is_command(line):
    name, *words = line.split()
    command = program(name)
    while words and hasattr(command, "commands") and not words[0].startswith("--"):
        if not (command := command.commands.get(words.pop(0))):
            return False
    options = {"--help", *(option for each in command.params for option in (*each.opts, *each.secondary_opts))}
    return all(word in options for word in words if word.startswith("--"))


def is_name(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def is_setting(key):
    return any(f"{key}.".startswith(f"{field}.") or field.startswith(f"{key}.") for field in FIELDS)


def broken(lines):
    checks = {
        "api": lambda entry: f"api {entry}" in present_api(),
        "command": is_command,
        "name": is_name,
        "setting": is_setting,
        "variable": lambda name: name in source(),
    }
    return [line for line in sorted(lines) if not checks[line.partition(" ")[0]](line.partition(" ")[2])]


def test_what_the_user_docs_show_exists():
    pages = {name: text for name, text in user_docs(ROOT).items() if name not in GENERATED}
    assert {name: lines for name, text in pages.items() if (lines := broken(shown(text)))} == {}


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("documented-*.txt")), ids=lambda file: file.stem)
def test_what_a_release_showed_still_exists(file):
    advice = f"If users gain from the break, give its upgrade step in CHANGELOG.md and delete its line in {file.name}."
    assert broken(file.read_text().splitlines()) == [], advice


def test_the_checks_notice_each_kind_of_break():
    page = "`prowl run --preset smoke --hurry budget.steps=9`, `prowl models burn`, `seed`, `PROWL_NOTHING` and\n"
    page += "```python\nfrom prowl.errors import ProwlError, Oops\nprowl.load_all()\n```\n"
    reference = "### `load_world`\n\n```py\nload_world(ref: str, colour: int=1) -> Env\n```\n"
    assert broken(shown(page) | api(reference)) == [
        "api load_world(colour)",
        "command prowl models burn",
        "command prowl run --hurry",
        "name prowl.errors.Oops",
        "name prowl.load_all",
        "setting budget.steps",
        "variable PROWL_NOTHING",
    ]


if __name__ == "__main__":
    docs = user_docs(ROOT)
    print(*sorted(api(docs["api.md"]).union(*map(shown, docs.values()))), sep="\n")
