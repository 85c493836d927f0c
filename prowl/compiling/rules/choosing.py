"""Chooses one reading of each sentence. Recordings decide if there are any, and otherwise the samples' agreement."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from prowl.compiling.rules.edits import edits
from prowl.compiling.rules.outline import Outline
from prowl.compiling.rules.readings import Reading
from prowl.compiling.rules.staging import staged
from prowl.compiling.rules.writing import program

_MOST_PROGRAMS = 1000  # that one search scores
Fit = Callable[[str], float]  # It takes a program, and gives 1 if that reproduces all the recordings.


def source_of(outline: Outline, chosen: Sequence[Reading]) -> str:
    return program(outline, staged([reading.rules for reading in chosen]))


def best_fitting(
    outline: Outline, chosen: Sequence[Reading], options: Sequence[Sequence[Reading]], fit: Fit
) -> list[Reading]:
    """Changes one sentence's reading at a time, for as long as that makes the program fit better.

    It tries the model's own readings first, and edits of the chosen ones only when none of those helps.
    """

    tried: dict[str, float] = {}

    def fit_of(readings: Sequence[Reading]) -> float:
        if (source := source_of(outline, readings)) not in tried and len(tried) < _MOST_PROGRAMS:
            tried[source] = fit(source)
        return tried.get(source, 0.0)

    def improved(best: list[Reading], others: Iterable[Iterable[Reading]]) -> list[Reading]:
        for at, own in enumerate(others):
            for other in own:
                if fit_of(best) < 1 and fit_of(changed := [*best[:at], other, *best[at + 1 :]]) > fit_of(best):
                    best = changed
        return best

    best = list(chosen)
    while fit_of(best) < 1:
        if (better := improved(best, options)) is best:
            better = improved(best, [edits(own, others, outline) for own, others in zip(best, options, strict=True)])
        if better is best:
            break
        best = better
    return best


def doubts(outline: Outline, chosen: Sequence[Reading], fit: Fit | None) -> Iterator[str]:
    """Names each sentence whose reading isn't settled.

    Recordings settle a reading if the program fits them all with it, and not without it. Otherwise it must have no
    fault, and two samples must agree on it.
    """
    exact = fit is not None and fit(source_of(outline, chosen)) == 1
    for at, reading in enumerate(chosen):
        if not reading.faults and reading.votes > 1:
            continue
        if fit and exact and fit(source_of(outline, [*chosen[:at], *chosen[at + 1 :]])) < 1:
            continue
        cause = reading.faults[0] if reading.faults else "No two samples agreed on its rules."
        yield f"{reading.sentence.words!r} was read as {reading.code!r}. {cause}"
