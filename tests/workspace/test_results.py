"""Stage results are typed, and are stored as JSON documents."""

import dataclasses
import json
import logging

import pytest

from prowl.progress import telling
from prowl.stages import order
from prowl.workspace.results import AgentsResult, FailureSetResult


def test_a_result_survives_being_stored():
    result = AgentsResult(skipped="no actions")
    assert AgentsResult.from_document(json.loads(json.dumps(result.to_document()))) == result
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.version = 2


def test_a_result_from_another_release_loads():
    stored = {"failure_set": 1, "failures": 3, "buffer": "abc", "retired": True}
    result = FailureSetResult.from_document(stored)
    assert (result.failures, result.exploits, result.adversary) == (3, 0, None)


def test_each_stage_follows_the_one_before():
    followed = [order.stage_before(name) for name in order.BY_NAME]
    assert followed == [None, *order.STAGES, "promotion"]


def test_the_innermost_listener_hears_what_is_logged():
    outer, inner, log = [], [], logging.getLogger("prowl.stages")
    with telling(outer.append):
        with telling(inner.append), telling(None):
            log.info("%d%%", 5)
        log.info("after")
    log.info("unheard")
    assert (outer, inner) == (["after"], ["5%"])
