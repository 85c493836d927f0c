"""Builds the grammars, in GBNF, that hold an answer to the names and numbers that it may use."""

import json
import math
import re
from collections.abc import Iterable

from prowl.compiling.rules import text
from prowl.compiling.rules.outline import Outline, is_name
from prowl.compiling.rules.sentences import Sentence

_FILLERS = (
    "the a an and or of to from at is are it its they their them each both has have can with which that by either "
    "every starts start between actions episode episodes steps rewards choose chooses property properties"
)


def declaration(description: str) -> str:
    words = [word for word in text.words(description) if word not in _FILLERS.split()]
    declaring = " ".join(text.declaring_sentences(description))
    lines = min(10, 2 * len(text.ranges(declaring)) + 1)
    sizes = {float(size) - 1 for size in re.findall(r"(\d+)(?= ?(?:by|x) ?\d| cells| squares)", description)}
    signed = {float(number) for number in re.findall(text.NUMBER, description)}
    return _written(
        root=f'(who " can " action (", " action){{1,11}} "\\n"){{1,4}} has ("\\n" has){{0,{lines - 1}}}',
        has='who (" has " | " have ") name " from " bound " to " bound ", start " number',
        who='name (", " name){0,7}',
        name=_any_of(filter(is_name, words)),
        action=_any_of(words),
        bound='number | "any"',
        number=_numbers({0, *text.numbers(description), *signed, *sizes} - {abs(n) for n in signed if n < 0} | signed),
    )


def rules(sentence: Sentence, outline: Outline) -> str:
    agents = list(outline.declared.actions)
    named = [name for name in agents if name in sentence.entities] if len(agents) > 1 else []
    actors = ["", *["other."] * (len(agents) == 2), *(f"{name}." for name in (agents if named else ()))]
    variables = []
    for name in outline.properties:
        owners = outline.owners(name)
        acting = [owner for owner in owners if owner in agents]
        variables += [name] * (len(owners) == 1 or bool(acting)) + [f"other.{name}"] * (len(acting) == len(agents) == 2)
        variables += [f"{owner}.{name}" for owner in owners if len(owners) > 1 and (named or owner not in agents)]
    own = set(sentence.numbers)
    limits = {
        abs(side) for name in outline.declared.entities.values() for b in name.values() for side in (b.low, b.high)
    }
    amounts = own | {0} | ({1} if not sentence.required or len(sentence.actions) > 1 else set())
    if sentence.says(r"full|fill|restor|reset|\bend\b|\btop\b|maxim|edge|wall|goal|start") or not own:
        amounts |= {side for side in limits if math.isfinite(side)}

    terms = ["number", "variable", '"-" variable']
    terms += ['"-"? "abs(" variable (" - " (variable | number))? ")"'] * sentence.says(
        r"distan|absolute|within|apart|away|\||differ|\bfar\b|\bgap\b|adjacent|next to"
    )
    terms += ['"change(" variable ")"'] * sentence.says(r"gained|chang|increase|moved|progress|added|\blost\b|\bgain\b")
    terms += ['("min(" | "max(") variable ", " (variable | number) ")"'] * sentence.says(
        r"smaller|larger|lesser|whichever|minimum|maximum|up to|at most"
    )
    tests = ['sum (" == " | " != " | " < " | " <= " | " > " | " >= ") sum']
    tests += ['number " <= " variable " <= " number'] * bool(text.ranges(sentence.words))
    if sentence.actions:
        tests += ['actor "action" (" == " | " != ") action']
        terms += ['"count(" action ")"'] * (len(agents) > 1 and sentence.says(r"number of|how many|exactly|\ball\b"))
    if len(agents) == 2 and sentence.says(r"same|match|differ|agree") and not _same_property(sentence):
        first, second = (f"{name}." for name in agents) if named else ("", "other.")
        tests += [f'{_any_of([first + "action"])} (" == " | " != ") {_any_of([second + "action"])}']
    effects = ['variable (" += " | " -= " | " = ") sum']
    effects += ['variable (" *= " | " //= ") number'] * sentence.says(r"doubl|halv|multipl|divid|twice")
    effects += ['actor "reward" (" = " | " += " | " -= ") sum'] * sentence.may_pay + ['"done = True"'] * sentence.ends
    operators = ['" + "', '" - "', '" * "'] + ['" // "', '" % "'] * sentence.says(r"half|divi|modul|even|odd|multiple")
    openings = ['"if " test ((" and " | " or ") test){0,3} ": "'] + ['"else: "'] * sentence.says(r"other|else|if not")
    lines = min(
        8, max(2, len(sentence.actions) + len(re.findall(r"\b(?:if|when|and|otherwise|but)\b", sentence.words)))
    )
    return _written(
        root=f'line ("\\n" line){{0,{lines - 1}}}' + ' | "pass"' * (not sentence.required and not sentence.ends),
        line=f'({" | ".join(openings)})? effect ("; " effect){{0,3}}',
        test=" | ".join(tests),
        effect=" | ".join(effects),
        sum=f"term (({' | '.join(operators)}) term){{0,2}}",
        term=" | ".join(terms),
        variable=_any_of(variables),
        actor=f"({_any_of(actors[1:])})?" if actors[1:] else '""',
        action=_any_of(json.dumps(name, ensure_ascii=False) for name in sentence.actions or outline.actions),
        number=f'"-"? ({_numbers(amounts)})',
    )


def _same_property(sentence: Sentence) -> bool:
    return any(sentence.says(rf"same {re.escape(name.lower())}\b") for name in sentence.properties)


def _numbers(values: Iterable[float]) -> str:
    return _any_of(f"{value:.12g}" for value in sorted(values))


def _any_of(options: Iterable[str]) -> str:
    return " | ".join(json.dumps(option, ensure_ascii=False) for option in options)


def _written(**productions: str) -> str:
    return "".join(f"{name} ::= {body}\n" for name, body in productions.items())
