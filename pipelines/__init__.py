"""This package holds the Dagster definitions. Each asset calls one stage of `prowl.stages`."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from prowl.errors import ProwlError
from prowl.paths import workspace_path

if TYPE_CHECKING:
    from dagster import Definitions


def build_definitions(
    workspace: str | os.PathLike[str], key_prefix: str | Sequence[str] | None = None
) -> "Definitions":
    """Returns a workspace's assets, jobs, sensors and schedule, for a Dagster deployment of your own.

    The `key_prefix` leads each asset's key and every other name, so `Definitions.merge` can join several workspaces.
    """
    from pipelines import definitions
    from pipelines.scope import Scope

    prefix = (key_prefix,) if isinstance(key_prefix, str) else tuple(key_prefix or ())
    for part in prefix:
        if not (isinstance(part, str) and re.fullmatch(r"\w+", part, re.ASCII)):
            raise ProwlError(f"Dagster's names hold only letters, digits and underscores, so {part!r} can't lead them.")
    return definitions.build(Scope(workspace_path(workspace), prefix))
