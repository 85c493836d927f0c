"""A person can promote or roll back a version. The CLI, the console and Dagster all do it through this module."""

import getpass
import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from infra.errors import Busy, Refused
from infra.registry import versions
from infra.registry.tables import Cycle, Document, Judgement, LogEntry, Version
from prowl.config.schema import COMPILED
from prowl.errors import ProwlError
from prowl.mining.confirmed import statuses
from prowl.workspace import Workspace, budget, catalogue, cycles, ledger, models

if TYPE_CHECKING:
    from prowl.promotion.verdicts import Finding

MAX_REASON = 2000
# These would garble a terminal that prints the log: control codes, bidirectional overrides and lone surrogates.
_LOG = logging.getLogger(__name__)
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")
_HOW_TO_OVERRIDE = {
    "CLI": "To override the rules, add --force --reason TEXT.",
    "Dagster": "To override the rules, set `force: true` and a `reason` in the launchpad.",
    "console": "To override the rules, give a reason and choose Override.",
}


def promote(
    workspace: Workspace,
    ref: str,
    *,
    force: bool = False,
    reason: str = "",
    seen_champion: int | None = None,
    via: str = "CLI",
) -> Document:
    """Judges the candidate again where its judgement may be out of date, and promotes it if it passes or is forced.

    It is refused if the champion isn't `seen_champion`, or moves meanwhile.
    """
    _check_reason(reason)
    candidate = models.find(workspace, ref)
    if candidate.name.startswith(COMPILED):
        with workspace.registry.transaction() as tx:
            return models.log_document(catalogue.promote(tx, candidate, _actor(via), reason))
    champion = models.find(workspace, f"{candidate.name}@{versions.CHAMPION}")
    expected = seen_champion or champion.version
    if champion.version == expected != candidate.version and (
        findings := _fresh_findings(workspace, candidate, champion, may_play=not force)
    ):
        with workspace.registry.transaction() as tx:
            versions.record_judgement(tx, _judgement(candidate, champion, findings))
    with workspace.registry.transaction() as tx:
        _require_champion(versions.aliased(tx, candidate.name, versions.CHAMPION), expected)
        try:
            entry = versions.promote(tx, candidate, _actor(via), reason, force=force)
        except Refused as refusal:
            if not refusal.overridable:
                raise
            raise Refused(f"{refusal} {_HOW_TO_OVERRIDE.get(via, _HOW_TO_OVERRIDE['CLI'])}") from None
        if candidate.name == models.WORLD_MODEL:
            statuses.follow_latest(tx)
        return models.log_document(entry)


def roll_back(
    workspace: Workspace, name: str, reason: str = "", *, seen_champion: int | None = None, via: str = "CLI"
) -> Document:
    """Withdraws the champion and restores the one before. It is refused if the champion isn't `seen_champion`."""
    _check_reason(reason)
    with workspace.registry.transaction() as tx:
        if seen_champion:
            _require_champion(versions.aliased(tx, name, versions.CHAMPION), seen_champion)
        entry = versions.roll_back(tx, name, _actor(via), reason)
        if name == models.WORLD_MODEL:
            statuses.follow_latest(tx)
        return models.log_document(entry)


def rollback_target(workspace: Workspace, name: str) -> int | None:
    """Returns the version that a rollback would restore, if there is one."""
    with workspace.registry.transaction() as tx:
        history = versions.champion_history(tx.all(LogEntry, name=name))
    return history[-2] if len(history) > 1 else None


def compare(workspace: Workspace, ref: str, other: str | None) -> Document:
    """Judges one version against another, which defaults to the champion. It changes nothing and takes no real step.

    Where the two have played only with their roles swapped, `reverse` holds that judgement.
    """
    candidate = models.find(workspace, ref)
    if candidate.name.startswith(COMPILED):
        raise ProwlError(f"Compiled worlds are judged by their own checks: prowl models show {candidate.ref}")
    rival = models.find(workspace, other or f"{candidate.name}@{versions.CHAMPION}")
    if candidate.name != rival.name or candidate.version == rival.version:
        raise ProwlError(f"Name two different versions of one model, not {candidate.ref} and {rival.ref}.")
    findings = _fresh_findings(workspace, candidate, rival, may_play=False)
    judgement = _judgement(candidate, rival, findings) if findings else _recorded(workspace, candidate, rival)
    compared: Document = {"name": candidate.name, "version": candidate.version}
    if judgement:
        return compared | models.judgement_document(judgement)
    if reverse := _recorded(workspace, rival, candidate):
        compared["reverse"] = {"version": rival.version, **models.judgement_document(reverse)}
    return compared | {"against": rival.version, "verdict": "inconclusive", "findings": []}


