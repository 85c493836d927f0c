"""Prowl trains agents and their simulator together."""

from prowl import moves
from prowl.api import load_agents, load_renderer, load_world

__all__ = ["load_agents", "load_renderer", "load_world"]

moves.install()
