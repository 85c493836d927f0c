"""Proposes small edits of a reading, for recordings to choose among.

A small model often gets each part of a sentence right in some sample, and the whole in none. So edits recombine the
conditions and effects of that sentence's samples. They never bring in a number that no sample has.
"""

from collections.abc import Iterator, Sequence

from prowl.compiling.client import BadReply
from prowl.compiling.rules.language import DONE, SELF, Node, Rule, negative
from prowl.compiling.rules.outline import Outline
from prowl.compiling.rules.readings import Reading, faults_of, require_possible

_MOST = 120
_CODE = "the conditions and effects of several samples, put together to fit the recordings"


def edits(reading: Reading, samples: Sequence[Reading], outline: Outline) -> Iterator[Reading]:
    for rules in list(dict.fromkeys(_edited(reading, samples, outline)))[:_MOST]:
        try:
            for rule in rules:
                require_possible(rule, outline)
        except BadReply:
            continue
        yield Reading(reading.sentence, _CODE, list(rules), list(faults_of(rules, reading.sentence)), votes=0)


def _edited(reading: Reading, samples: Sequence[Reading], outline: Outline) -> Iterator[tuple[Rule, ...]]:
    own, pool = tuple(reading.rules), list(dict.fromkeys(rule for sample in samples for rule in sample.rules))
    actions = [Node("chose", value=action, owner=SELF) for action in reading.sentence.actions]
    tests = list(dict.fromkeys([*(node for rule in pool for node in rule.conditions), *actions]))
    targets = [outline.variable(name) for name in reading.sentence.properties]
    for at, rule in enumerate(own):
        yield *own[:at], *own[at + 1 :]
        for other in _variants(rule, tests, targets):
            yield *own[:at], other.renamed({}), *own[at + 1 :]
    scopes = dict.fromkeys([*(rule.conditions for rule in (*own, *pool)), *((node,) for node in actions)])
    for rule in pool:
        for conditions in dict.fromkeys([rule.conditions, *scopes]):
            if (added := rule._replace(conditions=conditions)) not in own:
                yield *own, added


def _variants(rule: Rule, tests: Sequence[Node], targets: Sequence[Node]) -> Iterator[Rule]:
    if rule.target != DONE:
        yield rule._replace(value=negative(rule.value))
        yield rule._replace(adds=not rule.adds)
        yield from (rule._replace(target=target, adds=True) for target in targets)
    for node in rule.conditions:
        yield rule._replace(conditions=tuple(other for other in rule.conditions if other != node))
    for node in tests:
        if node not in rule.conditions:
            yield rule._replace(conditions=(*rule.conditions, node))
