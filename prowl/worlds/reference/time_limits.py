"""Many simulators don't declare their time limit, so it is read off the episodes that they ended themselves."""

from collections.abc import Sequence
from dataclasses import replace

from prowl.worlds.failures import is_cut
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

TIMED_OUT = "truncated by the simulator"  # in the infos of an episode, if that came before the declared limit
_SHORTEST_CLOCK = 10  # An earlier ending that all episodes share is more often one that agents can learn to avoid.


def is_whole(episode: Episode, declared_limit: int) -> bool:
    """Says whether an episode ended by itself or at the declared limit, and wasn't cut by a budget or a failure."""
    ended = TIMED_OUT in episode.infos or _terminated(episode) or len(episode) >= declared_limit
    return ended and not is_cut(episode)


def with_time_limit(spec: WorldSpec, episodes: Sequence[Episode], declared_limit: int) -> WorldSpec:
    """Returns the spec with the time limit that all the real play so far shows.

    Real play must go on being cut only at the declared limit, so that a longer episode can correct this one.
    """
    episodes = [episode for episode in episodes if not episode.restored]
    longest = min(max(map(len, episodes), default=0), declared_limit)
    timeouts = [len(episode) for episode in episodes if TIMED_OUT in episode.infos]
    if set(timeouts) == {longest} or timeouts.count(longest) > 1:
        return replace(spec, max_steps=longest, final_step=0)
    if _terminates_by_the_clock(episodes, longest):
        return replace(spec, max_steps=longest, final_step=longest)
    return replace(spec, max_steps=declared_limit, final_step=0) if timeouts or longest > spec.max_steps else spec


def _terminates_by_the_clock(episodes: Sequence[Episode], longest: int) -> bool:
    """Says whether more episodes terminate at the last step than chance explains."""
    at_the_end = [_terminated(episode) for episode in episodes if len(episode) >= longest]
    earlier = [len(episode) for episode in episodes if _terminated(episode) and len(episode) < longest]
    by_chance = 2 * sum(length > 0.9 * longest for length in earlier) + (2 if earlier else 1)
    return longest >= _SHORTEST_CLOCK and all(at_the_end) and len(at_the_end) > by_chance


def _terminated(episode: Episode) -> bool:
    return bool(episode.terminated[-1].any() and not episode.alive[-1, : episode.terminated.shape[1]].any())
