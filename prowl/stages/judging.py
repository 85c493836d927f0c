"""The base and the cycles evaluate agents alike: they play, measure and then apply the rules."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch

from agents.team import Team
from infra.registry.tables import Cycle, Document, Version
from prowl.promotion import agent_rules, matches, own_rules, record
from prowl.promotion.agent_rules import MatchResult
from prowl.promotion.imagined import imagined_matches, imagined_returns
from prowl.promotion.matches import BASELINE, CANDIDATE, RIVAL, Players, Round
from prowl.promotion.verdicts import Finding, paired
from prowl.stages import common
from prowl.stages.runtime import Runtime
from prowl.workspace import budget, cycles, models
from prowl.workspace.models import WORLD_MODEL
from prowl.worlds.failures import CUT, is_cut
from prowl.worlds.loading import extensions
from prowl.worlds.playing.players import RandomPlayer, TeamPlayer
from prowl.worlds.playing.policies import OwnPlayer, chosen_player
from prowl.worlds.reference.time_limits import TIMED_OUT
from world_model.data.state import State
from world_model.data.timeline import Timeline
from world_model.devices import imagining_device
from world_model.simulation.checkpoint import LearnedWorld

_OWN_RESETS = 16  # of the model's, from which a version's imagined score is taken
_PAIRS_SHARE = 0.1  # of the budget. A verdict takes `promotion.min_pairs` rounds only if they cost less.


def against_random(runtime: Runtime, cycle: Cycle, team: Team, world: LearnedWorld) -> tuple[MatchResult, Document]:
    """Judges the first agents against random play, if the base can afford whole episodes."""
    settings, rule = runtime.config.promotion, "beats_random"
    if runtime.config.offline:
        match = MatchResult([imagined_matches(settings, rule, [world], team, None, runtime.seed(cycle.id, rule))])
        return match, _measured(runtime, cycle, team, world, [], {CANDIDATE: 1}) | _findings(match)
    players = Players(TeamPlayer(team), RandomPlayer(runtime.spec), baseline=_baseline(runtime))
    length, allowance = _lengths(runtime, cycle, world).episode, cycle.plan["steps"]["evaluation"]
    affordable = length * len(players.lineups(runtime.spec, 0)) <= allowance
    rounds = matches.play_rounds(runtime, cycle, "evaluation", players, allowance * affordable, length)
    gains = matches.gains_over_rival(runtime.spec, rounds)
    match = _with_other_rules(
        runtime, [paired(rule, gains, settings.agents_confidence, settings.min_pairs)], rounds, first=True
    )
    return match, _measured(runtime, cycle, team, world, rounds, {CANDIDATE: 1}) | _findings(match)


def against_champion(
    runtime: Runtime, cycle: Cycle, candidate: Version, champion: Version, allowance: int, purpose: str = "evaluation"
) -> tuple[MatchResult, Document]:
    """Plays about `allowance` steps, and returns the findings with the fields of an `EvaluationResult`."""
    settings, spec, team = runtime.config.promotion, runtime.spec, runtime.team(candidate)
    world, rival = _trained_in(runtime, candidate), runtime.team(champion)
    versions = {CANDIDATE: candidate.version, RIVAL: champion.version}
    if runtime.config.offline or (purpose == "evaluation" and cycles.is_paused(cycle)):
        worlds, rule = [world, _trained_in(runtime, champion, world)], agent_rules.BEATS_CHAMPION
        finding = imagined_matches(settings, rule, worlds, team, rival, runtime.seed(cycle.id, rule))
        match = _with_other_rules(runtime, [finding], [])
        return match, _measured(runtime, cycle, team, world, [], versions) | _findings(match)

    earlier = record.read(runtime.workspace, list(versions.values()), world.model.spec.max_steps)
    replays = team.mixed or agent_rules.needs_replay(earlier, champion.version) or not cycle.plan.get("kept")
    fixed = chosen_player(runtime.reference, runtime.config.policies.opponent)[1]
    players = Players(TeamPlayer(team), TeamPlayer(rival) if replays else None, fixed, _baseline(runtime))
    length = cycles.lengths_before(runtime.workspace, cycle.id).episode or 1
    rounds = matches.play_rounds(runtime, cycle, purpose, players, allowance, length)
    figures = _measured(runtime, cycle, team, world, rounds, versions)
    if not team.mixed:
        now = record.evaluated(cycle.id, figures["returns"], figures["variants_played"], figures["failed"])
        imagined = {int(version): score for version, score in figures["imagined_score"].items()}
        whole = record.Record([*earlier.played, *now], earlier.imagined | imagined)
        findings = [agent_rules.by_record(settings, whole, candidate.version, champion.version)]
    elif matches.gains_over_rival(spec, rounds):
        findings = agent_rules.by_pairs(settings, spec, rounds)
    else:
        played = cycles.result_of(runtime.workspace, champion.cycle, "evaluation" if champion.cycle else "base_agents")
        findings = [agent_rules.unplayed(bool(played and played.get("episodes")))]
    match = _with_other_rules(runtime, findings, rounds)
    return match, figures | _findings(match)


def _baseline(runtime: Runtime) -> OwnPlayer | None:
    return OwnPlayer(runtime.reference, named) if (named := runtime.config.policies.baseline) else None


def _trained_in(runtime: Runtime, agents: Version, otherwise: LearnedWorld | None = None) -> LearnedWorld:
    """Returns the world that a version of the agents trained in, unless it is gone, or was of a fork's source."""
    number = agents.lineage.get("world_model")
    if not number or "forked_from" in agents.lineage or number in models.pruned(runtime.workspace, WORLD_MODEL):
        return otherwise or runtime.world(common.champion(runtime, WORLD_MODEL))
    return runtime.world(models.numbered(runtime.workspace, WORLD_MODEL, number))


