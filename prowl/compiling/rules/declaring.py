"""Asks the model for a world's outline, in words and numbers that the description has."""

import math
import re
from collections import Counter
from typing import TYPE_CHECKING

from prowl.compiling.client import BadReply, Client
from prowl.compiling.rules import grammars, prompts, text
from prowl.compiling.rules.outline import Outline, bounds, is_name, stated_range
from prowl.compiling.rules.parsing import unfenced
from prowl.worlds.compiled.declaration import MAX_STEPS, Bounds, Declaration, State
from prowl.worlds.compiled.sandbox import ProgramFault

if TYPE_CHECKING:
    from prowl.compiling.grounding import GroundTruth

_Properties = dict[str, dict[str, tuple[float, float, float]]]  # by entity and name: the low, the high and the start
DEFAULT_STEPS = 100
_MOST_STARTS = 16
_ALL_ACT = r"\b(both|each|they|all)( \w+)? (can|chooses?|picks?|(has|have) the actions)\b"
_NAMES = r"\w+(?:(?:, | and |, and | or )\w+)*"
_CAN = re.compile(rf"({_NAMES}) can ({_NAMES})")
_HAS = re.compile(
    rf"({_NAMES}) ha(?:s|ve) (\w+) from ({text.NUMBER}|any) to ({text.NUMBER}|any), start ({text.NUMBER})"
)


def declare(client: Client, description: str, samples: int) -> Outline:
    """Returns the first outline that has nothing doubtful in it, or else the least doubtful."""
    found, trouble = [], ""
    for index in range(samples):
        try:
            reply = client.sample(prompts.declare(description), grammars.declaration(description), index)
            found.append(outline := read(reply, description))
        except BadReply as error:
            trouble = str(error)
            continue
        if not _doubts(outline, description):
            break
    if not found:
        raise BadReply(f"The model named no usable entities and actions. {trouble}")
    return min(found, key=lambda outline: _doubts(outline, description))


def recorded(ground: "GroundTruth", description: str) -> Outline:
    """Recordings give the entities, the actions and the starts, so the model isn't asked. The text gives the limits."""
    declared, states = ground.declaration, ground.states()
    names = {name for own in declared.entities.values() for name in own}
    _require_usable(*declared.entities, *names)
    if any(isinstance(own, dict) for own in declared.actions.values()):
        raise BadReply("Rules have no continuous actions.")
    if len(starts := ground.first_states()) > _MOST_STARTS:
        raise BadReply(f"The recordings have over {_MOST_STARTS} different starts.")

    def limits(entity: str, name: str, given: Bounds) -> Bounds:
        seen = [state[entity][name] for state in states]
        low, high = stated_range(description, name, names, seen)
        whole = all(value % 1 == 0 for value in seen)
        return bounds(max(low, given.low), min(high, given.high), whole)

    entities = {
        entity: {name: limits(entity, name, given) for name, given in own.items()}
        for entity, own in declared.entities.items()
    }
    limit = text.time_limit(description)
    assumed = [f"An episode lasts at most {declared.max_steps} steps, as the longest recording does."] * (not limit)
    return Outline(
        Declaration(entities, declared.actions, min(limit or declared.max_steps, MAX_STEPS)), starts, assumed
    )


def read(reply: str, description: str) -> Outline:
    actions: dict[str, list[str]] = {}
    given: _Properties = {}
    for line in filter(None, (line.strip(" .-") for line in unfenced(reply).lower().splitlines())):
        if match := _HAS.fullmatch(line):
            low, high = float(match[3].replace("any", "-inf")), float(match[4].replace("any", "inf"))
            for entity in _names(match[1]):
                given.setdefault(entity, {}).setdefault(match[2], (low, high, float(match[5])))
        elif match := _CAN.fullmatch(line):
            for agent in _names(match[1]):
                actions[agent] = list(dict.fromkeys([*actions.get(agent, ()), *_names(match[2])]))
        else:
            raise BadReply(f"{line[:80]!r} declares nothing.")
    given = _supported(given, actions, description)
    if len(actions) == 1 and re.search(_ALL_ACT, description.lower()):
        ((agent, own),) = actions.items()
        actions |= {entity: own for entity in given if given[entity].keys() == given.get(agent, {}).keys()}
    names = {name for own in given.values() for name in own}
    _require_usable(*given, *names)

    def checked(name: str, low: float, high: float, start: float) -> Bounds:
        """The description's own range overrules one that it doesn't state."""
        stated = stated_range(description, name, names, [start])
        if (low, high) not in [(each.low, each.high) for each in text.ranges(description)]:
            low, high = (
                ours if math.isfinite(ours) else theirs for ours, theirs in zip(stated, (low, high), strict=True)
            )
        if not low <= start <= high or low == high:
            raise BadReply(f"{name} can't start at {start:g} and run from {low:g} to {high:g}.")
        return bounds(low, high, start.is_integer())

    limit = text.time_limit(description)
    entities = {entity: {name: checked(name, *own[name]) for name in own} for entity, own in given.items()}
    start: State = {entity: {name: own[name][2] for name in own} for entity, own in given.items()}
    try:
        open_sides = {entity: dict.fromkeys(own, (None, None)) for entity, own in given.items()}
        shape = Declaration.read(open_sides, actions, limit or DEFAULT_STEPS)
        declared = Declaration(entities, shape.actions, shape.max_steps)
        assumed = [f"An episode lasts at most {DEFAULT_STEPS} steps."] * (not limit)
        return Outline(declared, [declared.checked(start, "reset")], assumed)
    except ProgramFault as fault:
        raise BadReply(fault.message) from None


def _require_usable(*names: str) -> None:
    if wrong := [name for name in names if not is_name(name)]:
        raise BadReply(f"{wrong[0]!r} can't be a name in a rule.")


def _supported(given: _Properties, actions: dict[str, list[str]], description: str) -> _Properties:
    """Drops what a small model invents as it runs on: properties that nothing declares, and owners that are a group."""
    declaring = " ".join(text.declaring_sentences(description))
    taken = {*given, *actions, *(action for own in actions.values() for action in own)}

    def is_thing(entity: str) -> bool:
        group = rf"\b(each|every|both|either|two|three|four|five) {re.escape(entity.removesuffix('s'))}s?\b"
        return not re.search(group, description.lower())

    kept = {
        entity: {name: limits for name, limits in own.items() if name not in taken and text.mentions(declaring, name)}
        for entity, own in given.items()
        if entity in actions or (is_thing(entity) and not any(entity in own for own in actions.values()))
    }
    return {entity: own for entity, own in kept.items() if own}


def _names(listed: str) -> list[str]:
    return [name for name in re.findall(r"\w+", listed) if name not in ("and", "or")]


def _doubts(outline: Outline, description: str) -> int:
    """Counts the signs of a misreading."""
    declared = outline.declared
    roles = Counter([*declared.entities, *outline.properties, *outline.actions])
    lone = sum(len(own) < 2 for own in declared.actions.values())
    invented = len(roles) - len(text.mentioned(description, roles))
    several = re.match(r"(there are )?(two|three|four|five)\b", description.lower()) and len(declared.actions) < 2
    limits = {(own.low, own.high) for entity in declared.entities.values() for own in entity.values()}
    starting = (sentence for sentence in text.sentences(description) if re.search(r"start|begin", sentence))
    stated = {(found.low, found.high) for sentence in starting for found in text.ranges(sentence)}
    unused = sum(math.isfinite(high - low) for low, high in stated - limits)
    return lone + invented + unused + bool(several) + sum(count > 1 for count in roles.values())
