"""`prowl repair` spends real steps where a user's policy goes, and fine-tunes the world model there."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace

from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Cycle, Document
from prowl.errors import ProwlError
from prowl.execution import probe
from prowl.execution.instances.scheduling import play
from prowl.operations.evaluating import in_the_copy, own_player
from prowl.promotion import verdicts, world_rules
from prowl.stages import common, modelling
from prowl.stages.report import failed
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger, models
from prowl.workspace.models import WORLD_MODEL
from prowl.workspace.staging import StagedWrites
from prowl.worlds.failures import is_cut
from prowl.worlds.playing.policies import OWN, OwnPlayer
from prowl.worlds.playing.recording import Game
from prowl.worlds.reference.time_limits import is_whole
from world_model.data.episode import Episode, in_batches

_LEAST_STEPS = 100
_HELD_OUT = 0.25  # This share of the steps is played after fine-tuning, to judge it.


def repair(runtime: Runtime, policy: str, real_steps: int) -> Document:
    """Registers a new version, promotes it if it passes, and says how the gap changed on held-out episodes."""
    if not isinstance(real_steps, int) or real_steps < _LEAST_STEPS:
        raise ProwlError(f"A repair needs a whole number of at least {_LEAST_STEPS} real steps, not {real_steps!r}.")
    workspace, cycle, player = runtime.workspace, _last_cycle(runtime), own_player(runtime, policy)
    spent = ledger.spent(workspace)
    probe.require_unchanged(runtime, cycle.id)
    judging_steps, probed = int(_HELD_OUT * real_steps), ledger.spent(workspace) - spent

    champion, latest = common.champion(runtime, WORLD_MODEL), models.find(workspace, f"{WORLD_MODEL}@{versions.LATEST}")
    seen = _play(runtime, cycle.id, player, real_steps - judging_steps - probed)
    parent, before = runtime.world(latest), runtime.world(champion)
    data = modelling.gather(runtime, cycle.id, parent.model, {episode.id for episode in seen}, {})
    after, training = modelling.finetune(runtime, cycle.id, parent, data)
    held_out = _play(runtime, cycle.id, player, judging_steps)

    contest = world_rules.Contest(after.model, before.model, runtime.episodes, workspace)
    regret_after, regret_before = contest.regrets(held_out)
    # The new version has learned from this policy's play, so any gain on the rest of it is enough.
    findings = [verdicts.paired("better_for_policy", regret_before - regret_after, 0.5, 2), *_elsewhere(contest)]
    draft, metrics = StagedWrites(workspace), modelling.score(runtime, after, training, latest.version)
    lineage = common.lineage(runtime, cycle, WORLD_MODEL, failure_sets=[], repair=policy, parent=latest.version)
    number = models.register(draft, WORLD_MODEL, cycle.id, after.to_checkpoint(), metrics, lineage)
    verdict = verdicts.overall(findings)
    outcome = verdict if verdict != "passed" else "promoted" if runtime.config.promotion.mode == "auto" else "held"

    def decide(tx: Transaction) -> None:
        versions.record_judgement(tx, verdicts.judgement(WORLD_MODEL, number, champion.version, findings))
        if outcome == "promoted":
            versions.promote(tx, versions.resolve(tx, f"{WORLD_MODEL}@v{number}"), common.RULES, "passed in a repair")

    draft.on_commit(decide)
    draft.commit()
    runtime.training_states.release()
    limit = runtime.declared_spec.max_steps
    scored = [episode for episode in held_out if is_cut(episode) or is_whole(episode, limit)] or held_out
    repaired = models.numbered(workspace, WORLD_MODEL, number)
    return {
        "version": number,
        "outcome": outcome,
        "findings": [asdict(finding) for finding in findings],
        "real_steps": probed + sum(len(episode) + is_cut(episode) for episode in (*seen, *held_out)),
        "episodes": len(scored),
        "longest_episode": max(map(len, scored)),
        "real_return": common.team_returns(runtime, scored),
        "failed_share": failed(scored),
        "before": in_the_copy(runtime, champion, player, scored) | {"regret": float(regret_before.mean())},
        "after": in_the_copy(runtime, repaired, player, scored) | {"regret": float(regret_after.mean())},
    }


def _last_cycle(runtime: Runtime) -> Cycle:
    """An unfinished cycle has already chosen the version that it goes on from, and would undo the repair."""
    with runtime.workspace.registry.transaction() as tx:
        rows = tx.all(Cycle)
    if not rows or rows[-1].state != cycles.COMPLETE:
        raise ProwlError("A repair goes on from a finished cycle. Finish this one first, with `prowl run`.")
    return rows[-1]


def _play(runtime: Runtime, cycle: int, player: OwnPlayer, steps: int) -> list[Episode]:
    """Plays exactly so many real steps, and adds the episodes to the log."""
    workspace, first, limit = runtime.workspace, runtime.episodes.next_id(), runtime.declared_spec.max_steps
    games = (Game(player, runtime.seed(cycle, f"repair {first}", index), limit, OWN) for index in itertools.count())
    episodes: list[Episode] = []
    with (
        ledger.metered(workspace, cycle, ledger.REPAIR, ledger.spent(workspace) + steps) as meter,
        closing(play(runtime.instances, games, meter, steps)) as played,
    ):
        try:
            for number, (game, episode) in enumerate(played, first):
                episodes.append(replace(episode, id=number, source=game.source))
                runtime.progress("Real steps for the repair", sum(map(len, episodes)), steps)
        finally:
            for batch in in_batches(episodes):
                runtime.episodes.append(cycle, ledger.REPAIR, batch)
    return episodes


def _elsewhere(contest: world_rules.Contest) -> Sequence[verdicts.Finding]:
    """Applies a cycle's rules, but the new version needn't be better on other play. It must only not be shown worse."""
    kept = verdicts.Finding(
        "not_regressed", "failed" if world_rules.regressed(contest) else "passed", len(contest.overall[0])
    )
    others = [finding for finding in world_rules.judge(contest) if finding.rule != "better_overall"]
    return [
        kept,
        *(finding for finding in others if (finding.rule, finding.verdict) != ("keeps_captures", "inconclusive")),
    ]
