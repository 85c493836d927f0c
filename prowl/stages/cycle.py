"""One cycle: failure_set -> world_model -> agents -> evaluation -> promotion."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from infra.errors import Refused
from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document
from prowl.mining import cases, failures, searching, upkeep
from prowl.mining import offline as offline
from prowl.mining.pat import PatBuffer
from prowl.mining.start_states import with_starts
from prowl.promotion import verdicts, world_rules
from prowl.promotion.agent_rules import against_champion
from prowl.stages import common
from prowl.stages.once import stage
from prowl.stages.runtime import Runtime
from prowl.training import finetuning
from prowl.training.self_play import league_after, practise
from prowl.workspace import cycles, inbox, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.workspace.staging import Draft
from world_model.timeline import Timeline


@stage
def failure_set(runtime: Runtime, cycle: Cycle, draft: Draft) -> Document:
    """Replay people's reports and suspect imagined play in the reference, and keep what it proves wrong.

    With no reference, only recordings can prove the model wrong.
    """
    version = models.newest_sound_world(runtime.workspace, cycle.plan["parents"][WORLD_MODEL])
    world, imported = runtime.world(version), inbox.take_in(runtime.workspace, cycle.id)
    search = offline.search if runtime.config.offline else searching.search
    scored, found, threshold, notes = search(runtime, cycle, draft, version, world.model)
    failures.write_set(draft, cycle.id, version, world.model.spec, found, threshold)

    mined = [each for each, _, _ in found]
    held = upkeep.sized(_buffer(runtime, cycle.id - 1, "world_model"), scored)
    buffer = upkeep.admit(runtime, cycle.id, held, mined, world)
    return {
        "failure_set": cycle.id,
        "failures": len(mined),
        "exploits": sum(each.overpaid is not None for each in mined),
        "threshold": threshold,
        "by_finder": dict(Counter(each.finder for each in mined)),
        "imported_steps": sum(each.steps for each in imported),
        **notes,
        "buffer": draft.put_json(buffer.to_json(), f"PAT buffer after mining in cycle {cycle.id}"),
        "buffer_size": len(buffer.entries),
    }


@stage
def world_model(runtime: Runtime, cycle: Cycle, draft: Draft) -> Document:
    """Fine-tune on the PAT buffer and ordinary data, then rescore the failures and the start states."""
    workspace, settings, parent = runtime.workspace, runtime.config.finetune, cycle.plan["parents"][WORLD_MODEL]
    dismissed = cases.marked(workspace, "dismissed")
    drawn, buffer = (
        _buffer(runtime, cycle.id, "failure_set").without(dismissed).draw(cycle.id, runtime.seed(cycle.id, "buffer"))
    )
    old = runtime.world(models.numbered(workspace, WORLD_MODEL, parent))
    loaded = runtime.episodes.training_sample(runtime.seed(cycle.id, "episodes"), including=drawn)
    episodes = [each for each in loaded if each.id not in dismissed]
    timeline = Timeline(old.model.spec, episodes)
    new = runtime.episodes.training(cycle=cycle.id - 1, purpose="evaluation") + runtime.episodes.training(
        cycle=cycle.id
    )
    fresh = {each.id for each in new} | runtime.episodes.imported_ids(cycle.id)
    chances = finetuning.chances(runtime, old.model, timeline, episodes, drawn, fresh)
    model, training = finetuning.fit(runtime, cycle.id, old.model, timeline, chances, runtime.effort.gradient_steps)
    world, gate = with_starts(runtime, cycle.id, model, timeline, episodes, old)

    sets = sorted({entry.failure_set for entry in buffer.entries if entry.episode in drawn})
    buffer, regrets = upkeep.rescore(runtime, cycle.id, buffer, model)
    before = runtime.world(models.newest_sound_world(workspace, parent)).model
    change = world_rules.better_overall(world_rules.Contest(model, before, runtime.episodes, workspace))
    metrics = common.model_metrics(runtime, model, training) | gate | {"regressed": change.verdict == "failed"}
    base = runtime.world(models.numbered(workspace, WORLD_MODEL, 1)).model
    metrics["base_error"] = common.validation_error(runtime, base)
    lineage = common.lineage(runtime, cycle, WORLD_MODEL, failure_sets=sets if settings.sampling == "buffer" else [])
    version = models.register(draft, WORLD_MODEL, cycle.id, world.to_checkpoint(), metrics, lineage)
    draft.on_commit(lambda tx: cases.record_scores(tx, version, regrets))
    return {
        "version": version,
        **metrics,
        "buffer": draft.put_json(buffer.to_json(), f"PAT buffer after fine-tuning in cycle {cycle.id}"),
    }


@stage
def agents(runtime: Runtime, cycle: Cycle, draft: Draft) -> Document:
    """Self-play, and play against the league, in the newest world that didn't regress."""
    if runtime.why_no_agents:
        return {"skipped": runtime.why_no_agents}
    workspace = runtime.workspace
    world = models.newest_sound_world(workspace, common.earlier(runtime, cycle.id, "world_model")["version"])
    parent = models.numbered(workspace, AGENTS, cycle.plan["parents"][AGENTS])
    team, metrics = practise(
        runtime, cycle.id, runtime.team(parent), world, runtime.effort.agent_steps, league_after(parent)
    )
    lineage = common.lineage(runtime, cycle, AGENTS, world_model=world.version)
    version = models.register(draft, AGENTS, cycle.id, team.to_checkpoint(), metrics, lineage)
    return {"version": version, "world_model": world.version, **metrics}


