"""Fills in what a sentence makes plain, and a small model tends to leave out of its rules."""

import re

from prowl.compiling.rules import text
from prowl.compiling.rules.language import DONE, OTHER, SELF, TRUE, Node, Rule, is_about_actions
from prowl.compiling.rules.outline import Outline
from prowl.compiling.rules.sentences import IDLE, Sentence


def completed(rules: list[Rule], sentence: Sentence, outline: Outline) -> list[Rule]:
    for complete in (
        _without_inventions,
        _with_named_properties,
        _with_gains,
        _with_its_action,
        _with_both_agents,
        _for_its_agent,
        _with_its_ending,
    ):
        rules = complete(rules, sentence, outline)
    if sentence.says(r"\b(also|extra|additional\w*|in addition|bonus|on top|further)\b") and len(rules) == 1:
        rules = [rules[0]._replace(adds=True)] if rules[0].target.kind == "reward" else rules
    return list(dict.fromkeys(rule.renamed({}) for rule in rules))


def _without_inventions(rules: list[Rule], sentence: Sentence, outline: Outline) -> list[Rule]:
    """A model that runs on changes one property twice, and writes "leaves it alone" as setting it to 0."""
    firsts: dict[object, Rule] = {}
    for rule in rules:
        firsts.setdefault((rule.conditions, rule.target) if rule.conditions else rule, rule)
    if sentence.says(r"\b0\b|zero|empt|reset|clear|\ball\b|start|stop|\bback\b"):
        return list(firsts.values())
    return [rule for rule in firsts.values() if rule.target.kind != "property" or rule.value != Node("number", value=0)]


def _with_named_properties(rules: list[Rule], sentence: Sentence, outline: Outline) -> list[Rule]:
    """In "gains 2 meat" the 2 is meat, and not a reward."""
    for amount, name in sentence.amounts:
        paying = [rule for rule in rules if rule.target.kind == "reward" and rule.value == Node("number", value=amount)]
        has_it = any(node.value == name for rule in rules if amount in rule.numbers() for node in rule.walk())
        if len(paying) == 1 and not has_it and not sentence.pays:
            rules = [
                rule._replace(target=outline.variable(name), adds=True) if rule in paying else rule for rule in rules
            ]
    return rules


def _with_gains(rules: list[Rule], sentence: Sentence, outline: Outline) -> list[Rule]:
    """A reward of "the ore that it gained" is the change in the ore."""
    return [
        rule._replace(value=Node("change", (rule.value,)))
        if (rule.target.kind, rule.value.kind) == ("reward", "property")
        and sentence.says(r"gained|(change|increase) in")
        else rule
        for rule in rules
    ]


def _with_its_action(rules: list[Rule], sentence: Sentence, outline: Outline) -> list[Rule]:
    """A sentence that begins with its only action says what that action does."""
    taken = [action for action in sentence.actions if action not in IDLE | set(sentence.properties)]
    if len(taken) != 1 or text.mentions(sentence.words, taken[0])[0] > 0:
        return rules
    if any(is_about_actions(node) for rule in rules for node in rule.conditions):
        return rules
    chose = Node("chose", value=taken[0], owner=SELF)
    return [rule if rule.target == DONE else rule._replace(conditions=(chose, *rule.conditions)) for rule in rules]


def _with_both_agents(rules: list[Rule], sentence: Sentence, outline: Outline) -> list[Rule]:
    """In "if both choose stag" the other agent's action is a condition too."""
    if len(outline.declared.actions) != 2 or len(sentence.actions) != 1:
        return rules
    if not sentence.says(rf"\b(if|when\w*) (they )?both (\w+ )?{re.escape(sentence.actions[0].lower())}"):
        return rules
    own, other = (Node("chose", value=sentence.actions[0], owner=owner) for owner in (SELF, OTHER))
    return [
        rule._replace(conditions=tuple(dict.fromkeys([*rule.conditions, other]))) if own in rule.conditions else rule
        for rule in rules
    ]


def _for_its_agent(rules: list[Rule], sentence: Sentence, outline: Outline) -> list[Rule]:
    agents = [name for name in sentence.entities if name in outline.declared.actions]
    if len(agents) == 1 < len(outline.declared.actions) and not sentence.says(r"\b(each|both|either|every\w*)\b"):
        return [rule.renamed({SELF: agents[0]}) for rule in rules]
    return rules


def _with_its_ending(rules: list[Rule], sentence: Sentence, outline: Outline) -> list[Rule]:
    events = {rule.conditions for rule in rules if rule.conditions}
    if sentence.ends and len(events) == 1 and all(rule.target != DONE for rule in rules):
        return [*rules, Rule(events.pop(), DONE, False, TRUE)]
    return rules
