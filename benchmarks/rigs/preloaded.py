"""This module imports what a run needs, for a process that is about to be forked many times."""

import importlib
import os

os.environ |= {"DS_ACCELERATOR": "cpu", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
for name in ("prowl.cli.app", "prowl.stages.sequence", "pipelines.launching", "agents.adversary", "deepspeed"):
    importlib.import_module(name)
for name in (
    "infra.store.managed",
    "prowl.operations.pictures.side_by_side",
    "psycopg",
    "ray.train.torch",
    "torch._dynamo",
):
    importlib.import_module(name)