def _with_other_rules(
    runtime: Runtime, findings: list[Finding], rounds: Sequence[Round], first: bool = False
) -> MatchResult:
    """Adds the baseline's finding and, after the first version, those of the user's own rules."""
    config, match = runtime.config, MatchResult(findings, rounds)
    baseline = (
        agent_rules.against_baseline(config.promotion, runtime.spec, rounds) if config.policies.baseline else None
    )
    required = [baseline] if baseline and config.promotion.require_baseline else []
    own = [] if first else own_rules.for_episodes(runtime.workspace, match.own_play, runtime.spec)
    return replace(match, findings=[*findings, *required, *own], baseline=baseline)


def _findings(match: MatchResult) -> Document:
    return {"agents_findings": [asdict(one) for one in dict.fromkeys(filter(None, (*match.findings, match.baseline)))]}


def _lengths(runtime: Runtime, cycle: Cycle, world: LearnedWorld) -> budget.Lengths:
    config, played = runtime.config, runtime.episodes.read(cycle=cycle.id) or runtime.episodes.recent_play(cycle.id)
    episode = agent_rules.expected_length(played, runtime.declared_spec.max_steps, world.model.spec.max_steps)
    games = matches.games_in_a_round(len(runtime.spec.teams), bool(config.policies.baseline))
    affordable = math.floor(_PAIRS_SHARE * budget.total(config, cycle.id) / (games * episode))
    rounds = 1 if games == 1 else min(max(affordable, 1), config.promotion.min_pairs)
    return budget.Lengths(episode, episode * games * rounds)


def _measured(
    runtime: Runtime, cycle: Cycle, team: Team, world: LearnedWorld, rounds: Sequence[Round], versions: dict[str, int]
) -> Document:
    """Measures each team's return in the reference, and in the learned world from the same starts."""
    spec, own, lengths = runtime.spec, matches.episodes_of(rounds, CANDIDATE), _lengths(runtime, cycle, world)
    fields = sorted({name for episode in own for name in episode.infos} - {CUT, TIMED_OUT})
    recorded = (
        {} if team.mixed else {str(number): matches.episodes_of(rounds, name) for name, number in versions.items()}
    )
    variants = runtime.declared_spec.variants
    figures: Document = {
        "episodes": len(own),
        "episode_limit": runtime.declared_spec.max_steps,
        "episode_steps": lengths.episode,
        "verdict_steps": lengths.verdict,
        "real_return": common.team_returns(runtime, own),
        "baseline_return": common.team_returns(runtime, matches.episodes_of(rounds, BASELINE)),
        "failed_share": float(np.mean(list(map(is_cut, own)))) if own else 0.0,
        "infos": {name: float(np.mean([episode.infos.get(name, 0) for episode in own])) for name in fields},
        "own_metrics": extensions.measure(runtime.workspace, own, spec),
        "returns": {number: [one.mean_return() for one in played] for number, played in recorded.items() if played},
        "failed": {number: list(map(is_cut, played)) for number, played in recorded.items() if played},
        "variants_played": {
            number: [variants.names[variants.of_seed(one.seed)] for one in played]
            for number, played in recorded.items()
            if variants and played
        },
        "imagined_score": {},
        **common.by_variant(runtime, own, partial(common.played_figures, runtime)),
    }
    if not (own or runtime.config.offline or cycles.is_paused(cycle)):
        return figures
    starts = resets = world.resets[:_OWN_RESETS]
    if own:
        timeline = Timeline(world.model.spec, own)
        parts = zip(timeline.states(timeline.firsts).tensors().values(), resets.tensors().values(), strict=True)
        starts = State(*map(torch.cat, parts))
    seed, device = runtime.seed(cycle.id, "imagined return"), imagining_device(runtime.config.finetune.gpu)
    returns_BP = imagined_returns(world.model, team, starts, seed, device)
    same_starts_BP = returns_BP[: len(own) or None]
    return figures | {
        "imagined_return": {name: float(same_starts_BP[:, slots].mean()) for name, slots in spec.teams.items()},
        "imagined_score": {str(versions[CANDIDATE]): float(returns_BP[len(own) :].mean())} if len(resets) else {},
    }
