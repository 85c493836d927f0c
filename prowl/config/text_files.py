"""Reads the small text and YAML files that people write by hand.

Every YAML scalar stays text, so that a schema gives it its type. YAML itself would read `no` as false and `0010` as 8.
"""

import io
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet
import yaml

from prowl.errors import ConfigError

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 12
MAX_VALUES = 20_000
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")


class Scalar(str):
    """The text of a YAML scalar, which remembers its line and whether it was quoted."""

    line = 0
    quoted = False


def detect_encoding(data: bytes) -> str:
    """Returns a form of Unicode if the bytes fit one, and otherwise Windows-1252."""
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_UNICODE, no_match_encoding=None)
    return (found["encoding"] or "cp1252").lower()


def read_text(path: Path, what: str = "config file", limit: int = MAX_FILE_BYTES) -> str:
    """Returns the text of a small file, in whatever encoding an editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"The {what} {path} can't be read: {error.strerror}.") from None
    if len(data) > limit:
        raise ConfigError(f"The {what} {path} is over the limit of {limit // 1024:,} KiB.")
    return io.TextIOWrapper(io.BytesIO(data), detect_encoding(data), errors="replace").read()


def parse_yaml(text: str) -> Any:
    """Returns the root node of a YAML document, or None if it is empty."""
    try:
        return yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"This isn't valid YAML{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise ConfigError("This isn't a text file.") from None
    except RecursionError:
        raise ConfigError(f"Settings nest deeper than the limit of {MAX_DEPTH}.") from None


@contextmanager
def yaml_file(path: Path, saved: str, example: str) -> Iterator[Any]:
    """Yields the file's mapping node, or None if it is empty. An error raised inside gets the file's name."""
    try:
        # Editors put in tabs and no-break spaces that look like the spaces YAML needs.
        text = re.sub(
            r"(?m)^[ \t\xa0]+|[ \t\xa0]+$|(?<=:)[\t\xa0]+",
            lambda found: found[0].replace("\xa0", " ").expandtabs(4),
            saved,
        )
        node = parse_yaml(re.sub(r"(?m)^```\w*$", "", text))  # It may be pasted from Markdown, with its fence.
        if node is not None and not isinstance(node, yaml.MappingNode):
            raise ConfigError(f"It must hold `key: value` lines, such as `{example}`.")
        yield node
    except ConfigError as error:
        hint = " It indents with both tabs and spaces: use only spaces." if "\n\t" in saved and "\n " in saved else ""
        raise ConfigError(f"{path}: {error}{hint}") from None


def pairs_of(node: yaml.MappingNode) -> dict[str, Any]:
    """Returns the nodes of a mapping by their keys, and refuses a key that is set twice."""
    pairs: dict[str, Any] = {}
    for name, value in node.value:
        if not isinstance(name, yaml.ScalarNode):
            raise ConfigError(f"The key at line {name.start_mark.line + 1} isn't a name.")
        if (key := _scalar(name)) in pairs:
            raise ConfigError(f"{key!r} is set twice, the second time at line {key.line}.")
        pairs[key] = value
    return pairs


def to_data(root: Any, max_values: int = MAX_VALUES) -> Any:
    """Turns a YAML node into dicts, lists and `Scalar`s. Aliases can't make it endless."""
    count = itertools.count()

    def convert(node: Any, key: str, depth: int) -> Any:
        if depth > MAX_DEPTH + 1 or next(count) > max_values:
            raise ConfigError(f"{key or 'A value'} is over the limits of {MAX_DEPTH} levels and {max_values:,} values.")
        if isinstance(node, yaml.MappingNode):
            return {name: convert(value, name, depth + 1) for name, value in pairs_of(node).items()}
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, key, depth + 1) for item in node.value]
        return _scalar(node)

    return {} if root is None else convert(root, "", 0)


def _scalar(node: yaml.ScalarNode) -> Scalar:
    scalar = Scalar(node.value)
    scalar.line, scalar.quoted = node.start_mark.line + 1, bool(node.style)
    return scalar
