"""Takes a description through its outline and its sentences to a program, with the doubts that remain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from prowl.compiling.client import BadReply, Client
from prowl.compiling.rules import choosing, declaring, sentences, text
from prowl.compiling.rules.language import DONE
from prowl.compiling.rules.readings import Reader, Reading, ranked
from prowl.compiling.specification import Rules
from prowl.worlds.compiled.program import brief

if TYPE_CHECKING:
    from prowl.compiling.grounding import GroundTruth

_MOST_SENTENCES = 20


@dataclass(frozen=True)
class Translation:
    source: str
    specification: Rules
    doubts: list[str]


def translate(
    client: Client, description: str, samples: int, ground: "GroundTruth | None", tell: Callable[[str], None]
) -> Translation:
    """Raises BadReply, with the cause, if the world can't be put as rules."""
    if text.has_chance(description := text.plain(description)):
        raise BadReply("Rules have no chance in them.")
    tell("Outlining")
    outline = declaring.recorded(ground, description) if ground else declaring.declare(client, description, samples)
    if not 0 < len(stating := sentences.with_rules(description, outline)) <= _MOST_SENTENCES:
        raise BadReply(f"{len(stating)} sentences seem to state rules, and there must be 1 to {_MOST_SENTENCES}.")
    reader = Reader(client, description, outline)
    for position, sentence in enumerate(stating, 1):
        tell(f"Reading sentence {position} of {len(stating)}")
        reader.begin(sentence, samples)
    chosen, fit = [ranked(found)[0] for found in reader.readings], cache(ground.fit) if ground else None
    if fit:
        chosen = choosing.best_fitting(outline, chosen, reader.readings, fit)
        for again in range(1, samples):
            if fit(choosing.source_of(outline, chosen)) == 1:
                break
            tell(f"The recordings disagree, so the sentences are read again: round {again} of {samples - 1}")
            reader.sample_again()
            chosen = choosing.best_fitting(outline, chosen, reader.readings, fit)
    specification = Rules(
        start=brief(outline.starts[0]) if len(outline.starts) == 1 else "One of the recorded first states.",
        rules=[f"{reading.sentence.words} As rules: {reading.code}" for reading in chosen],
        rewards=_sentences_about(chosen, "reward"),
        ends=_sentences_about(chosen, DONE.kind),
        max_steps=outline.declared.max_steps,
        assumptions=outline.assumptions,
    )
    return Translation(choosing.source_of(outline, chosen), specification, list(choosing.doubts(outline, chosen, fit)))


def _sentences_about(chosen: Sequence[Reading], kind: str) -> str:
    return " ".join(own.sentence.words for own in chosen if any(rule.target.kind == kind for rule in own.rules))
