"""A user's own promotion rules count beside the built-in ones. The `extensions.*` settings name them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from prowl.promotion.verdicts import Finding, Verdict
from prowl.workspace import Workspace
from prowl.worlds.loading import extensions
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec


def for_world(workspace: Workspace, contest: object) -> list[Finding]:
    """Applies `extensions.world_rules` to a contest between two world models."""
    findings = (_apply(rule, [contest], 0) for rule in extensions.load(workspace, "world_rules"))
    return [finding for finding in findings if finding]


def for_episodes(workspace: Workspace, episodes: Sequence[Episode], spec: WorldSpec) -> list[Finding]:
    """Applies `extensions.agent_rules` to a candidate's real episodes. With none, every rule is inconclusive."""
    findings = (
        _apply(rule, [episodes, spec], len(episodes)) if episodes else Finding(rule.own_name, "inconclusive", 0)
        for rule in extensions.load(workspace, "agent_rules")
    )
    return [finding for finding in findings if finding]


def _apply(rule: extensions.Extension, arguments: Sequence[object], samples: int) -> Finding | None:
    with rule.blamed():
        answer = rule.function(*arguments)
        if isinstance(answer, bool | np.bool_):
            return Finding(rule.own_name, "passed" if answer else "failed", samples)
        if isinstance(answer, Finding) and answer.verdict in get_args(Verdict):
            return replace(answer, rule=rule.own_name)
        if answer is not None:
            raise TypeError(f"it must give True, False, a Finding or None, and gave {answer!r}")
    return None
