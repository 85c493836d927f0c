"""Reads what a user gives the compiler: a description, documents and captures."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from prowl.config.text_files import read_text
from prowl.errors import ProwlError
from prowl.progress import Progress
from prowl.workspace import models, open_workspace
from prowl.worlds.compiled.sandbox import MAX_SOURCE

if TYPE_CHECKING:
    from prowl.compiling.grounding import GroundTruth
    from world_model.data.episode import Episode

MAX_DESCRIPTION, MAX_DOCUMENTS, PASSAGES = 8000, 20, 8000
_PASSAGE = 1000  # characters
_STEPS = 20_000  # of captures that are held in memory


def text_file(path: Path, what: str) -> str:
    if "\0" in (text := read_text(path, what)) or text.startswith(("%PDF", "PK\x03")):
        raise ProwlError(f"The {what} {path} isn't plain text. Save it as text or Markdown.")
    return text


def program_file(path: Path) -> str:
    """Reads a program, without the fences and no-break spaces that editors and chat windows add."""
    text = re.sub(r"(?m)^```\w*[ \t]*$", "", text_file(path, "program").replace("\xa0", " "))
    if len(text) > MAX_SOURCE:
        raise ProwlError(f"The program {path} is over the limit of {MAX_SOURCE:,} characters.")
    return text


def description_of(given: str) -> str:
    """Returns the description, which is given as text or as the name of a file."""
    is_file = os.path.isfile(given) or re.fullmatch(r"\S+\.\w{1,4}", given)
    text = text_file(Path(given), "description") if is_file else given.encode(errors="replace").decode()
    if not 0 < len(text := text.strip()) <= MAX_DESCRIPTION:
        raise ProwlError(f"A description has 1 to {MAX_DESCRIPTION:,} characters. Give longer material with --doc.")
    return text


def passages(description: str, documents: Sequence[Path]) -> tuple[str, list[str]]:
    """Returns the documents or, if they are long, the passages that best fit the description, and any notes."""
    if len(documents) > MAX_DOCUMENTS:
        raise ProwlError(f"The limit is {MAX_DOCUMENTS} documents.")
    found = [
        f"[{path.name}] {paragraph[start : start + _PASSAGE]}"
        for path in documents
        for paragraph in filter(None, map(str.strip, re.split(r"\n\s*\n", text_file(path, "document"))))
        for start in range(0, len(paragraph), _PASSAGE)
    ]
    wanted, words = _words(description), [_words(passage) for passage in found]
    counts = Counter(word for own in words for word in own)
    kept, room = set(), PASSAGES
    for index in sorted(range(len(found)), key=lambda at: -sum(1 / counts[word] for word in words[at] & wanted)):
        if len(found[index]) <= room:
            kept.add(index)
            room -= len(found[index])
    note = f"The documents are long, so the model read the {len(kept)} of their {len(found)} passages that fit best."
    return "\n\n".join(found[index] for index in sorted(kept)), [note] * (len(kept) < len(found))


def ground_in(captures: Path, tolerance: float, progress: Progress) -> "GroundTruth":
    """Loads captures from a workspace, with its champion world model, or from a table with its spec."""
    from prowl.captures.importing import table_source
    from prowl.captures.spec import read_spec, spec_path
    from prowl.captures.stored import stored_episodes, stored_schema
    from prowl.compiling.grounding import GroundTruth
    from prowl.workspace.episode_log import is_validation

    if not captures.is_dir():
        with table_source(captures, read_spec(spec_path(captures)), progress) as source:
            schema = source.schema()
            episodes = (
                replace(episode, validation=is_validation(at)) for at, episode in enumerate(source.episodes(schema))
            )
            return GroundTruth(schema, *_split(episodes), tolerance)
    with open_workspace(captures) as workspace:
        if not (known := stored_schema(workspace)):
            raise ProwlError(f"The workspace in {captures} has no captures to ground a program in.")
        champion = models.aliased(workspace, models.WORLD_MODEL, "champion")
        neural = (champion.ref, models.load_world(workspace, champion).model) if champion else None
        return GroundTruth(known, *_split(stored_episodes(workspace)), tolerance, neural)


def _split(episodes: "Iterable[Episode]") -> "tuple[list[Episode], list[Episode]]":
    """Splits the first episodes into those for training and those that are held out."""
    found, steps = [], 0
    for episode in episodes:
        found.append(episode)
        if (steps := steps + len(episode)) >= _STEPS and len(found) > 1:
            break
    return [episode for episode in found if not episode.validation], [
        episode for episode in found if episode.validation
    ]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
