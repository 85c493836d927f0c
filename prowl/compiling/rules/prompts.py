"""Builds the two prompts. Each begins with the same worked examples every time, so that a server can cache them."""

from collections.abc import Sequence

from prowl.compiling.client import Message
from prowl.compiling.prompts import chat

_DECLARER = "List who acts in a game and their actions. Then list each variable, with its owner, range and first value."
_DECLARATIONS = (
    "A lamplighter has oil between 0 and 7, and starts with 2. It can pump or burn. It earns 3 whenever it burns.",
    "lamplighter can pump, burn\nlamplighter has oil from 0 to 7, start 2",
    "A diver has a depth from 0 to 20, which starts at 4, and air from 0 to 8, which starts full. Its actions are sink "
    "and rise. sink adds 4 to depth. The reward is 2 at depth 12.",
    "diver can sink, rise\ndiver has depth from 0 to 20, start 4\ndiver has air from 0 to 8, start 8",
    "Two farmers, ann and bob, each carry water (0 to 3) and start with none. They share a plant whose height starts "
    "at 1 and stays between 0 and 9. Each can draw, pour or rest.",
    "ann, bob can draw, pour, rest\nann, bob have water from 0 to 3, start 0\nplant has height from 0 to 9, start 1",
    "One agent, the rover, starts at x = 1, y = 5 on a map where x and y run from 0 to 6. north adds 1 to y, south "
    "subtracts 1, east adds 1 to x and dig adds 1 to its ore, which starts at 0 and has no limit.",
    "rover can north, south, east, dig\nrover has x from 0 to 6, start 1\nrover has y from 0 to 6, start 5\n"
    "rover has ore from 0 to any, start 0",
    "A hawk hunts a vole in a field. Each has a place from -8 to 8. The hawk starts at -6 and the vole at 2. The hawk "
    "chooses glide or swoop, and the vole chooses hop, hide or wait.",
    "hawk can glide, swoop\nvole can hop, hide, wait\nhawk has place from -8 to 8, start -6\n"
    "vole has place from -8 to 8, start 2",
    "Two singers, alto and bass, each have a pitch from 1 to 8, starting at 4. "
    "Each can raise or lower it, for 12 bars.",
    "alto, bass can raise, lower\nalto, bass have pitch from 1 to 8, start 4",
)
_TRANSLATOR = "Translate each sentence about a game into Python, with one rule on each line. Add nothing of your own."
_RULES = (
    'New game. Players: diver. Variables: depth, air. Actions: "sink", "rise", "rest".\n'
    "Its actions are sink and rise, which change depth by +4 and -4, and rest, which does nothing.",
    'if action == "sink": depth += 4\nif action == "rise": depth -= 4',
    "Then air falls by 1, whatever it did.",
    "air -= 1",
    "Resting sets air to 8, but only at depth 0.",
    'if action == "rest" and depth == 0: air = 8',
    "The reward is 2 when depth is from 12 to 16 after the step, and -1 otherwise.",
    "if 12 <= depth <= 16: reward = 2\nelse: reward = -1",
    "When air reaches 0, the reward is -20 and the episode ends.",
    "if air <= 0: reward = -20; done = True",
    'New game. Players: ann, bob. Variables: water, height. Actions: "draw", "pour".\n'
    "Each farmer that pours raises the plant's height by 2 and loses 1 water.",
    'if action == "pour": height += 2; water -= 1',
    "If both draw, each gains 3 water.",
    'if action == "draw" and other.action == "draw": water += 3',
    "If one draws and the other pours, the one that draws gets a reward of 4 and the other gets -2.",
    'if action == "draw" and other.action == "pour": reward = 4; other.reward = -2',
    "Each farmer's reward is the water it gained in that step.",
    "reward = change(water)",
    "The game is over when either has 7 water or more.",
    "if water >= 7: done = True",
    'New game. Players: hawk, vole. Variables: hawk.place, vole.place, wind. Actions: "glide", "swoop".\n'
    "Gliding by the hawk lowers the wind by 3, and gliding by the vole raises it by 3.",
    'if hawk.action == "glide": wind -= 3\nif vole.action == "glide": wind += 3',
    "If they choose the same action, the hawk gets 2 and the vole gets -2, and otherwise it is the other way round.",
    "if hawk.action == vole.action: hawk.reward = 2; vole.reward = -2\nelse: hawk.reward = -2; vole.reward = 2",
    "When both are in the same place, the episode ends with 5 for the hawk and -5 for the vole.",
    "if hawk.place == vole.place: hawk.reward = 5; vole.reward = -5; done = True",
    "The episode also ends when the wind is -9 or 9.",
    "if wind == -9 or wind == 9: done = True",
    'New game. Players: rover. Variables: x, y, ore, fuel. Actions: "north", "south", "dig", "sell".\n'
    "north adds 1 to y and south subtracts 1.",
    'if action == "north": y += 1\nif action == "south": y -= 1',
    "dig uses 2 fuel and adds 1 ore if there is at least 2 fuel, and otherwise does nothing.",
    'if action == "dig" and fuel >= 2: fuel -= 2; ore += 1',
    "sell earns 3 for each ore and empties it.",
    'if action == "sell": reward = 3 * ore; ore = 0',
    "After that, x grows by the fuel.",
    "x += fuel",
    "The reward is minus the distance between y and 5, less 2 for digging.",
    'reward = -abs(y - 5)\nif action == "dig": reward -= 2',
    "Reaching x = 6, y = 2 gives 15 and ends the episode.",
    "if x == 6 and y == 2: reward = 15; done = True",
    "Every other step costs 1.",
    "else: reward = -1",
    "It can also wait, and a move off the map changes nothing.",
    "pass",
)


def declare(description: str) -> list[Message]:
    return chat(_DECLARER, *_DECLARATIONS, description)


def translate(heading: str, turns: Sequence[str]) -> list[Message]:
    """Asks for the rules of the last sentence. `turns` alternates between sentences and their rules."""
    return chat(_TRANSLATOR, *_RULES, f"New game. {heading}\n{turns[0]}", *turns[1:])
