"""What promotions and rollbacks do to `latest` and to the failures' statuses."""

from contextlib import ExitStack

import pytest

from infra.errors import Refused
from infra.registry import versions
from infra.registry.tables import FailureCase
from prowl.config.layers import Choices
from prowl.errors import ProwlError
from prowl.mining.confirmed import cases
from prowl.operations import decisions
from prowl.workspace import models, preparing


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """It has a champion v1, which fails episode 7. Its versions have no weights, so they are never judged afresh."""
    monkeypatch.setattr(decisions, "_fresh_findings", lambda *_, **__: [])
    with ExitStack() as stack:
        opened = preparing.for_storing(tmp_path, Choices(settings={"store": {"url": "folder"}}), stack)
        with opened.registry.transaction() as tx:
            first = versions.register(tx, "world_model", 0, "", "", {}, {"parent": None})
            versions.promote(tx, first, "test", "the first", force=True)
            facts = {"cycle": 1, "finder": "random", "kind": "ball position", "diverged_at": 1, "x": None, "y": None}
            tx.add(FailureCase(episode=7, regret=1.0, threshold=0.5, latest_regret=1.0, scored_by=1, **facts))
        yield opened


def train(workspace, regret):
    with workspace.registry.transaction() as tx:
        lineage = {"parent": versions.aliased(tx, "world_model", "latest")}
        cases.record_scores(tx, versions.register(tx, "world_model", 1, "", "", {}, lineage).version, {7: regret})


def force(workspace, version, reason="because"):
    return decisions.promote(workspace, f"world_model@v{version}", force=True, reason=reason)


def latest(workspace):
    return models.find(workspace, "world_model@latest").version


def status(workspace):
    case = cases.show(workspace, 7)
    return case["status"], case["fixed_in"], case["latest_regret"], case["fixed_in_champion"]


def test_training_goes_on_from_a_version_that_is_promoted_again(workspace):
    train(workspace, 1.0)
    train(workspace, 1.0)
    force(workspace, 2)
    assert latest(workspace) == 3  # It descends from the champion.
    decisions.roll_back(workspace, "world_model")
    assert latest(workspace) == 1
    force(workspace, 2)
    assert latest(workspace) == 2


def test_a_status_counts_no_withdrawn_version_and_knows_the_champion(workspace):
    train(workspace, 0.1)
    assert status(workspace) == ("fixed", 2, 0.1, False)
    force(workspace, 2)
    train(workspace, 0.9)
    assert status(workspace) == ("regressed", 2, 0.9, True)
    decisions.roll_back(workspace, "world_model")
    assert status(workspace) == ("open", None, 1.0, False)
    force(workspace, 2)
    assert status(workspace) == ("fixed", 2, 0.1, True)


def test_a_status_from_before_the_history_of_scores_is_kept(workspace):
    with workspace.registry.transaction() as tx:
        for parent in (1, 2):
            versions.register(tx, "world_model", 1, "", "", {}, {"parent": parent})
        case = tx.one(FailureCase, episode=7)
        case.status, case.fixed_in, case.latest_regret, case.scored_by = "fixed", 2, 0.2, 3
    train(workspace, 0.1)
    assert status(workspace) == ("fixed", 2, 0.1, False)


def test_a_pasted_reason_is_kept_and_a_control_code_refused(workspace):
    train(workspace, 1.0)
    with pytest.raises(ProwlError, match="printable"):
        force(workspace, 2, "\x1b[2J")
    pasted = "10\xa0% better\r\n\N{ZERO WIDTH SPACE}\N{NARROW NO-BREAK SPACE}!"
    assert force(workspace, 2, pasted)["reason"] == pasted


@pytest.mark.parametrize(("via", "advice"), [("CLI", "--force --reason"), ("Dagster", "force: true")])
def test_a_refusal_says_how_to_override_it_from_where_it_was_asked(workspace, via, advice):
    train(workspace, 1.0)
    with pytest.raises(Refused, match=advice) as refusal:
        decisions.promote(workspace, "world_model@v2", via=via)
    assert ("--force" in str(refusal.value)) == (via == "CLI")
