"""Replies as real servers give them, from a scripted endpoint."""

import pytest
from scripted_endpoint import Raw, completion, scripted_endpoint

from prowl.compiling.client import Client
from prowl.compiling.endpoint import EndpointError
from prowl.config.schema import LlmConfig

DRAFT = "Perhaps ```wrong``` would do."


def ask(*replies, retries=1):
    with scripted_endpoint(tester=list(replies)) as (url, requests):
        return Client(LlmConfig(url=url, retries=retries)).ask([{"role": "user", "content": "?"}], str.strip), requests


@pytest.mark.parametrize(
    "replies",
    [
        [f"<think>{DRAFT}</think>right"],
        [f"{DRAFT}</think>\nright"],
        [completion(f"<think>{DRAFT}", "length"), "right"],
        [completion(DRAFT, "length"), "right"],
        [f"<think>{DRAFT}", "right"],
        [completion(None, "length"), "right"],
        [completion([{"type": "thinking", "text": DRAFT}, {"type": "text", "text": "rig"}, {"text": "ht"}])],
    ],
)
def test_reasoning_is_never_taken_for_the_answer(replies):
    answer, requests = ask(*replies)
    assert (answer, len(requests)) == ("right", len(replies))


def test_a_server_with_a_small_context_is_asked_for_less():
    answer, requests = ask(Raw(400, "This model's maximum context length is 12000 tokens."), "right")
    assert (answer, [request["max_tokens"] for request in requests]) == ("right", [16_384, 8192])


@pytest.mark.parametrize(
    ("body", "message"), [("<html>", "isn't a chat completion"), (" " * 2**23, "over 4 MB")], ids=["page", "huge"]
)
def test_a_body_that_is_no_reply_is_named(body, message):
    with pytest.raises(EndpointError, match=message):
        ask(Raw(body=body), retries=0)
