"""Promotion and rollback by a person. The registry enforces the rules, here as in a cycle."""

import getpass

from infra.registry import versions
from infra.registry.tables import Document, Judgement, Version
from prowl import models
from prowl.errors import ProwlError
from prowl.workspace import Workspace


def promote(workspace: Workspace, ref: str, *, force: bool = False, reason: str = "") -> Document:
    candidate = models.find(workspace, ref)
    champion = models.find(workspace, f"{candidate.name}@{versions.CHAMPION}")
    if champion.version != candidate.version:
        _judgement(workspace, candidate, champion)
    with workspace.registry.transaction() as tx:
        return models.log_document(versions.promote(tx, candidate, _actor(), reason, force=force))


def roll_back(workspace: Workspace, name: str, reason: str = "") -> Document:
    with workspace.registry.transaction() as tx:
        return models.log_document(versions.roll_back(tx, name, _actor(), reason))


def compare(workspace: Workspace, ref: str, other: str | None) -> Document:
    """`other` defaults to the champion."""
    candidate = models.find(workspace, ref)
    rival = models.find(workspace, other or f"{candidate.name}@{versions.CHAMPION}")
    if candidate.name != rival.name or candidate.version == rival.version:
        raise ProwlError(f"Name two different versions of one model, not {candidate.ref} and {rival.ref}.")
    judgement = _judgement(workspace, candidate, rival)
    unmet = {"against": rival.version, "verdict": "inconclusive", "findings": []}
    return {
        "name": candidate.name,
        "version": candidate.version,
        **(models.judgement_document(judgement) if judgement else unmet),
    }


def _judgement(workspace: Workspace, candidate: Version, champion: Version) -> Judgement | None:
    """World models that haven't met are judged now. For agents that would take real steps, so there is none."""
    key = {"name": candidate.name, "version": candidate.version, "against": champion.version}
    with workspace.registry.transaction() as tx:
        known = tx.one(Judgement, **key)
    if known or candidate.name != models.WORLD_MODEL:
        return known

    from prowl.episode_log import EpisodeLog
    from prowl.promotion import verdicts, world_rules
    from world_model.checkpoint import LearnedWorld

    first, second = (
        LearnedWorld.from_checkpoint(models.checkpoint_of(workspace, each)).model for each in (candidate, champion)
    )
    findings = world_rules.judge(world_rules.Contest(first, second, EpisodeLog(workspace), workspace.plain_config))
    with workspace.registry.transaction() as tx:
        return tx.one(Judgement, **key) or tx.add(
            verdicts.judgement(candidate.name, candidate.version, champion.version, findings)
        )


def _actor() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown user"