def _fresh_findings(workspace: Workspace, candidate: Version, champion: Version, *, may_play: bool) -> "list[Finding]":
    """World models are always judged afresh, as pins may have changed. Other models are judged only once."""
    if candidate.name == models.WORLD_MODEL:
        from prowl.promotion import world_rules
        from prowl.workspace.episode_log import EpisodeLog

        first, second = (models.load_world(workspace, version).model for version in (candidate, champion))
        return world_rules.judge(world_rules.Contest(first, second, EpisodeLog(workspace), workspace))
    if candidate.name == models.RENDERER and not _recorded(workspace, candidate, champion):
        from prowl.promotion import renderer_rules
        from prowl.stages.runtime import open_for_tests

        with open_for_tests(workspace) as runtime:
            own, rival = (models.load_renderer(workspace, version) for version in (candidate, champion))
            return renderer_rules.judge(runtime, own, rival)[0]
    if _recorded(workspace, candidate, champion):
        return []

    return _by_record(workspace, candidate, champion) or (_play(workspace, candidate, champion) if may_play else [])


def _by_record(workspace: Workspace, candidate: Version, champion: Version) -> "list[Finding]":
    """Judges agents of one team by the episodes that their cycles played, if both have played."""
    from prowl.promotion import agent_rules, own_rules, record
    from prowl.promotion.matches import CANDIDATE
    from prowl.workspace.episode_log import EpisodeLog

    config, pair = workspace.plain_config, (candidate.version, champion.version)
    spec = models.load_world(workspace, models.find(workspace, f"{models.WORLD_MODEL}@{versions.LATEST}")).model.spec
    played = record.read(workspace, pair, spec.max_steps)
    if config.promotion.require_baseline or not all(map(played.episodes_of, pair)):
        return []
    own = [
        one
        for one in EpisodeLog(workspace).read(cycle=candidate.cycle, purpose="evaluation")
        if one.source == CANDIDATE
    ]
    return [agent_rules.by_record(config.promotion, played, *pair), *own_rules.for_episodes(workspace, own, spec)]


def _play(workspace: Workspace, candidate: Version, champion: Version) -> "list[Finding]":
    """Plays a whole evaluation or none, because the first few steps of each episode would give a false verdict."""
    from prowl.stages.judging import against_champion
    from prowl.stages.runtime import open_runtime

    before = ledger.spent(workspace)
    try:
        with open_runtime(workspace.path, workspace.record.choices, lambda message: None) as runtime:
            last = cycles.claim(runtime.workspace, cycles.completed(runtime.workspace))
            cycle = Cycle(id=last.id, state=last.state, plan=last.plan | {"kept": 0})
            lengths = cycles.lengths_before(workspace, cycle.id + 1)
            steps = max(lengths.verdict, 2 * lengths.episode, runtime.config.budget.per_cycle // 4)
            if (lacking := before + steps - budget.total(runtime.config, cycle.id)) > 0 and not runtime.config.offline:
                raise Refused(
                    f"{candidate.ref} must first play the new champion, and the budget is spent. "
                    f"Raise budget.real_steps by {lacking:,}, or force it with a reason."
                )
            purpose = f"evaluation of v{candidate.version} against v{champion.version}"
            findings = against_champion(runtime, cycle, candidate, champion, steps, purpose)[0].findings
    except Busy:
        raise Refused(
            f"{candidate.ref} must first play the new champion, and a cycle is running. Try again when it ends."
        ) from None
    if taken := ledger.spent(workspace) - before:
        _LOG.warning("%s had to play %s first, which took %s real steps.", candidate.ref, champion.ref, f"{taken:,}")
    return findings


def _judgement(candidate: Version, champion: Version, findings: "Sequence[Finding]") -> Judgement:
    from prowl.promotion.verdicts import judgement

    return judgement(candidate.name, candidate.version, champion.version, findings)


def _recorded(workspace: Workspace, candidate: Version, champion: Version) -> Judgement | None:
    with workspace.registry.transaction() as tx:
        return tx.one(Judgement, name=candidate.name, version=candidate.version, against=champion.version)


def _require_champion(present: int | None, expected: int) -> None:
    if present != expected:
        raise Refused(f"Someone else has just made v{present} the champion, in place of v{expected}. Look again first.")


def _check_reason(reason: str) -> None:
    if len(reason) > MAX_REASON or _UNPRINTABLE.search(reason):
        raise ProwlError(f"A reason is printable text of at most {MAX_REASON:,} characters.")


def _actor(via: str) -> str:
    try:
        return f"{getpass.getuser()} ({via})"
    except (KeyError, OSError):
        return f"unknown user ({via})"
