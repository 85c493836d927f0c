"""Lists a checkout's public names. `python tests/support/public_api.py CHECKOUT` prints them for a release.

A line is `module`, `module:name` or `module:name(parameters)`, and an optional parameter ends in `=`.
"""

import ast
import sys
from pathlib import Path

PACKAGES = ("agents", "infra", "pipelines", "prowl", "world_model")
KEEP_THE_SIGNATURE = ("contextmanager", "staticmethod", "stage", "no_grad", "command", "abstractmethod")


def parameters(function, is_method):
    arguments, decorators = function.args, [ast.unparse(node) for node in function.decorator_list]
    if not all(any(known in decorator for known in KEEP_THE_SIGNATURE) for decorator in decorators):
        return ""
    names = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    names = [name + "=" * (len(names) - index <= len(arguments.defaults)) for index, name in enumerate(names)]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    names += ["*"] * bool(arguments.kwonlyargs) + [argument.arg + "=" * bool(default) for argument, default in keywords]
    return f"({', '.join(names[is_method and 'staticmethod' not in decorators :])})"


def has_default(field):
    value = ast.unparse(field.value) if field.value else ""
    return "default" in value if value.startswith("field(") else bool(value)


def constructor(definition):
    for node in definition.body:
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            return parameters(node, True)
    if definition.bases or not any("dataclass" in ast.unparse(node) for node in definition.decorator_list):
        return ""
    fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
    fields = [node for node in fields if "ClassVar" not in ast.unparse(node) and "init=False" not in ast.unparse(node)]
    return f"({', '.join(node.target.id + '=' * has_default(node) for node in fields)})"


def definitions(body, prefix, in_class=False):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_"):
            yield f"{prefix}{node.name}{parameters(node, in_class)}"
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield f"{prefix}{node.name}{constructor(node)}"
            yield from definitions(node.body, f"{prefix}{node.name}.", True)


def listing(checkout):
    for package in PACKAGES:
        for file in sorted((checkout / package).rglob("*.py")):
            module = ".".join(file.relative_to(checkout).with_suffix("").parts).removesuffix(".__init__")
            if "migrations" not in module and "__main__" not in module:
                yield module
                yield from definitions(ast.parse(file.read_text()).body, f"{module}:")


if __name__ == "__main__":
    print(*listing(Path(sys.argv[1])), sep="\n")
