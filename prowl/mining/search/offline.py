"""Without a reference, mining looks in recordings, which can prove a mistake, and in imagined play, which can't."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from agents.imagination import Imagination
from agents.team import Team
from infra.registry.tables import Cycle, Document
from prowl.execution.context import HasData
from prowl.mining.confirmed import cases, failures, scoring
from prowl.mining.search.screens import Evidence, all_screens
from prowl.mining.search.searching import Found
from prowl.workspace import models
from prowl.workspace.staging import StagedWrites
from world_model.data.episode import Episode, episodes_to_parquet
from world_model.data.timeline import Timeline
from world_model.networks.model import SimulationModel
from world_model.simulation.checkpoint import LearnedWorld

UNCONFIRMED, RECORDING = "unconfirmed", "recording"
_STEPS, _CANDIDATES = 10, 16  # imagined from each start, and for each suspect


def search(runtime: HasData, cycle: Cycle, draft: StagedWrites, world: LearnedWorld) -> Found:
    """Finds failures among the recordings, and lists unconfirmed suspects from imagined play."""
    settings, model, episodes = runtime.config.mining, world.model, _recordings_to_score(runtime, cycle.id)
    comparisons = scoring.compare(model, episodes, settings)
    usual = scoring.compare(model, runtime.episodes.recent_validation(), settings)
    threshold, pairs = failures.threshold(settings, comparisons, usual), list(zip(episodes, comparisons, strict=True))
    found = failures.confirm(model.spec, settings, pairs, [0.0] * len(pairs), threshold, scoring.usual_chance(usual))
    notes: Document = {"scored": len(episodes)}
    if (parent := cycle.plan["parents"][models.AGENTS]) and runtime.config.captures.suspects:
        team = runtime.team(models.numbered(runtime.workspace, models.AGENTS, parent))
        notes |= _suspects(runtime, cycle.id, draft, model, team, episodes or runtime.episodes.captures())
    return Found(episodes, found, threshold, notes)


def _recordings_to_score(runtime: HasData, cycle: int) -> list[Episode]:
    """Picks the newly imported recordings, and then a random part of the rest. None is a failure already."""
    left, seed = runtime.config.captures.scored_steps, runtime.seed(cycle, "recordings")
    known, found = cases.episodes(runtime.workspace), {}
    for where in ({"cycle": cycle}, {}):
        sample = runtime.episodes.imported_sample(seed, 2 * left, **where)
        for index in np.random.default_rng(seed).permutation(len(sample)):
            if left > 0 and (episode := sample[index]).id not in known and episode.id not in found:
                found[episode.id], left = replace(episode, source=RECORDING), left - len(episode)
    return [found[number] for number in sorted(found)]


def _suspects(
    runtime: HasData, cycle: int, draft: StagedWrites, model: SimulationModel, team: Team, recorded: list[Episode]
) -> Document:
    """The agents play from recorded states, and the screens take turns to pick their worst."""
    count, timeline = runtime.config.captures.suspects, Timeline(model.spec, recorded)
    generator = torch.Generator().manual_seed(runtime.seed(cycle, "suspects"))
    rows_B = timeline.transitions[torch.randperm(len(timeline.transitions), generator=generator)[: count * _CANDIDATES]]
    steps = min(_STEPS, model.spec.max_steps)
    rollout = Imagination(model).play(team.networks, timeline.states(rows_B), steps, generator, uncertainty=True)
    evidence = Evidence(model.spec, rollout, recorded)
    scored = ((name, screen(evidence)) for name, screen in all_screens(runtime.workspace).items())
    scores = {name: score for name, score in scored if score is not None and score.max() > score.min()}
    imagined, taken, found = rollout.episodes(), torch.zeros(len(rows_B), dtype=torch.bool), {}
    for number, screen in enumerate(itertools.islice(itertools.cycle(scores), min(count, len(rows_B))), 1):
        taken[index := int(scores[screen].masked_fill(taken, -torch.inf).argmax())] = True
        origin = recorded[timeline.episode[rows_B[index]]]
        found[index] = {
            "suspect": number,
            "status": UNCONFIRMED,
            "screen": screen,
            "score": float(scores[screen][index]),
            "from_episode": origin.id,
            "recording": origin.label,
            "from_step": int(timeline.step[rows_B[index]]),
        }
    if not found:
        return {}
    stored = draft.put(episodes_to_parquet([imagined[index] for index in found]), f"imagined suspects of cycle {cycle}")
    return {"unconfirmed_suspects": len(found), "suspects": {"listed": list(found.values()), "episodes": stored}}
