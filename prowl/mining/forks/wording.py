"""This module says in plain words how a fork's simulator differs from its source's."""

from collections.abc import Sequence

from prowl.mining.forks.replays import Replay
from prowl.mining.patterns import errors as faults
from prowl.mining.patterns.finding import Analysis, Pattern
from prowl.mining.patterns.wording import counted, drifting_columns, mean_reward_gap, percent, rounded, sentence
from prowl.workspace.forks import ForkRecord


def change(analysis: Analysis, pattern: Pattern) -> str:
    """Describes a change. The old simulator did what the inherited model predicts, so its mistakes are turned round."""
    if pattern.fault in (faults.MISSED_ENDING, faults.INVENTED_ENDING):
        claim = "there is now an ending" if pattern.fault == faults.MISSED_ENDING else "there is no longer an ending"
    elif pattern.fault != faults.DRIFT:
        gap = mean_reward_gap(analysis, pattern)
        claim = f"the reward is now {'lower' if gap > 0 else 'higher'} by about {rounded(abs(gap))}"
    else:
        directions = {1: "lower", -1: "higher", 0: "different"}
        claim = "a step now leaves " + " and ".join(
            f"{name} {directions[direction]}" + (f" by about {rounded(size)}" if size else "")
            for name, size, direction in drifting_columns(analysis, pattern)
        )
    episodes = counted(len(analysis.wrong_episodes(pattern)), "episode")
    return sentence(analysis, pattern, claim, f"{percent(analysis.share_of_steps(pattern))} of new steps, {episodes}")


def lines(
    fork: ForkRecord, replays: Sequence[Replay], repeats: bool | None, changes: Sequence[str] | None, share: float
) -> list[str]:
    """Sums up the comparison. `changes` is None if nothing has shown that the simulator changed."""
    settings = f", with {'; '.join(fork.simulator)}" if fork.simulator else ""
    found = [f"This is a fork of {fork.source}{settings}.", *_replays(replays, repeats)]
    if changes is None:
        return [*found, "No change in the simulator has been found, so the old episodes are still trained on."]
    if share == 1:
        verdict = "The difference isn't confined to a known region, so no old step is trained on."
    elif share:
        verdict = f"About {percent(share)} of the old steps are contradicted, and are no longer trained on."
    else:
        verdict = "No old step has been contradicted so far."
    return [*found, *changes, verdict]


def _replays(replays: Sequence[Replay], repeats: bool | None) -> list[str]:
    if repeats is False:
        return ["The simulator doesn't repeat by seed, so replaying old episodes can't show a change."]
    found, total = [], counted(len(replays), "old episode")
    if moved := sum(not replay.same_start for replay in replays):
        found.append(f"Of {total} replayed, {moved:,} began in another state than before.")
    if differing := [replay for replay in replays if replay.difference]:
        example = f"In episode {differing[0].old}, {differing[0].difference}"
        found.append(f"Of {total} replayed, {len(differing):,} went differently. {example}.")
    return found or [f"Of {total} replayed, none went differently."] * bool(replays)
