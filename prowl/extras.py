"""Some features need packages that Prowl installs only as optional extras."""

import importlib.util

from prowl.errors import ProwlError


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raises an error that says what to install, unless all of these modules can be imported."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise ProwlError(f"{feature} needs {missing[0]}. In Prowl's checkout, run: pip install '.[{extra}]'")
