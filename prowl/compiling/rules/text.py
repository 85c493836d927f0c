"""Finds what an English description states outright: its sentences, words, numbers, ranges and time limit."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

NUMBER = r"(?<![\w.])[-+]?\d{1,9}(?:\.\d{1,9})?(?!\w)"
_COUNTING = "zero one two three four five six seven eight nine ten"
_SPELLED = {
    **{word: value for value, word in enumerate(_COUNTING.split())},
    **dict.fromkeys(("twice", "double", "doubles", "doubled", "half", "halves", "halved"), 2),
}
_RANGE = re.compile(
    rf"between ({NUMBER}) and ({NUMBER})|\[({NUMBER}), ?({NUMBER})\]|({NUMBER}) (?:up to|to|through) ({NUMBER})"
)
_CEILING = re.compile(
    r"(?:up to|at most|maximum(?: of)?|cap(?:ped at| of)"
    rf"|(?:never|not|n't)(?: \w+)? (?:above|over|past|beyond|exceeds?)) ({NUMBER})"
)
_FLOOR = re.compile(rf"(?:down to|minimum(?: of)?|(?:never|not|n't)(?: \w+)? (?:below|under)) ({NUMBER})")
_UNITS = "(?:time ?)?(?:step|turn|round|tick|day|hour|week|month|year|minute|second|move|period)s"
_TIME_LIMIT = re.compile(
    rf",? ?(?:\b(?:or|and) )?(?:\b(?:otherwise|else) )?(?:\b(?:after|for|within|in|of) )?(?:at most |up to |exactly )?"
    rf"(?<![\w.])(\d{{1,9}})[ -]{_UNITS}\b(?: at most)?"
)
_DECLARES = re.compile(r"\b(start|begin|initial|at first|has|have|propert)")
_CHANCE = re.compile(r"random|probabil|chance|\bdice\b|\bnois[ey]|\d ?%|uniformly")


@dataclass(frozen=True)
class Range:
    """Limits that the description states. A side that it leaves open is infinite."""

    low: float
    high: float
    start: int  # where it stands in the text
    end: int


def plain(description: str) -> str:
    """Returns the description with one spelling for each of minus signs, quotes and ranges."""
    text = description.translate({0x2212: "-", 0x2013: "-", 0x2019: "'", ord("`"): None})
    return re.sub(r"(?<=\d)(?: ?\.\.\.? ?|-)(?=-?\d)", " to ", text)


def sentences(text: str) -> list[str]:
    parts = re.split(r"(?<=[.!?;])\s+|\n\s*\n|\n\s*[-*] ", text)
    return [" ".join(part.split()) for part in parts if part.strip()]


def declaring_sentences(text: str) -> list[str]:
    """Returns the sentences that may bring in a property: those that give a range or a start, or say what is had."""
    return [sentence for sentence in sentences(text) if ranges(sentence) or _DECLARES.search(sentence.lower())]


def words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\W\d]\w*", text.lower())))


def digits(text: str) -> list[float]:
    """Returns the numbers that are written in digits, without their signs."""
    return [abs(float(number)) for number in re.findall(NUMBER, text)]


def numbers(text: str) -> set[float]:
    """Returns the numbers that are written in digits or in words, without their signs."""
    return {*digits(text), *(_SPELLED[word] for word in words(text.replace("one of", "")) if word in _SPELLED)}


def ranges(text: str) -> list[Range]:
    text, found = text.lower(), []
    for match in _RANGE.finditer(text):
        low, high = (float(side) for side in match.groups() if side)
        found += [Range(low, high, *match.span())] * (low < high)
    found += [Range(-math.inf, float(match[1]), *match.span()) for match in _CEILING.finditer(text)]
    found += [Range(float(match[1]), math.inf, *match.span()) for match in _FLOOR.finditer(text)]
    return sorted(found, key=lambda stated: stated.start)


def time_limit(text: str) -> int | None:
    return max((int(match[1]) for match in _TIME_LIMIT.finditer(text.lower())), default=None)


def without_time_limit(sentence: str, limit: int) -> str:
    return _TIME_LIMIT.sub(lambda match: "" if int(match[1]) == limit else match[0], sentence)


def has_chance(text: str) -> bool:
    return bool(_CHANCE.search(text.lower()))


def mentions(text: str, name: str) -> list[int]:
    """Returns where a name stands in the text, with any regular ending, as in "digs" and "digging"."""
    stem = re.escape(name.lower()).replace("_", "[_ ]")
    if len(name) > 2:
        stem = rf"(?:{stem}(?:e?s|e?d|{re.escape(name[-1])}?(?:ing|ed))?|{stem.removesuffix('e')}ing)"
    return [match.start() for match in re.finditer(rf"\b{stem}\b", text.lower())]


def mentioned(text: str, names: Iterable[str]) -> tuple[str, ...]:
    """Returns the names that the text mentions, in its order."""
    places = {name: found[0] for name in names if (found := mentions(text, name))}
    return tuple(sorted(places, key=places.__getitem__))
