"""A cycle mines failures, repairs the world model, trains the agents in it, and promotes what got better."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from infra.errors import Refused
from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document
from prowl.mining.buffer import pat_updates
from prowl.mining.buffer.pat import PatBuffer
from prowl.mining.buffer.start_states import with_start_states
from prowl.mining.confirmed import cases, failures, remaining_faults
from prowl.mining.forks.contradictions import without_contradicted
from prowl.mining.search import offline, searching
from prowl.promotion import own_rules, verdicts, whole_episodes, world_rules
from prowl.promotion.agent_rules import against_champion
from prowl.stages import common
from prowl.stages.once import stage
from prowl.stages.runtime import Runtime
from prowl.training import finetuning
from prowl.training.self_play import league_after, train_agents
from prowl.workspace import cycles, inbox, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.workspace.results import AgentsResult, EvaluationResult, FailureSetResult, PromotionResult, WorldModelResult
from prowl.workspace.staging import StagedWrites
from prowl.worlds.reference import describing
from world_model.data.timeline import Timeline
from world_model.networks.infos import require_recorded


@stage
def failure_set(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> FailureSetResult:
    """Replays people's reports and suspect imagined play in the reference, and keeps what it proves wrong.

    With no reference, only recordings can prove the model wrong.
    """
    version = models.newest_sound_world(runtime.workspace, cycle.plan["parents"][WORLD_MODEL])
    world, imported = runtime.world(version), inbox.take_in(runtime.workspace, cycle.id)
    search = offline.search if runtime.config.offline else searching.search
    scored, found, threshold, notes = search(runtime, cycle, draft, version, world.model)
    failures.write_set(draft, cycle.id, version, world.model.spec, found, threshold)

    mined = [failure for failure, _, _ in found]
    held = pat_updates.sized(_buffer(runtime, cycle.id - 1, WorldModelResult), scored)
    buffer = pat_updates.admit(runtime, cycle.id, held, mined, world)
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
    """Fine-tunes on the PAT buffer and ordinary data, and then rescores the failures and the start states."""
    workspace, settings, parent = runtime.workspace, runtime.config.finetune, cycle.plan["parents"][WORLD_MODEL]
    dismissed = cases.marked(workspace, "dismissed")
    drawn, buffer = (
        _buffer(runtime, cycle.id, FailureSetResult).without(dismissed).draw(cycle.id, runtime.seed(cycle.id, "buffer"))
    )
    old = runtime.world(models.numbered(workspace, WORLD_MODEL, parent))
    loaded = runtime.episodes.training_sample(runtime.seed(cycle.id, "episodes"), including=drawn)
    episodes = [episode for episode in loaded if episode.id not in dismissed]
    require_recorded(episodes, runtime.config.world.info_names)
    timeline = Timeline(old.model.spec, episodes)
    new = runtime.episodes.training(cycle=cycle.id - 1, purpose="evaluation") + runtime.episodes.training(
        cycle=cycle.id
    )
    fresh = {episode.id for episode in new} | runtime.episodes.imported_ids(cycle.id)
    chances = finetuning.chances(runtime, old.model, timeline, episodes, drawn, fresh)
    chances = without_contradicted(runtime, episodes, chances)
    spec = describing.follow(old.model.spec, [episode for episode in episodes if episode.id in fresh])
    spec = replace(spec, variants=runtime.declared_spec.variants)  # A fork may list others.
    start = finetuning.following(
        finetuning.with_spec(old.model, spec), timeline, whole_episodes.known_time_limit(runtime, cycle.id)
    )
    steps = runtime.training_length.gradient_steps
    model, training = finetuning.fit(runtime, cycle.id, start, timeline, chances, steps, old.training_state)
    world, gate = with_start_states(runtime, cycle.id, model, timeline, episodes, old)
    world, about_infos = common.with_infos(runtime, cycle, replace(world, training_state=training.optimizer), episodes)

    sets = sorted({entry.failure_set for entry in buffer.entries if entry.episode in drawn})
    buffer, regrets = pat_updates.rescore(runtime, cycle.id, buffer, model)
    before = runtime.world(models.newest_sound_world(workspace, parent)).model
    regressed = world_rules.regressed(world_rules.Contest(model, before, runtime.episodes, workspace))
    metrics = common.model_metrics(runtime, model, training) | gate
    metrics |= {"regressed": regressed, "faults_left": remaining_faults.faults_left(runtime, model, regrets)}
    base = runtime.world(models.numbered(workspace, WORLD_MODEL, 1)).model
    metrics["base_error"] = common.validation_error(runtime, base, units=model)
    lineage = common.lineage(runtime, cycle, WORLD_MODEL, failure_sets=sets if settings.sampling == "buffer" else [])
    version = models.register(draft, WORLD_MODEL, cycle.id, world.to_checkpoint(), metrics | about_infos, lineage)
    draft.on_commit(lambda tx: cases.record_scores(tx, version, regrets))
    return WorldModelResult(
        version=version,
        **metrics,
        buffer=draft.put_json(buffer.to_json(), f"PAT buffer after fine-tuning in cycle {cycle.id}"),
    )


@stage
def agents(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> AgentsResult:
    """Trains the agents by self-play and against the league, in the newest world that didn't regress."""
    if runtime.why_no_agents:
        return AgentsResult(skipped=runtime.why_no_agents)
    workspace = runtime.workspace
    world = models.newest_sound_world(workspace, WorldModelResult.of(workspace, cycle.id).version)
    parent = models.numbered(workspace, AGENTS, cycle.plan["parents"][AGENTS])
    team, metrics = train_agents(
        runtime, cycle.id, runtime.team(parent), world, runtime.training_length.agent_steps, league_after(parent)
    )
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
    result: Document = {"skipped": trained.skipped}
    if not trained.skipped:
        team = runtime.team(models.numbered(workspace, AGENTS, trained.version))
        time_limit = whole_episodes.known_time_limit(runtime, cycle.id)
        record: Document = {"time_limit": time_limit} if time_limit else {}
        if whole_episodes.applies(runtime) and not cycles.is_paused(cycle):
            whole = whole_episodes.play(runtime, cycle, team, trained.version, champions[AGENTS])
            played, record = whole.match, {"returns": whole.returns, "time_limit": whole.time_limit}
            record |= {"variants_played": whole.variants} if whole.variants else {}
            unseen = played.own_play
        else:
            played = against_champion(runtime, cycle, team, champions[AGENTS])
        played = own_rules.for_agents(runtime, played)
        judgements.append(verdicts.judgement(AGENTS, trained.version, champions[AGENTS].version, played.findings))
        result = record | common.returns(
            runtime, cycle, team, models.numbered(workspace, WORLD_MODEL, trained.world_model), played
        )
    pair = runtime.world(new_world).model, runtime.world(champions[WORLD_MODEL]).model
    findings = world_rules.judge(world_rules.Contest(*pair, runtime.episodes, workspace, unseen))
    judgements.insert(0, verdicts.judgement(WORLD_MODEL, new_world.version, champions[WORLD_MODEL].version, findings))

    for judgement in judgements:
        draft.on_commit(partial(versions.record_judgement, judgement=judgement))
    return EvaluationResult(
        verdicts={judgement.name: judgement.verdict for judgement in judgements},
        world_model_findings=[asdict(finding) for finding in findings],
        **result,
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
