"""Asks a language model for one usable reply at a time, within a budget of tokens."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from prowl.compiling.endpoint import Completion, Endpoint, EndpointError
from prowl.config.schema import LlmConfig
from prowl.errors import ConfigError
from prowl.progress import Tell, telling

log = logging.getLogger(__name__)
T = TypeVar("T")
Message = dict[str, str]
_THINK = "(?:think|thinking|thought|reasoning)"


class BadReply(ValueError):
    """The model answered, but not with what was asked for."""


class Client:
    """A language model with a budget of tokens. Making one contacts nothing."""

    def __init__(self, config: LlmConfig, seed: int = 0, tell: Tell | None = None) -> None:
        self._config, self._seed, self._tell, self._endpoint = config, seed, tell, Endpoint(config)
        self.host, self.model = self._endpoint.host, config.model or os.environ.get("PROWL_LLM_MODEL") or ""
        self.tokens, self.requests, self.answered_as = 0, 0, self.model

    def ask(
        self,
        messages: Sequence[Message],
        read: Callable[[str], T],
        schema: dict[str, Any] | None = None,
        temperature: float = 0.2,
    ) -> T:
        """Returns what `read` makes of a reply. If it raises BadReply, the model is told why and asked again."""
        asked, trouble = list(messages), ""
        held = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        form = {"response_format": held} if schema else {}
        with telling(self._tell):
            for attempt in range(self._config.retries + 1):
                warmth = min(1.0, temperature + 0.3 * attempt)
                text, cut_off = self._complete(asked, warmth, self.requests + 1, form)
                try:
                    return read(_answer(text, cut_off))
                except BadReply as error:
                    limit = self._config.max_tokens
                    trouble = f"It was cut off at {limit:,} tokens, so be brief." if cut_off else str(error)
                log.info("A reply couldn't be used. %s", trouble)
                again = f"{messages[-1]['content']}\n\nAn earlier reply couldn't be used. {trouble}"
                asked = [*messages[:-1], {"role": "user", "content": again}]
        raise BadReply(trouble)

    def sample(self, messages: Sequence[Message], grammar: str, index: int, temperature: float = 0.7) -> str:
        """Returns one of many replies, held to a GBNF grammar if the endpoint can. Sample 0 is the likeliest reply."""
        with telling(self._tell):
            return _answer(*self._complete(list(messages), temperature if index else 0.0, index, {"grammar": grammar}))

    def _complete(
        self, messages: list[Message], temperature: float, draw: int, form: dict[str, Any]
    ) -> tuple[str, bool]:
        config, sent = self._config, sum(len(message["content"]) for message in messages) // 3
        if (room := min(config.max_tokens, config.total_tokens - self.tokens - sent)) < min(config.max_tokens, 256):
            raise EndpointError(f"The limit of {config.total_tokens:,} tokens is reached. Raise llm.total_tokens.")
        self.requests += 1
        reply = self._reply(
            model=self.model or "default",
            messages=messages,
            max_tokens=room,
            temperature=temperature,
            seed=(self._seed + draw) % 2**31,
            **form,
        )
        self.tokens += reply.tokens if type(reply.tokens) is int and reply.tokens > 0 else sent + len(reply.text) // 3
        self.answered_as = self.model or reply.model
        return reply.text, reply.cut_off

    def _reply(self, **parameters: Any) -> Completion:
        """Asks the endpoint, unless the folder `llm.cache` has its reply to the same request."""
        if not self._config.cache:
            return self._endpoint.complete(**parameters)
        digest = hashlib.sha256(json.dumps([self.host, parameters]).encode()).hexdigest()
        path = Path(self._config.cache).expanduser() / f"{digest}.json"
        with suppress(OSError, ValueError, TypeError):  # A missing or torn file is asked for again.
            return Completion(**json.loads(path.read_text()))
        reply = self._endpoint.complete(**parameters)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(asdict(reply)))
        except OSError as error:
            raise ConfigError(f"llm.cache must be a folder that can be written. {error}") from None
        return reply


def _answer(text: str, cut_off: bool) -> str:
    """Returns a reply without its reasoning, which may hold drafts that the model went on to reject.

    Many chat templates open the reasoning themselves, so a reply may have only the closing tag. Without that tag, a
    reply that was cut off may be all reasoning.
    """
    *reasoning, answer = re.split(rf"</{_THINK}>|\[/THINK\]", text)
    if re.search(rf"<{_THINK}>|\[THINK\]", answer) or (cut_off and not reasoning):
        raise BadReply("It ended before the reasoning did.")
    if not cut_off:
        return answer
    if not (block := re.search(r"(?s)```.*?```", answer)):  # Code that is cut anywhere else may parse, and be wrong.
        raise BadReply
    return block[0]