@stage
def evaluation(runtime: Runtime, cycle: Cycle, draft: Draft) -> Document:
    """Judge both candidates against the champions that the cycle began with. The episodes become ordinary data."""
    workspace, trained = runtime.workspace, common.earlier(runtime, cycle.id, "agents")
    new_world = models.numbered(workspace, WORLD_MODEL, common.earlier(runtime, cycle.id, "world_model")["version"])
    champions = {name: models.numbered(workspace, name, each) for name, each in cycle.plan["champions"].items() if each}
    judgements, result = [], {"skipped": trained.get("skipped")}
    if not result["skipped"]:
        team = runtime.team(models.numbered(workspace, AGENTS, trained["version"]))
        played = against_champion(runtime, cycle, team, champions[AGENTS])
        judgements.append(verdicts.judgement(AGENTS, trained["version"], champions[AGENTS].version, played.findings))
        result = common.returns(
            runtime, cycle, team, models.numbered(workspace, WORLD_MODEL, trained["world_model"]), played
        )
    pair = runtime.world(new_world).model, runtime.world(champions[WORLD_MODEL]).model
    findings = world_rules.judge(world_rules.Contest(*pair, runtime.episodes, workspace))
    judgements.insert(0, verdicts.judgement(WORLD_MODEL, new_world.version, champions[WORLD_MODEL].version, findings))

    for each in judgements:
        draft.on_commit(partial(versions.record_judgement, judgement=each))
    return {
        "verdicts": {each.name: each.verdict for each in judgements},
        "world_model_findings": [asdict(each) for each in findings],
        **result,
    }


@stage
def promotion(runtime: Runtime, cycle: Cycle, draft: Draft) -> Document:
    """Make champions of the candidates that passed, unless that is left to a person."""
    outcomes = dict(common.earlier(runtime, cycle.id, "evaluation")["verdicts"])
    passed = {
        name: common.earlier(runtime, cycle.id, name)["version"]
        for name, verdict in outcomes.items()
        if verdict == "passed"
    }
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
    common.finish(draft, cycle)
    return {"outcomes": outcomes}


def _buffer(runtime: Runtime, cycle: int, stage_name: str) -> PatBuffer:
    if cycle == cycles.BASE:
        return PatBuffer(runtime.config.buffer)
    stored = runtime.workspace.store.get(common.earlier(runtime, cycle, stage_name)["buffer"])
    return PatBuffer.from_json(runtime.config.buffer, json.loads(stored))
