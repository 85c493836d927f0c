"""A simulator with no adapter still says something about how to play it, in its metadata and its docstrings."""

import inspect
import re
import textwrap

from prowl.worlds.loading.environments import innermost
from prowl.worlds.loading.isolation import beside
from prowl.worlds.loading.portable import contact, documentation
from prowl.worlds.reference.reference import Reference

_LONGEST_GOAL = 300  # characters
_MARKS = {"highway_env.AbstractEnv": "Your car is the green one."}  # These classes always draw the agent alike.
_REWARD_SECTION = re.compile(r"(?ims)^#+ *rewards?\b[^\n]*\n(.*?)(?=^#|\Z)")  # as in Gymnasium's own environments
_MARKUP = re.compile(r"</?\w+>|`|(?<![ *])\*+|\*+(?![ *])")


def steps_per_second(reference: Reference) -> float | None:
    """Returns the real steps a second at which the simulator asks to be shown, if it does."""
    with reference.blamed("its metadata"):
        fps = (getattr(innermost(reference.env), "metadata", None) or {}).get("render_fps")
    return fps / reference.config.action_repeat if isinstance(fps, int | float) and fps > 0 else None


def documented_goal(reference: Reference) -> str:
    """Returns the docstring of `world.reward`, or else the first part of the simulator's that is about rewards."""
    if reference.reward:
        parts = [reference.reward.__doc__ or ""]
    else:
        with reference.blamed("its docstrings"):
            text = "\n\n".join(map(inspect.cleandoc, beside(documentation.docstrings, innermost(reference.env))))
        paragraphs = [part for part in text.split("\n\n") if re.search(r"(?i)reward|\bpaid\b", part)]
        parts = [*_REWARD_SECTION.findall(text), *paragraphs, ""]
    return textwrap.shorten(_MARKUP.sub("", parts[0].replace("<sup>", "^")), _LONGEST_GOAL, placeholder="…")


def own_mark(reference: Reference) -> str:
    """Says how to find the agent in the simulator's own pictures, if that is known."""
    with reference.blamed("its classes"):
        classes = beside(contact.class_names, innermost(reference.env))
    return next((_MARKS[name] for name in classes if name in _MARKS), "")
