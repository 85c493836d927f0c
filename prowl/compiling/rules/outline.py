"""An outline is all of a world but its rules: the entities, their bounds and actions, and how episodes start."""

import keyword
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from prowl.compiling.rules import text
from prowl.compiling.rules.language import SELF, Node
from prowl.worlds.compiled.declaration import Bounds, Declaration, State

RESERVED = {*keyword.kwlist, "action", "reward", "done", "other", "otherwise"}


@dataclass(frozen=True)
class Outline:
    declared: Declaration
    starts: Sequence[State]
    assumptions: list[str] = field(default_factory=list)

    @property
    def properties(self) -> list[str]:
        return list(dict.fromkeys(name for own in self.declared.entities.values() for name in own))

    @property
    def actions(self) -> list[str]:
        return list(dict.fromkeys(name for own in self.declared.actions.values() for name in own))

    def owners(self, name: str) -> list[str]:
        return [entity for entity, own in self.declared.entities.items() if name in own]

    def variable(self, name: str) -> Node:
        """Returns a property as a rule has it if no owner is named."""
        return Node("property", value=name, owner=owners[0] if len(owners := self.owners(name)) == 1 else SELF)


def is_name(word: str) -> bool:
    """Says whether a rule can use the word for an entity or a property."""
    return word.isidentifier() and word not in RESERVED


def bounds(low: float, high: float, whole: bool) -> Bounds:
    if whole and all(math.isfinite(side) and float(side).is_integer() for side in (low, high)):
        return Bounds(int(low), int(high), True)
    return Bounds(float(low), float(high))


def stated_range(description: str, name: str, names: Collection[str], seen: Sequence[float]) -> tuple[float, float]:
    """Returns the limits that the description gives a property, and that hold all the values in `seen`.

    A range belongs to the properties that its sentence names since the range before. If there are none, it belongs to
    those that follow it, or else to the last one that was named.
    """
    options: list[tuple[bool, text.Range]] = []
    last: Sequence[str] = list(names)
    for sentence in text.sentences(description):
        limit, begin = text.time_limit(description), 0
        sentence = text.without_time_limit(sentence, limit or 0)
        for stated in text.ranges(sentence):
            before = text.mentioned(sentence[begin : stated.start], names)
            last = before or text.mentioned(sentence[stated.end :], names)[:1] or last
            begin = stated.end
            if name in last and stated.low <= min(seen) and max(seen) <= stated.high:
                options.append((name != last[-1], stated))
        last = text.mentioned(sentence[begin:], names)[-1:] or last
    ranked = [stated for _, stated in sorted(options, key=lambda option: option[0])]
    ranked.sort(key=lambda stated: math.isinf(stated.high - stated.low))
    low = next((stated.low for stated in ranked if math.isfinite(stated.low)), -math.inf)
    return low, next((stated.high for stated in ranked if math.isfinite(stated.high)), math.inf)
