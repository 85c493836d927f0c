"""Each check says one thing about the learned world in a sentence, and may raise a concern.

To add one, write a function like these and list it in `run_all`.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from infra.registry.tables import Document
from prowl.mining.patterns.wording import counted, percent
from prowl.operations.trust.estimates import Estimate, difference, mean_of, number
from prowl.operations.trust.evidence import Evidence
from prowl.operations.trust.imagining import Replays
from prowl.worlds.failures import is_cut
from world_model.data.episode import Episode
from world_model.networks.calibration import no_change_baseline
from world_model.scoring import regret

TRUSTED, DOUBTFUL, MISLEADING = VERDICTS = ("trusted", "doubtful", "misleading")
_MEANINGS = {
    TRUSTED: "held-out real play agrees with it",
    DOUBTFUL: "held-out real play doesn't show that it can be relied on",
    MISLEADING: "held-out real play contradicts it",
}
_LEAST_EPISODES, _LEAST_WINDOWS = 3, 5
_LARGE, _HALF, _NOTICEABLE = 0.25, 0.5, 0.1  # These are shares of a return, of endings, or of episodes.
_MOST_GAP = 0.4  # The far end of a trusted gap's interval is within this share.
_AHEAD, _MOST_ENTITY_STEPS = 30, 20_000
_BETTER = 0.9  # To beat predicting no change, the error must be below this share of that prediction's.


@dataclass(frozen=True)
class Check:
    name: str
    text: str
    concern: str = TRUSTED
    figures: Document = field(default_factory=dict)


def verdict(checks: Sequence[Check], world: str = "The learned world") -> Document:
    """The gravest concern is the verdict."""
    ordered = sorted(checks, key=lambda check: -VERDICTS.index(check.concern))
    return {
        "verdict": ordered[0].concern,
        "headline": f"{world} is {ordered[0].concern}: {_MEANINGS[ordered[0].concern]}.",
        "reasons": [check.text for check in ordered],
        "checks": [asdict(check) for check in ordered],
    }


def run_all(evidence: Evidence) -> list[Check]:
    teams, agents, checks = evidence.model.spec.teams, f"agents@v{evidence.agents}", []
    if own := evidence.replays.get(evidence.agents or 0):
        # Where teams compete, a return depends on the opponents, so it says nothing of strength.
        random = evidence.random_returns if len(teams) == 1 else []
        for team, slots in teams.items():
            who = agents if len(teams) == 1 else f"team {team} of {agents}"
            checks.append(return_gap(who, own, slots, random, max(map(abs, evidence.reward_range))))
        everyone = range(len(evidence.model.spec.participants))
        stake = max(_stake(own.real_E(slots), random) for slots in teams.values())
        checks.append(reward_range(own, evidence.reward_range, stake))
        checks += [ranking(evidence.replays, everyone, stake)] if len(teams) == 1 else []
        checks += [beats_random(agents, own.real_E(everyone), random, evidence.random_is_real)] if random else []
    else:
        text = "No agents have finished a real episode that the copy wasn't trained on, so its returns are unchecked."
        checks.append(Check("return", text, DOUBTFUL))
    checks += [*predictions(evidence, own), *beats_baseline(evidence.test)]
    named = {check.name for check in checks}
    checks += [check for check in itertools.starmap(match, evidence.matches) if check.name not in named]
    return checks + ([simulator_failures(agents, evidence.played)] if evidence.played else [])


def _gain(real_E: np.ndarray, random: Sequence[float]) -> float:
    """Returns what play gains over random play, or the spread between its episodes if that is more."""
    return float(max(abs(real_E.mean() - (np.mean(random) if random else 0)), real_E.std()))


def _stake(real_E: np.ndarray, random: Sequence[float]) -> float:
    """Returns the size beside which an error in a return is large. Either the gain or the return may be near zero."""
    return max(_gain(real_E, random), _LARGE * abs(float(real_E.mean())))


def return_gap(
    who: str, replays: Replays, slots: Sequence[int], random: Sequence[float], largest: float = 0.0
) -> Check:
    """To be trusted, the gap must be shown to be small beside both the return and the gain over random play.

    `largest` is the size of the largest real reward. A gap that one more of those would close proves nothing.
    """
    real_E, gap = replays.real_E(slots), replays.gap(slots)
    real, stake = float(real_E.mean()), _stake(real_E, random)
    smaller = min(abs(real), _gain(real_E, random))
    text = (
        f"On {counted(gap.count, 'held-out episode')}, {who} earned {number(real)} in the simulator and "
        f"{number(real + gap.mean)} in the copy, a gap of {gap}."
    )
    if gap.least_size > max(_LARGE * stake, largest / gap.count):
        concern, remark = MISLEADING, f" The copy {'flatters' if gap.mean > 0 else 'underrates'} this play."
    elif abs(gap.mean) > _LARGE * smaller:
        beside = "the return" if abs(real) == smaller else "the gain over random play"
        concern, remark = (
            DOUBTFUL,
            f" That is over a quarter of {beside}." + " It may be chance." * (not gap.least_size),
        )
    elif gap.count < _LEAST_EPISODES or gap.most_size > _MOST_GAP * smaller:
        concern, remark = DOUBTFUL, " That is too little evidence to rule out a large gap."
    else:
        concern, remark = TRUSTED, ""
    return Check("return", text + remark, concern, {"real": real, "imagined": real + gap.mean, "gap": asdict(gap)})


def ranking(replays: dict[int, Replays], slots: Sequence[int], stake: float) -> Check:
    """Only pairs of versions that real play tells clearly apart are counted."""
    real = {version: own.real_E(slots) for version, own in replays.items()}
    imagined = {version: own.imagined_EK(slots) for version, own in replays.items()}
    leads = {pair: difference(real[pair[0]], real[pair[1]]) for pair in itertools.permutations(replays, 2)}
    clear = [pair for pair, lead in leads.items() if lead.mean > _LARGE * stake and lead.least_size > 0]
    if not clear:
        return Check("ranking", "Real play tells no two versions of the agents apart, so ranking is untested.")
    swapped = [(better, worse) for better, worse in clear if imagined[better].mean() <= imagined[worse].mean()]
    text = (
        f"Of {counted(len(clear), 'pair')} of versions that real play tells apart, "
        f"the copy ranks {len(clear) - len(swapped)} as the simulator does."
    )
    if not swapped:
        return Check("ranking", text)
    better, worse = max(swapped, key=lambda pair: leads[pair].least_size)
    text += f" It prefers agents@v{worse} to v{better}, which really earns {number(leads[better, worse].mean)} more."
    return Check("ranking", text, MISLEADING if leads[better, worse].least_size > _LARGE * stake else DOUBTFUL)


def reward_range(replays: Replays, real_range: tuple[float, float], stake: float) -> Check:
    paid = replays.rewards_TEKP[replays.acted_TEKP]
    excess = float((paid - paid.clip(*real_range)).sum(dtype=np.float64) / replays.rewards_TEKP[0].size)
    text = (
        f"The copy paid rewards from {number(paid.min())} to {number(paid.max())}, "
        f"and the simulator from {number(real_range[0])} to {number(real_range[1])}."
    )
    if abs(excess) <= _NOTICEABLE * stake:
        return Check("rewards", text)
    text += f" What lies outside the real range adds {number(excess)} to an imagined return."
    return Check("rewards", text, MISLEADING if abs(excess) > _HALF * stake else DOUBTFUL)


def predictions(evidence: Evidence, replays: Replays | None) -> Iterator[Check]:
    """Checks the copy's predictions under the real actions of held-out episodes."""
    model, episodes = evidence.model, evidence.held_out
    before = itertools.accumulate((episode.alive.size for episode in episodes), initial=0)
    episodes = [episode for episode, size in zip(episodes, before, strict=False) if size < _MOST_ENTITY_STEPS]
    own, still = (_errors_ahead(regret.compare(each, episodes, _AHEAD)) for each in (model, no_change_baseline(model)))
    yield steps_ahead(own, still)
    ended = [episode for episode in episodes if episode.terminated.any()]
    if ended:
        yield endings(ended, [each.predicted for each in regret.compare(model, ended, horizon=1)], replays)


