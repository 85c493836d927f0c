"""In the arena, heroes fight monsters in a generated dungeon. It is a reference like any other."""

from prowl.worlds.arena.env import ArenaEnv

parallel_env = ArenaEnv

__all__ = ["ArenaEnv", "parallel_env"]
