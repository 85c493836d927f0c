"""A cycle mines failures, repairs the world model, trains the agents in it, and promotes what got better."""

import json
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from infra.errors import Refused
from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document
from prowl.mining.buffer import pat_updates
from prowl.mining.buffer.pat import PatBuffer
from prowl.mining.confirmed import cases, failures, remaining_faults
from prowl.mining.search import offline, searching
from prowl.promotion import verdicts, world_rules
from prowl.stages import common, judging, modelling
from prowl.stages.once import stage
from prowl.stages.runtime import Runtime
from prowl.training.self_play import league_after, train_agents
from prowl.workspace import cycles, inbox, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.workspace.results import AgentsResult, EvaluationResult, FailureSetResult, PromotionResult, WorldModelResult
from prowl.workspace.staging import StagedWrites
from world_model.simulation.checkpoint import LearnedWorld


@stage
def failure_set(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> FailureSetResult:
    """Replays people's reports and suspect imagined play in the reference, and keeps what it proves wrong.

    With no reference, only recordings can prove the model wrong.
    """
    version = models.newest_sound_world(runtime.workspace, cycle.plan["parents"][WORLD_MODEL])
    world, imported = runtime.world(version), inbox.take_in(runtime.workspace, cycle.id)
    search = offline.search if runtime.config.offline else searching.search
    scored, found, threshold, notes = search(runtime, cycle, draft, world)
    failures.write_set(draft, cycle.id, version, world.model.spec, found, threshold)

    mined = [failure for failure, _, _ in found]
    held = pat_updates.sized(_buffer(runtime, cycle.id - 1, WorldModelResult), scored)
    buffer = pat_updates.admit(held, cycle.id, mined)
    return FailureSetResult(
        failure_set=cycle.id,
        failures=len(mined),
        exploits=sum(failure.overpaid is not None for failure in mined),
        threshold=threshold,
        by_finder=dict(Counter(failure.finder for failure in mined)),
        imported_steps=sum(row.steps for row in imported),
        **notes,
        buffer=draft.put_json(buffer.to_json(), f"PAT buffer after mining in cycle {cycle.id}"),
        buffer_size=len(buffer.entries),
    )


@stage
def world_model(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> WorldModelResult:
    """Fine-tunes on the PAT buffer and ordinary data, and then rescores the failures."""
    workspace, number = runtime.workspace, cycle.plan["parents"][WORLD_MODEL]
    parent = runtime.world(models.numbered(workspace, WORLD_MODEL, number))
    buffer = _buffer(runtime, cycle.id, FailureSetResult).without(cases.marked(workspace, "dismissed"))
    drawn, buffer = buffer.draw(cycle.id, runtime.seed(cycle.id, "buffer"))

    data = modelling.gather(runtime, cycle.id, parent.model, runtime.episodes.fresh_ids(cycle.id), drawn)
    world, training = modelling.finetune(runtime, cycle.id, parent, data)
    metrics = modelling.score(runtime, world, training, number)
    return _register(runtime, cycle, draft, world, metrics, buffer, drawn)


def _register(
    runtime: Runtime,
    cycle: Cycle,
    draft: StagedWrites,
    world: LearnedWorld,
    metrics: Document,
    buffer: PatBuffer,
    drawn: Container[int],
) -> WorldModelResult:
    """Stores the version, with the failures and the buffer as it scores them."""
    favoured = runtime.config.finetune.sampling == "buffer"
    sets = sorted({entry.failure_set for entry in buffer.entries if favoured and entry.episode in drawn})
    buffer, regrets = pat_updates.rescore(runtime, cycle.id, buffer, world.model)
    left = remaining_faults.faults_left(
        runtime.workspace, runtime.episodes, runtime.config.mining, world.model, regrets
    )
    metrics = metrics | {"faults_left": left}
    lineage = common.lineage(runtime, cycle, WORLD_MODEL, failure_sets=sets)
    version = models.register(draft, WORLD_MODEL, cycle.id, world.to_checkpoint(), metrics, lineage)
    draft.on_commit(lambda tx: cases.record_scores(tx, version, regrets))
    stored = draft.put_json(buffer.to_json(), f"PAT buffer after fine-tuning in cycle {cycle.id}")
    return WorldModelResult(version=version, **metrics, buffer=stored)


@stage
def agents(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> AgentsResult:
    """Trains the agents, and the adversary if it is needed, in the newest world that didn't regress."""
    if runtime.why_no_agents:
        return AgentsResult(skipped=runtime.why_no_agents)
    workspace = runtime.workspace
    world = models.newest_sound_world(workspace, WorldModelResult.of(workspace, cycle.id).version)
    parent = models.numbered(workspace, AGENTS, cycle.plan["parents"][AGENTS])
    steps, league = runtime.config.agents.steps, league_after(parent)
    team, metrics = train_agents(runtime, cycle, runtime.team(parent), world, steps, league)
    lineage = common.lineage(runtime, cycle, AGENTS, world_model=world.version)
    version = models.register(draft, AGENTS, cycle.id, team.to_checkpoint(), metrics, lineage)
    return AgentsResult(version=version, world_model=world.version, **metrics)


@stage
def evaluation(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> EvaluationResult:
    """Judges both candidates against the champions that the cycle began with. The episodes become ordinary data."""
    workspace, trained = runtime.workspace, AgentsResult.of(runtime.workspace, cycle.id)
    new_world = models.numbered(workspace, WORLD_MODEL, WorldModelResult.of(workspace, cycle.id).version)
    champions = {
        name: models.numbered(workspace, name, number) for name, number in cycle.plan["champions"].items() if number
    }
    judgements, unseen = [], []
    figures: Document = {"skipped": trained.skipped}
    if not trained.skipped:
        candidate, allowance = models.numbered(workspace, AGENTS, trained.version), cycle.plan["steps"]["evaluation"]
        match, figures = judging.against_champion(runtime, cycle, candidate, champions[AGENTS], allowance)
        judgements.append(verdicts.judgement(AGENTS, trained.version, champions[AGENTS].version, match.findings))
        unseen = match.own_play
    pair = runtime.world(new_world).model, runtime.world(champions[WORLD_MODEL]).model
    findings = world_rules.judge(world_rules.Contest(*pair, runtime.episodes, workspace, unseen))
    judgements.insert(0, verdicts.judgement(WORLD_MODEL, new_world.version, champions[WORLD_MODEL].version, findings))

    for judgement in judgements:
        draft.on_commit(partial(versions.record_judgement, judgement=judgement))
    return EvaluationResult(
        verdicts={judgement.name: judgement.verdict for judgement in judgements},
        world_model_findings=[asdict(finding) for finding in findings],
        **figures,
    )


@stage
def promotion(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> PromotionResult:
    """Makes champions of the candidates that passed, unless that is left to a person."""
    outcomes = dict(EvaluationResult.of(runtime.workspace, cycle.id).verdicts)
    candidates = {
        WORLD_MODEL: WorldModelResult.of(runtime.workspace, cycle.id).version,
        AGENTS: AgentsResult.of(runtime.workspace, cycle.id).version,
    }
    passed = {name: candidates[name] for name, verdict in outcomes.items() if verdict == "passed"}
    outcomes |= dict.fromkeys(passed, "held")

    def promote(tx: Transaction) -> None:
        for name, number in passed.items():
            if versions.aliased(tx, name, versions.LATEST) != number:
                continue  # its parent was rolled back during the cycle
            with suppress(Refused):  # a person moved the champion during the cycle
                versions.promote(
                    tx, versions.resolve(tx, f"{name}@v{number}"), common.RULES, f"passed in cycle {cycle.id}"
                )
                outcomes[name] = "promoted"

    if runtime.config.promotion.mode == "auto":
        draft.on_commit(promote)
    common.complete_cycle(draft, cycle)
    return PromotionResult(outcomes=outcomes)


def _buffer(runtime: Runtime, cycle: int, after: type[FailureSetResult | WorldModelResult]) -> PatBuffer:
    """Loads the PAT buffer as a stage of the given cycle left it."""
    if cycle == cycles.BASE:
        return PatBuffer(runtime.config.buffer)
    stored = runtime.workspace.store.get(after.of(runtime.workspace, cycle).buffer)
    return PatBuffer.from_json(runtime.config.buffer, json.loads(stored))