def _errors_ahead(comparisons: Sequence[regret.Comparison]) -> list[float]:
    """Returns the state's mean error at each number of steps ahead that enough windows reach."""
    by_step = np.concatenate([[], *(each.errors[..., :-2].mean((1, 2)) for each in comparisons)])
    ahead = np.concatenate([[], *(np.arange(len(each.errors)) % _AHEAD for each in comparisons)])
    groups = (by_step[ahead == step] for step in range(_AHEAD))
    return [float(errors.mean()) for errors in groups if len(errors) >= _LEAST_WINDOWS]


def steps_ahead(own: Sequence[float], still: Sequence[float]) -> Check:
    """`own` and `still` are the errors of the copy and of predicting no change, by steps ahead."""
    if not own:
        return Check("steps_ahead", "There are too few held-out steps to test the copy's predictions.", DOUBTFUL)
    if not any(own) and not any(still):
        return Check("steps_ahead", "The state never changes, and the copy says so.")
    beats = [error <= _BETTER * trivial for error, trivial in zip(own, still, strict=True)]
    reach, figures = [*beats, False].index(False), {"copy": own, "no_change": still}
    if not reach:
        text = "One step ahead, the copy doesn't beat predicting no change"
        text += "." if any(beats) else ", nor does it further on: it has learned nothing of how the state moves."
        return Check("steps_ahead", text, DOUBTFUL, figures | {"steps": 0})
    text = f"The copy beats predicting no change up to {counted(reach, 'step')} ahead"
    text += ", which is as far as was tested." if all(beats) else "."
    return Check("steps_ahead", text, figures=figures | {"steps": reach})


