"""Puts the rules of all sentences into stages, so that each reads the state that its sentence means."""

from collections.abc import Sequence

from prowl.compiling.rules.language import DONE, FINAL, Rule, is_about_actions


def staged(sentences: Sequence[Sequence[Rule]]) -> list[Rule]:
    """Returns the rules in order, with default rewards first.

    A rule about an action reads the state before the step. Any other change waits for the actions, and for the earlier
    rules that change what it reads. Other rewards, and endings, read the state after the step.
    """
    acting = [rule for rules in sentences for rule in rules if _acts(rule) and rule.target.kind == "property"]
    found: list[Rule] = []
    for rules in sentences:
        earlier = [*acting, *(rule for rule in found if rule.target.kind == "property")]
        for rule in rules:
            line = [other for other in rules if other.conditions == rule.conditions] if rule.conditions else [rule]
            found.append(placed := rule._replace(stage=_stage(rule, line, earlier)))
            earlier += [placed] * (not rule.conditions and rule.target.kind == "property")
    return sorted(found, key=lambda rule: bool(rule.conditions) or rule.adds or rule.target.kind != "reward")


def _stage(rule: Rule, line: Sequence[Rule], earlier: Sequence[Rule]) -> int:
    if rule.target == DONE or any(node.kind == "change" for node in rule.walk()):
        return FINAL
    if _acts(rule):
        return 0
    if not (changed := {other.target.value for other in line if other.target.kind == "property"}):
        return FINAL
    parts = (part for other in line for part in (*other.conditions, other.value))
    read = {node.value for part in parts for node in part.walk() if node.kind == "property"}
    after = [other.stage + (other.target.value in read) for other in earlier if other.target.value in read | changed]
    return min(max(after, default=0), FINAL - 1)


def _acts(rule: Rule) -> bool:
    return any(map(is_about_actions, rule.conditions))
