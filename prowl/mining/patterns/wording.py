"""This module puts patterns into sentences and documents."""

from dataclasses import asdict

import numpy as np

from infra.registry.tables import Document
from prowl.mining.confirmed.column_names import ColumnName, state_names
from prowl.mining.patterns import errors as faults
from prowl.mining.patterns import likeness
from prowl.mining.patterns.finding import Analysis, Pattern
from prowl.mining.patterns.steps import Condition, StepTable

_ONE_SIDED = 0.7  # An error has a direction if its mean is at least this share of its mean size.
_SECOND_COLUMN = 0.5  # A second column is named if it has this share of the first one's error.
_TELLING = 0.5  # An info is named if it is nonzero in this much more of a pattern's episodes than of the others.
_CAUSES = {
    None: "",
    likeness.RULE: " Mining puts this down to chance, but it seems to be a rule: similar steps go wrong alike.",
    likeness.CHANCE: " This seems to be chance: similar steps go wrong differently.",
    likeness.UNCLEAR: " Mining puts this down to chance, but it may be a rule: too few steps are similar to tell.",
}


def document(analysis: Analysis, pattern: Pattern) -> Document:
    """Describes a pattern. `conditions` are on columns of an export, and `context` has those on anything else."""
    table, episodes = analysis.tables[pattern.kind], analysis.wrong_episodes(pattern)
    steps, error = analysis.share_of_steps(pattern), analysis.share_of_error(pattern)
    figures = f"{percent(steps)} of steps, {percent(error)} of the error, {counted(len(episodes), 'episode')}"
    conditions = _in_users_units(table, pattern)
    exported = [condition for condition in conditions if table.index(condition.column) < table.exported]
    return {
        "text": sentence(analysis, pattern, f"the model {_mistake(analysis, pattern)}", figures)
        + f" It puts an episode's return off by about {rounded(analysis.cost(pattern))}."
        + _CAUSES[analysis.cause(pattern)]
        + _telling_info(analysis, pattern),
        "cost": analysis.cost(pattern),
        "seems": analysis.cause(pattern),
        "conditions": [asdict(condition) for condition in exported],
        "context": [asdict(condition) for condition in conditions if condition not in exported],
        "share_of_steps": steps,
        "share_of_error": error,
        "kind": pattern.kind,
        "fault": pattern.fault,
        "episodes": [episode.id for episode in episodes],
    }


def sentence(analysis: Analysis, pattern: Pattern, claim: str, figures: str) -> str:
    """Joins a claim, the pattern's conditions and some figures. It names the kind if the world has several."""
    table = analysis.tables[pattern.kind]
    where = " and ".join(
        _condition(table.features[table.index(condition.column)], condition)
        for condition in _in_users_units(table, pattern)
    )
    opening = f"For {pattern.kind}, {claim}" if len(analysis.model.spec.kinds) > 1 else claim[0].upper() + claim[1:]
    return f"{opening} when {where}: {figures}." if where else f"{opening}, in no one region: {figures}."


def drifting_columns(analysis: Analysis, pattern: Pattern) -> list[tuple[str, float, int]]:
    """Returns the one or two columns that drift most in a pattern, and the reward if it is wrong too.

    Each has its name, mean error and direction. The error is in the world's own units, or 0 for a class.
    The direction is 1 for too high, -1 for too low, or 0.
    """
    errors, rows_R = analysis.errors[pattern.kind], analysis.wrong_rows(pattern)
    named = state_names(analysis.model.spec, pattern.kind, analysis.settings.labels)
    names = [*(named[column] for column in errors.columns), ColumnName("reward", "the reward")]
    totals_C, found = errors.by_column[pattern.fault][rows_R].sum(0), []
    worst, reward = np.argsort(-totals_C, kind="stable")[:2].tolist(), len(errors.columns)
    for index in dict.fromkeys([*worst, reward]):
        costly = index == reward and totals_C[reward] >= analysis.least_drift * rows_R.sum()
        if costly or totals_C[index] >= _SECOND_COLUMN * totals_C.max():
            gaps = errors.gaps_RC[rows_R, index]
            size = 0.0 if names[index].classes else float(np.abs(gaps).mean())
            direction = int(np.sign(gaps.mean())) if abs(gaps.mean()) >= _ONE_SIDED * size > 0 else 0
            found.append((names[index].shown, size, direction))
    return found


def mean_reward_gap(analysis: Analysis, pattern: Pattern) -> float:
    """Returns the predicted minus the real reward, averaged over the pattern's wrong steps."""
    return float(analysis.errors[pattern.kind].gaps_RC[analysis.wrong_rows(pattern), -1].mean())