def endings(real: Sequence[Episode], predicted: Sequence[Episode], replays: Replays | None) -> Check:
    """An ending that comes a step late does no harm, so it is a concern only if imagined play also fails to end."""
    count = sum(int(episode.terminated.sum()) for episode in real)
    missed = sum(int((one.terminated & ~other.terminated).sum()) for one, other in zip(real, predicted, strict=True))
    text, harmful = f"One step ahead, the copy missed {missed:,} of {counted(count, 'real ending')}.", True
    if replays:
        really = float(np.mean([episode.terminated.any() for episode in replays.real]))
        imagined = float(replays.ended_EK.mean())
        text += f" Of the agents' episodes, {percent(really)} end early in the simulator and {percent(imagined)} in it."
        harmful = imagined < _HALF * really and really > _NOTICEABLE
    concern = DOUBTFUL if harmful and missed > _HALF * count else TRUSTED
    return Check("endings", text, concern, {"endings": count, "missed": missed})


def _standing(lead: Estimate) -> str:
    return "is not shown to beat" if not lead.least_size else "beats" if lead.mean > 0 else "loses to"


def beats_random(agents: str, real_E: np.ndarray, random: Sequence[float], is_real: bool) -> Check:
    """Agreeing with play that is no better than random says nothing of the states that good play reaches."""
    lead = difference(real_E, random)
    earns = f"about {number(float(np.mean(random)))}" + " in the copy" * (not is_real)
    text = f"{agents} {_standing(lead)} random play, which earns {earns}. Its lead is {lead}."
    if lead.mean > 0 and lead.least_size:
        return Check("random", text, figures=asdict(lead))
    return Check("random", f"{text} So the copy is untested on good play.", DOUBTFUL, asdict(lead))


def beats_baseline(test: Document | None) -> Iterator[Check]:
    if test and test.get("baseline_gains"):
        lead = mean_of(test["baseline_gains"])
        text = f"agents@v{test['agents']} {_standing(lead)} the baseline on {counted(lead.count, 'test seed')}."
        yield Check("baseline", f"{text} Its lead is {lead}.", figures=asdict(lead))


def match(version: int, finding: Document) -> Check:
    """Where returns can't be compared, this gives what paired play found during the run."""
    name = finding["rule"].removeprefix("beats_")
    standing = {"passed": "beats", "failed": "loses to"}.get(finding["verdict"], "is not shown to beat")
    rival = "random play" if name == "random" else "the baseline"
    return Check(name, f"In paired play agents@v{version} {standing} {rival}. Its lead is {number(finding['gain'])}.")


def simulator_failures(agents: str, played: Sequence[Episode]) -> Check:
    failed = sum(map(is_cut, played))
    share = failed / len(played)
    text = f"The simulator failed in {failed:,} of {counted(len(played), 'episode')} of {agents} ({percent(share)})."
    text += " The returns are those of the others, and the copy never fails." if failed else ""
    return Check("failures", text, DOUBTFUL if share > _NOTICEABLE else TRUSTED, {"share": share})
