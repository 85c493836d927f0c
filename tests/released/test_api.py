"""Each `api-*.txt` here lists a release's public names. A program that uses them must keep working."""

import importlib
import importlib.util
import inspect
from functools import reduce
from pathlib import Path

import pytest

ONLY_FOR_ITS_SIDE_EFFECTS = "prowl.bench.preloaded"  # Importing it changes the environment.


def check(line):
    name, has_parameters, listed = line.removesuffix(")").partition("(")
    module, _, path = name.partition(":")
    if module == ONLY_FOR_ITS_SIDE_EFFECTS:
        assert importlib.util.find_spec(module)
        return
    found = reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))
    if not has_parameters:
        return
    signature = inspect.signature(found)
    if "." in path and next(iter(signature.parameters), "") == "self":
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    positional, _, keywords = ([name for name in part.split(", ") if name] for part in listed.partition("*"))
    names, keyword_names = ([name.rstrip("=") for name in group] for group in (positional, keywords))
    signature.bind(**{name: None for name in positional + keywords if not name.endswith("=")})
    signature.bind(**dict.fromkeys(names + keyword_names))
    bound = signature.bind(*names, **dict.fromkeys(keyword_names)).arguments
    if any(bound.get(name, name) != name for name in names):
        raise TypeError("its parameters are in another order, so put new ones last")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("listing", sorted(Path(__file__).parent.glob("api-*.txt")), ids=lambda path: path.name)
def test_every_released_name_imports_and_takes_its_arguments(listing):
    broken = []
    for line in listing.read_text().splitlines():
        try:
            check(line)
        except (AssertionError, AttributeError, ImportError, TypeError) as error:
            broken.append(f"{line}: {error}")
    assert not broken, "Add rows to prowl/moves.txt, or accept the old arguments:\n" + "\n".join(broken)