def events_line(analysis: Analysis) -> str:
    """Says how many events the model missed and invented, how often it drifts, and how much was put down to chance."""
    events, parts = analysis.events, []
    if events["endings"] or events[faults.INVENTED_ENDING]:
        missed = f"{events[faults.MISSED_ENDING]:,} of {counted(events['endings'], 'ending')}"
        parts.append(f"It missed {missed}, and invented {events[faults.INVENTED_ENDING]:,}.")
    for noun, missed_key, invented_key in (
        ("large reward", faults.MISSED_REWARD, faults.INVENTED_REWARD),
        ("appearance", faults.MISSED_APPEARANCE, faults.INVENTED_APPEARANCE),
    ):
        if events[missed_key] or events[invented_key]:
            parts.append(f"It missed {counted(events[missed_key], noun)}, and invented {events[invented_key]:,}.")
    if not parts:
        parts.append("It missed no ending or large reward, and invented none.")
    parts.append(f"It is off by more than the tolerance in {percent(analysis.share_wrong())} of steps.")
    parts.append(f"Drift is {percent(analysis.share_of_fault(faults.DRIFT))} of its error.")
    if forgiven := analysis.share_of_fault(faults.UNPREDICTABLE):
        parts.append(f"Mining puts {percent(forgiven)} down to chance.")
    return " ".join(parts)


def percent(share: float) -> str:
    return f"{100 * share:.1g}%" if 0 < share < 0.01 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(number: float) -> str:
    """Writes a measured number with two significant digits."""
    return f"{float(f'{number:.2g}'):g}"


def _mistake(analysis: Analysis, pattern: Pattern) -> str:
    if pattern.fault in (faults.MISSED_ENDING, faults.INVENTED_ENDING):
        return "misses the ending" if pattern.fault == faults.MISSED_ENDING else "invents an ending"
    if pattern.fault in (faults.MISSED_REWARD, faults.INVENTED_REWARD):
        gap, missed = mean_reward_gap(analysis, pattern), pattern.fault == faults.MISSED_REWARD
        noun = "penalty" if (gap > 0) == missed else "reward"
        return f"{'misses' if missed else 'invents'} a {noun} of about {rounded(abs(gap))}"
    directions = {1: "too high", -1: "too low", 0: "wrong"}
    opening = "gets " if pattern.fault == faults.DRIFT else "can't predict the outcome, and gets "
    return opening + " and ".join(
        f"{name} {directions[direction]}" + (f" by about {rounded(size)}" if size else "")
        for name, size, direction in drifting_columns(analysis, pattern)
    )


def _in_users_units(table: StepTable, pattern: Pattern) -> list[Condition]:
    found = []
    for condition in pattern.conditions:
        origin = table.features[table.index(condition.column)].origin
        low, high = (None if bound is None else bound + origin for bound in (condition.low, condition.high))
        found.append(Condition(condition.column, low, high))
    return found


def _condition(name: ColumnName, condition: Condition) -> str:
    shown, low, high = "the action" if name.shown == "action" else name.shown, condition.low, condition.high
    if name.classes and low is not None and high is not None:
        chosen = name.classes[int(low) : int(high) + 1]
        return f"{shown} is " + (" or ".join(chosen) if len(chosen) <= 3 else f"from {chosen[0]} to {chosen[-1]}")
    if low is None or high is None:
        return f"{shown} <= {high:.10g}" if low is None else f"{shown} >= {low:.10g}"
    return f"{shown} is {low:.10g}" if low == high else f"{shown} is between {low:.10g} and {high:.10g}"


def _telling_info(analysis: Analysis, pattern: Pattern) -> str:
    """Names the `info` field that best marks out the episodes with a missed event, such as `crashed`.

    For a missed ending the others are the episodes without an ending, since an info doesn't show what the model saw.
    """
    if pattern.fault not in (faults.MISSED_ENDING, faults.MISSED_REWARD):
        return ""
    own = analysis.wrong_episodes(pattern)
    ended = pattern.fault == faults.MISSED_ENDING
    others = [episode for episode in analysis.episodes if not (episode.terminated.any() if ended else episode in own)]
    best, best_lead = "", _TELLING
    for name in sorted({name for episode in own for name in episode.infos}):
        ours = [episode.infos.get(name, 0) for episode in own]
        # With nothing to compare with, a total of exactly 1 shows a flag that was raised once.
        theirs = np.mean([bool(episode.infos.get(name)) for episode in others] or [set(ours) != {1}])
        if (lead := float(np.count_nonzero(ours) / len(ours) - theirs)) > best_lead:
            best, best_lead = f" Of those episodes, {np.count_nonzero(ours):,} report {name} in their info.", lead
    return best
