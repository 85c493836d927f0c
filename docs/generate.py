"""Writes the reference pages from the code: `python docs/generate.py`."""

import ast
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import prowl
from prowl.config.layers import FIXED, Choices
from prowl.config.presets import DEFAULT, PRESETS
from prowl.config.reading import FIELDS
from world_model.families import FAMILIES

DOCS = Path(__file__).resolve().parent
NOTICE = "<!-- docs/generate.py writes this page from the code. Don't edit it. -->"
ADAPTERS, ERRORS = "prowl.worlds.adapter", "prowl.errors"
Definition = ast.FunctionDef | ast.ClassDef


FIRST = """
world.name world.kwargs world.python world.max_steps world.action_repeat world.teams world.workers world.reward
budget.real_steps budget.per_cycle cycles effort seed policies.baseline policies.captures adversary.share promotion.mode
test.episodes store.url logging.tensorboard
""".split()  # noqa: SIM905


def settings_page() -> str:
    """Lists the settings that most people need, and then the others by section, with what a run really uses."""
    lines = [
        f"# Settings\n\n{NOTICE}\n",
        "Give a setting as `key=value`, or in a YAML file. [Commands](commands.md#settings) explains both.\n",
        f"The defaults here are those of the preset `{DEFAULT}`, and other presets' values follow in brackets.",
        "Where they differ by [your world's model](learning.md#which-model-a-world-gets), both are given.",
        "The lengths of training are multiplied by `effort`, unless you set them.",
        "`prowl settings` shows the values that a run has.",
        "A *fixed* setting can't change once a workspace has begun.",
    ]
    shown = {
        family.name: {name: Choices(name, {"model": {"architecture": family.name}}).shown() for name in PRESETS}
        for family in FAMILIES
    }
    others = itertools.groupby((key for key in FIELDS if key not in FIRST), lambda key: key.rpartition(".")[0])
    for section, keys in (("The settings that you need first", FIRST), *((name, list(own)) for name, own in others)):
        lines.append(f"\n## {section}\n\n| Setting | Default | Allowed | Meaning |\n|---|---|---|---|")
        for key in keys:
            about = FIELDS[key].metadata
            allowed = ", ".join(map(_value, about["choices"] or ()))
            allowed += "" if about["low"] is None else f"{about['low']:,} to {about['high']:,}"
            meaning = about["help"].replace("|", "\\|") + " *Fixed.*" * (key in FIXED)
            lines.append(f"| `{key}` | {_defaults(key, shown)} | {allowed} | {meaning} |")
    return "\n".join(lines) + "\n"


def _defaults(key: str, shown: dict[str, dict[str, dict[str, Any]]]) -> str:
    if key == "model.architecture":
        return _value(FIELDS[key].default)
    by_family = {}
    for family, presets in shown.items():
        default = presets[DEFAULT][key]
        others = [f"{name}: {_value(values[key])}" for name, values in presets.items() if values[key] != default]
        by_family[family] = _value(default) + (f" ({', '.join(others)})" if others else "")
    if len(texts := set(by_family.values())) == 1:
        return texts.pop()
    return "<br>".join(f"{family}: {text}" for family, text in by_family.items())


def api_page() -> str:
    """Describes what `prowl` exports, the classes that those return, the entity adapter and the errors."""
    exported = list(filter(None, (_find("prowl", name) for name in prowl.__all__)))
    returned: dict[str, Definition] = {}
    for module, definition in exported:
        returned |= _returned_classes(module, definition)
    adapter = (_find(ADAPTERS, name) for name in _exported(ADAPTERS))
    groups = {
        "Functions and classes in `prowl`": [definition for _, definition in exported],
        "What they return": list(returned.values()),
        f"Entity adapters, in `{ADAPTERS}`": [found[1] for found in adapter if found],
        f"Errors, in `{ERRORS}`": [node for node in _source(ERRORS) if isinstance(node, ast.ClassDef)],
    }
    lines = [f"# The Python API\n\n{NOTICE}\n\nA `ref` names a version, as in `agents@v2` or `world_model@champion`."]
    lines.append("Without a `workspace`, Prowl uses the one in `PROWL_WORKSPACE`, or else `./prowl-workspace`.")
    for title, definitions in groups.items():
        lines.append(f"\n## {title}")
        lines += [f"\n{block}" for definition in definitions for block in _describe(definition)]
    return "\n".join(lines) + "\n"


def _value(value: Any) -> str:
    return "unset" if value in (None, {}) else f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _source(module: str) -> list[ast.stmt]:
    """Parses a module of this checkout. Reading the source is far quicker than importing torch."""
    path = DOCS.parent.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text(encoding="utf-8")).body if file.exists() else []


def _exported(module: str) -> list[str]:
    assignments = (node for node in _source(module) if isinstance(node, ast.Assign))
    return next(ast.literal_eval(node.value) for node in assignments if ast.unparse(node.targets[0]) == "__all__")


def _find(module: str, name: str) -> tuple[str, Definition] | None:
    """Follows imports to the module that defines a function or a class."""
    body = _source(module)
    for node in (*body, *(inner for outer in body if isinstance(outer, ast.If) for inner in outer.body)):
        if isinstance(node, Definition) and node.name == name:
            return module, node
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return _find(str(node.module), name)
    return None


def _returned_classes(module: str, definition: Definition) -> dict[str, Definition]:
    returns = definition.returns if isinstance(definition, ast.FunctionDef) else None
    found = (_find(module, name) for name in re.findall(r"\w+", ast.unparse(returns) if returns else ""))
    return {f"{home}:{node.name}": node for home, node in filter(None, found) if node.name not in prowl.__all__}


def _signature(function: ast.FunctionDef) -> str:
    parameters = re.sub(r"^self(, )?", "", ast.unparse(function.args))
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    is_property = any("property" in ast.unparse(decorator) for decorator in function.decorator_list)
    return function.name + ("" if is_property else f"({parameters})") + returns


def _describe(definition: Definition) -> Iterator[str]:
    yield f"### `{definition.name}`"
    if isinstance(definition, ast.FunctionDef):
        yield f"```py\n{_signature(definition)}\n```"
    yield from filter(None, [ast.get_docstring(definition)])
    members = []
    for node in definition.body if isinstance(definition, ast.ClassDef) else ():
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node).startswith("_"):
            members.append(f"- `{ast.unparse(node)}`")
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            members.append(f"- `{_signature(node)}` {' '.join((ast.get_docstring(node) or '').split())}".rstrip())
    yield from filter(None, ["\n".join(members)])


PAGES = {"settings.md": settings_page, "api.md": api_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (DOCS / page).write_text(write(), encoding="utf-8")
