"""Picks the sentences that state rules, and notes what each rule must and may use."""

import re
from dataclasses import dataclass

from prowl.compiling.rules import text
from prowl.compiling.rules.outline import Outline

IDLE = {"stay", "wait", "idle", "rest", "hold", "pass", "none", "noop", "nothing", "skip", "off"}
_ENDS = re.compile(
    r"(?<!\bthe )(?<!\bfar )(?<!either )(?<!each )(?<!both )(?<!\ban )(?<!left )(?<!right )\bend(s|ed|ing)?\b(?! of)"
    r"|\b(is|it's) (then )?(over|done|finished)\b|terminat|\b(episode|game|play|it) (stops|finishes)"
)
_NEVER_ENDS = re.compile(r"\b(nothing( else)?|never|no|not|only the [\w ]+) (\w+ )?end|n't end|\bends only\W*$")
_PAYS = re.compile(r"reward|penal")
_MAY_PAY = re.compile(
    r"\b(earn|pa(y|id)|get|give|gain|receiv|scor|point|worth|cost|fine|los[et]|win|yield|bonus|other|else)"
)
_CONDITION = re.compile(r"\b(if|when\w*|while|unless|once|until|reach\w*|provided|as soon|as long|both|same|only)\b")
_CHANGES = re.compile(
    r"\b(set|reset|empt|refill|fill|restor|swap|flip|toggl|switch|turns|move(?!r)|add|rais|lower|increas|decreas|grow|"
    r"chang|becom|return|subtract|fall|rise|drop)"
)
_HEADCOUNT = re.compile(r"^(there (is|are) )?(one|two|three|four|five)\b")
_STARTS = re.compile(r"\b(start|begin|initial|at first)")


@dataclass(frozen=True)
class Sentence:
    words: str
    numbers: frozenset[float]  # all that it has, without their signs
    required: frozenset[float]  # those that the outline doesn't account for
    actions: tuple[str, ...]
    entities: tuple[str, ...]
    properties: tuple[str, ...]
    ends: bool

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.words.lower()))

    @property
    def amounts(self) -> list[tuple[float, str]]:
        """Returns the required numbers that stand just before a property, as in "2 fuel", each with that property."""
        pairs = re.findall(rf"({text.NUMBER}) (?:to |from )?(?:its |the |their )?(\w+)", self.words.lower())
        found = [(abs(float(amount)), name) for amount, name in pairs]
        return [(amount, name) for amount, name in found if name in self.properties and amount in self.required]

    @property
    def pays(self) -> bool:
        return self.says(_PAYS.pattern)

    @property
    def may_pay(self) -> bool:
        return self.pays or self.says(_MAY_PAY.pattern)


def with_rules(description: str, outline: Outline) -> list[Sentence]:
    """Returns the sentences that say more than the outline does."""
    found = [_noted(words, outline) for words in text.sentences(description)]
    last = {action: sentence for sentence in found for action in sentence.actions if action not in IDLE}

    def states_a_rule(sentence: Sentence) -> bool:
        if sentence.required or sentence.ends or sentence.pays:
            return True
        if _STARTS.search(sentence.words.lower()) or text.ranges(sentence.words):
            return bool(sentence.actions and sentence.says(r"\b(re)?sets?\b|refill|empt|restor"))
        changes = sentence.says(_CHANGES.pattern) or (sentence.numbers and sentence.may_pay)
        if sentence.actions:
            return bool(changes and (sentence in last.values() or sentence.numbers or sentence.properties))
        return bool(changes and (sentence.properties or sentence.numbers) and not sentence.says(r"n't|\bnot\b|never"))

    return list(filter(states_a_rule, found))


def _noted(words: str, outline: Outline) -> Sentence:
    declared = outline.declared
    shorter = text.without_time_limit(words, declared.max_steps)
    lowered = rest = shorter.lower()
    ends = bool(_ENDS.search(lowered) and not _NEVER_ENDS.search(lowered))
    if shorter != words:
        ends = ends and bool(_CONDITION.search(lowered) or text.digits(lowered))
    limits = [limit for own in declared.entities.values() for limit in own.values()]
    sides = {side for limit in limits for side in (limit.low, limit.high)}
    for stated in text.ranges(lowered):
        if all(side in sides or abs(side) == float("inf") for side in (stated.low, stated.high)):
            rest = rest[: stated.start] + " " * (stated.end - stated.start) + rest[stated.end :]
    rest = re.sub(r"\d+ ?(by|x|×) ?\d+|\d+ (cells|squares) (long|wide)|of \d+ (cells|squares)", "", rest)  # noqa: RUF001
    firsts = {abs(value) for start in outline.starts for own in start.values() for value in own.values()}
    actions = text.mentioned(shorter, outline.actions)
    required = set(text.digits(rest))
    if begins := _STARTS.search(rest):
        required = {*text.digits(rest[: begins.start()]), *(set(text.digits(rest[begins.start() :])) - firsts)}
    if not (actions or ends or any(cue.search(lowered) for cue in (_PAYS, _MAY_PAY, _CHANGES, _CONDITION))):
        required -= firsts | {abs(side) for side in sides}
    return Sentence(
        shorter,
        frozenset(text.numbers(_HEADCOUNT.sub("", shorter.lower()))),
        frozenset(required - {0}),
        actions,
        text.mentioned(shorter, declared.entities),
        text.mentioned(shorter, outline.properties),
        ends,
    )
