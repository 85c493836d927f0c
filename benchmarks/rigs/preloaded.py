"""This module imports what a run needs, for a process that is about to be forked many times."""

import gc
import importlib
import os

_MODULES = (
    "prowl.cli.app",
    "prowl.stages.sequence",
    "pipelines.launching",
    "deepspeed",
    "infra.store.managed",
    "matplotlib.figure",
    "psycopg",
    "ray.rllib.algorithms.ppo",
    "ray.train.torch",
    "torch._dynamo",
)

os.environ |= {"DS_ACCELERATOR": "cpu", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
for name in _MODULES:
    importlib.import_module(name)
gc.freeze()  # The forks then neither search nor copy the libraries' objects.
