"""`prowl bench unseen`"""

from prowl.bench.cli.common import emit_figures, scratch
from prowl.cli.options import JsonOption, Overrides


def unseen(overrides: Overrides = None, as_json: JsonOption = False) -> None:
    """How well uncertainty tells unseen actions and regions from familiar ones. It uses a scratch workspace."""
    with scratch(None, ["store.url=folder", *(overrides or [])]) as (runtime, _):
        from prowl.bench.unseen import measure
        from prowl.stages import base

        base.captures(runtime, 0)  # The spec is complete only after these.
        figures = measure(runtime)
    emit_figures("unseen", figures, as_json)
