"""The arena is a PettingZoo parallel environment."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from prowl.worlds.arena import maps, pieces, rules
from prowl.worlds.arena.adapter import ArenaAdapter
from prowl.worlds.arena.pieces import Board
from prowl.worlds.arena.scripted import Script
from prowl.worlds.arena.sight import Sight, observation_space

MAX_FIGHTERS = 200
ByAgent = dict[str, Any]


class ArenaEnv(ParallelEnv[str, Any, int]):
    """Three monsters in every eight are shamans, and the rest brutes. A fallen fighter stays an agent, and respawns.

    Each info has the `hits` that the fighter landed in that step, and whether it `fell`.
    """

    metadata = {"name": "arena", "render_modes": ["rgb_array"], "is_parallelizable": True}  # noqa: RUF012
    entity_adapter = ArenaAdapter()
    board: Board

    def __init__(
        self,
        heroes: int = 4,
        monsters: int = 16,
        max_cycles: int = 100,
        family: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        for name, number in (("heroes", heroes), ("monsters", monsters), ("max_cycles", max_cycles)):
            if type(number) is not int or number < 1:
                raise ValueError(f"{name} must be a whole number from 1 up, not {number!r}")
        if heroes + monsters > MAX_FIGHTERS:
            raise ValueError(f"the arena holds at most {MAX_FIGHTERS} fighters, not {heroes + monsters}")
        if family is not None and family not in maps.FAMILIES:
            raise ValueError(f"family must be one of {', '.join(maps.FAMILIES)}, not {family!r}")
        shamans = round(monsters * 3 / 8)
        counts = {"hero": heroes, "brute": monsters - shamans, "shaman": shamans}
        self.roster = {f"{kind}_{index}": kind for kind, count in counts.items() for index in range(count)}
        self.max_cycles, self.family, self.render_mode = max_cycles, family, render_mode
        self.possible_agents = list(self.roster)
        self.agents: list[str] = []
        side = maps.side_for(len(self.roster))
        self.observation_spaces = {
            name: observation_space(pieces.BREEDS[kind].side, side) for name, kind in self.roster.items()
        }
        self.action_spaces: ByAgent = {name: spaces.Discrete(pieces.ACTIONS) for name in self.roster}
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        """`options={"snapshot": ...}` starts from a snapshot in place of a new map."""
        if seed is not None:
            self._random = np.random.default_rng(seed)
        if options and "snapshot" in options:
            return self.restore(options["snapshot"])
        family = self.family or list(maps.FAMILIES)[self._random.integers(len(maps.FAMILIES))]
        return self.restore(maps.generate(self.roster, maps.FAMILIES[family], self._random))

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise RuntimeError("No episode is under way: call reset() first.")
        for name in self.agents:
            if name not in actions or actions[name] not in range(pieces.ACTIONS):
                raise ValueError(f"{name} needs an action from 0 to {pieces.ACTIONS - 1}, not {actions.get(name)!r}.")
        before = self.board.fighters
        self.board, rewards, hits = rules.step(self.board, {name: int(actions[name]) for name in self.agents})
        infos = {
            name: {"hits": hits[name], "fell": before[name].health > 0 == fighter.health}
            for name, fighter in self.board.fighters.items()
        }
        over = self.board.step >= self.max_cycles
        self.agents = [] if over else self.agents
        return self._sight.observe(self.board), rewards, dict.fromkeys(infos, False), dict.fromkeys(infos, over), infos

    def snapshot(self) -> Board:
        """Returns the whole state. Once a map is drawn, the game has no chance in it."""
        return copy.deepcopy(self.board)

    def restore(self, snapshot: Board) -> tuple[ByAgent, ByAgent]:
        """Returns observations and infos, as `reset` does."""
        if list(snapshot.fighters) != self.possible_agents:
            raise ValueError("The snapshot is of an arena with other fighters.")
        self.board, self._sight = copy.deepcopy(snapshot), Sight(snapshot.tiles)
        self.agents = list(self.possible_agents) if snapshot.step < self.max_cycles else []
        return self._sight.observe(self.board), {name: {} for name in self.possible_agents}

    def scripted_players(self, seed: int, skill: float | None = None) -> Callable[[], dict[str, int]]:
        """Returns a function that gives every agent's action in this episode. Skills are mixed unless given."""
        script = Script(self.board, seed, skill)
        return lambda: script.act(self.board)

    def render(self) -> np.ndarray:
        from prowl.worlds.arena.adapter import entities_of
        from prowl.worlds.arena.drawing import Painter

        entities = entities_of(self.board)
        return np.asarray(Painter(self.board.tiles).paint(entities, entities, {}, 1.0))
