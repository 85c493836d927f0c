"""Samples readings of each sentence, and ranks them by their faults and by how many samples agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from prowl.compiling.client import BadReply, Client, Message
from prowl.compiling.rules import grammars, prompts, text
from prowl.compiling.rules.completing import completed
from prowl.compiling.rules.language import DONE, Rule, for_each_agent, is_about_actions
from prowl.compiling.rules.outline import Outline
from prowl.compiling.rules.parsing import Parser, unfenced
from prowl.compiling.rules.sentences import IDLE, Sentence
from prowl.worlds.compiled.declaration import as_code

_SAMPLING, _FREELY = 0.7, 1.1  # temperatures


@dataclass
class Reading:
    """The rules that the model took one sentence to state."""

    sentence: Sentence
    code: str
    rules: list[Rule]
    faults: list[str]  # the ways in which they don't fit the sentence
    votes: int = 1


@dataclass
class _Question:
    sentence: Sentence
    messages: list[Message]
    earlier: Rule | None  # the last rule before it
    readings: dict[object, Reading] = field(default_factory=dict)  # by what they mean


class Reader:
    """It asks for the rules of one sentence after another. Each question follows the best answers before it."""

    def __init__(self, client: Client, description: str, outline: Outline) -> None:
        self._client, self._outline, self._heading = client, outline, _heading(description, outline)
        self._questions: list[_Question] = []

    @property
    def readings(self) -> list[list[Reading]]:
        """Returns the different readings of each sentence, in the order in which they came."""
        return [list(question.readings.values()) for question in self._questions]

    def begin(self, sentence: Sentence, samples: int) -> None:
        """Reads the next sentence, until two samples without a fault agree."""
        answers = [best for found in self.readings if (best := ranked(found)[0]).rules]
        turns = [turn for best in answers for turn in (best.sentence.words, best.code)]
        messages = prompts.translate(self._heading, [*turns, sentence.words])
        self._questions.append(question := _Question(sentence, messages, answers[-1].rules[-1] if answers else None))
        for _ in range(samples):
            if (reading := self._sample(question)).votes > 1 and not reading.faults:
                break

    def sample_again(self) -> None:
        """Draws one more sample for each sentence, and more freely."""
        for question in self._questions:
            self._sample(question, _FREELY)

    def _sample(self, question: _Question, temperature: float = _SAMPLING) -> Reading:
        index, grammar = (
            sum(known.votes for known in question.readings.values()),
            grammars.rules(question.sentence, self._outline),
        )
        try:
            code = unfenced(self._client.sample(question.messages, grammar, index, temperature))
        except BadReply:
            code = "..."
        reading = read(code, question.sentence, self._outline, question.earlier)
        meaning = frozenset(copy for rule in reading.rules for copy in for_each_agent(rule, self._outline.declared))
        if (known := question.readings.setdefault((meaning, bool(reading.faults)), reading)) is not reading:
            known.votes += 1
        return known


def ranked(readings: Sequence[Reading]) -> list[Reading]:
    return sorted(readings, key=lambda reading: (len(reading.faults), -reading.votes))


def read(code: str, sentence: Sentence, outline: Outline, earlier: Rule | None = None) -> Reading:
    try:
        rules = completed(Parser(outline.declared, earlier).rules(code), sentence, outline)
        for rule in rules:
            require_possible(rule, outline)
    except BadReply as error:
        return Reading(sentence, code, [], [str(error), *faults_of([], sentence)])
    return Reading(sentence, code, rules, list(faults_of(rules, sentence)))


def _heading(description: str, outline: Outline) -> str:
    agents = text.mentioned(description, outline.declared.actions)
    variables = [
        f"{owner}.{name}" if len(outline.owners(name)) > 1 and owner not in outline.declared.actions else name
        for name in _in_order(description, outline.properties)
        for owner in outline.owners(name)
    ]
    players = dict.fromkeys([*agents, *outline.declared.actions])
    actions = ", ".join(map(as_code, _in_order(description, outline.actions)))
    return f"Players: {', '.join(players)}. Variables: {', '.join(dict.fromkeys(variables))}. Actions: {actions}."


def _in_order(description: str, names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*text.mentioned(description, names), *names]))


def require_possible(rule: Rule, outline: Outline) -> None:
    if not for_each_agent(rule, outline.declared):
        raise BadReply("A rule fits no agent.")
    if rule.target == DONE and (not rule.conditions or any(map(is_about_actions, rule.conditions))):
        raise BadReply("An episode ends by its state alone.")
    if rule.target.kind != "reward" and any(node.kind == "change" for node in rule.walk()):
        raise BadReply("Only a reward can use a change.")
    if len(chosen := [node.owner for node in rule.conditions if node.kind == "chose"]) > len(set(chosen)):
        raise BadReply("An agent takes one action in a step.")


def faults_of(rules: Sequence[Rule], sentence: Sentence) -> Iterator[str]:
    nodes = [node for rule in rules for node in rule.walk()]
    used = {value for rule in rules for value in rule.numbers()}
    for missing in sorted(sentence.required - used):
        yield f"No rule uses the number {missing:g}."
    chosen = {node.value for node in nodes if node.kind in ("chose", "count")}
    if rules and not any(node.kind == "action" for node in nodes):
        for action in sentence.actions:
            if action not in chosen | IDLE | set(sentence.properties) and not sentence.says(
                r"nothing|\b0\b|unchanged|\bno\b"
            ):
                yield f"No rule is about the action {action}."
    if sentence.ends != any(rule.target == DONE for rule in rules):
        yield "No rule ends the episode." if sentence.ends else "The sentence doesn't end the episode."
    setting = [rule for rule in rules if not rule.adds]
    if len({(rule.conditions, rule.target) for rule in setting}) < len(setting):
        yield "Two rules set the same thing."
    pays = any(rule.target.kind == "reward" for rule in rules)
    if sentence.pays and sentence.required and not pays:
        yield "No rule gives a reward."
    for amount, name in sentence.amounts:
        together = (rule for rule in rules if amount in rule.numbers())
        if amount in used and not any(node.value == name for rule in together for node in rule.walk()):
            yield f"No rule has {amount:g} with {name}."
