"""A workspace keeps digests of the simulator's own source, so that an edit is noticed wherever it is.

Comments, docstrings and layout don't count. Nor does code beside the simulator that it doesn't use, such as a policy.
"""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from prowl.imports import PACKAGES, ROOT

FILE = "simulator-source.json"  # in the workspace


def digests(definitions: Iterable[tuple[str, str, str]]) -> dict[str, str]:
    """Takes the module, the file and the name of each class or factory, and follows their imports.

    It returns a digest for each module that is the user's own.
    """
    names: dict[tuple[str, Path], set[str]] = {}
    for module, path, name in definitions:
        names.setdefault((module, Path(path)), set()).add(name)
    found, whole = dict[str, str](), set[str]()
    waiting: list[tuple[str, Path, set[str] | None]] = [(*key, wanted) for key, wanted in names.items()]
    while waiting:
        module, file, wanted = waiting.pop()
        if module in whole or not _is_users_own(module, file):
            continue
        if wanted is None:
            whole.add(module)
        code = file.read_bytes()
        with suppress(SyntaxError):  # It may be written for a newer Python.
            statements = _used(ast.parse(code).body, wanted)
            code = ast.unparse(_WithoutDocstrings().visit(ast.Module(statements, []))).encode()
            waiting += ((*imported, None) for imported in _imported(statements, module, file))
        found[module] = hashlib.sha256(code).hexdigest()
    return found


def edited(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(module for module in before.keys() & now.keys() if before[module] != now[module])


def _is_users_own(module: str, file: Path) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(file.parts) or module.partition(".")[
        0
    ] in sys.stdlib_module_names
    prowls = any(file.is_relative_to(ROOT / package) for package in (*PACKAGES, "prowl"))
    return file.suffix == ".py" and file.is_file() and not (installed or prowls)


def _used(statements: list[ast.stmt], wanted: set[str] | None) -> list[ast.stmt]:
    """Returns the statements that the wanted names depend on, or all of them if none are named."""
    if wanted is None:
        return statements
    used = [statement for statement in statements if _changed_by(statement) & {"*", *wanted}]
    mentioned = {node.id for statement in used for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return used if mentioned <= wanted else _used(statements, wanted | mentioned)


def _changed_by(node: ast.AST) -> set[str]:
    """Returns the global names that a statement binds, or whose objects it may change."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.alias(name, asname):
            return {asname or name.partition(".")[0]}
        case ast.If(ast.Compare(ast.Name("__name__"))):
            return set()
        case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
            return {name}
    return set().union(*map(_changed_by, ast.iter_child_nodes(node)))


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


def _imported(statements: list[ast.stmt], module: str, file: Path) -> Iterator[tuple[str, Path]]:
    """Yields the modules that these statements import from the folder that holds this module's top package."""
    package = module.split(".") if file.stem == "__init__" else module.split(".")[:-1]
    home = file.parents[len(package)]
    for node in (node for statement in statements for node in ast.walk(statement)):
        paths = [alias.name.split(".") for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base = [*base, *filter(None, (node.module or "").split("."))]
            paths = [base, *([*base, alias.name] for alias in node.names)]
        for parts in filter(None, paths):
            candidates = home.joinpath(*parts).with_suffix(".py"), home.joinpath(*parts, "__init__.py")
            yield from ((".".join(parts), candidate) for candidate in candidates if candidate.is_file())
