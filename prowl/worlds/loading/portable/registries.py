"""This module finds a Gymnasium id whose package is installed but hasn't been imported yet."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys

# These packages register their ids on import. The pattern only decides which package is tried first.
PACKAGES = {
    "highway_env": r"(highway|intersection|merge|parking|racetrack|roundabout)-",
    "minigrid": r"(MiniGrid|BabyAI)-",
    "rware": r"rware-",
    "lbforaging": r"Foraging-",
    "gymnasium_robotics": r"Fetch|Hand|Adroit|Franka|PointMaze|AntMaze",
    "shimmy": r"dm_control/",
    "ale_py": r"ALE/",
    "panda_gym": r"Panda",
}


def register(name: str) -> bool:
    """Imports the installed packages until one of them registers `name`, and says whether one did."""
    for package in sorted(PACKAGES, key=lambda package: not re.match(PACKAGES[package], name)):
        if importlib.util.find_spec(package) is None:
            continue
        without_display()
        try:
            importlib.import_module(package)
        except Exception:
            if re.match(PACKAGES[package], name):
                raise
        if name in importlib.import_module("gymnasium").registry:
            return True
    return False


def likely_package(name: str) -> str | None:
    """Returns the package whose ids look like `name`, if it isn't installed."""
    matching = (package for package, pattern in PACKAGES.items() if re.match(pattern, name))
    return next((package for package in matching if importlib.util.find_spec(package) is None), None)


def without_display() -> None:
    """Keeps MuJoCo from looking for OpenGL on a machine with no screen, unless the user has chosen a backend."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("MUJOCO_GL", "disable")
