"""The connection to an OpenAI-compatible endpoint. OpenAI's client does the transport and the retries."""

import logging
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import httpx2
import openai

from infra.errors import ServiceError
from prowl.config.schema import LlmConfig
from prowl.errors import ConfigError

log = logging.getLogger(__name__)
KEY_VARIABLE = "PROWL_LLM_API_KEY"
_SET_UP = f"""No language model is configured, so nothing was contacted. Name an OpenAI-compatible endpoint:
  local:   llama-server -m MODEL.gguf --port 8080
           export PROWL_LLM_URL=http://127.0.0.1:8080/v1
  hosted:  export PROWL_LLM_URL=https://HOST/v1 PROWL_LLM_MODEL=NAME {KEY_VARIABLE}=KEY
The settings llm.url and llm.model do the same. `prowl compile --name NAME --check FILE` needs no model."""
_MAX_BYTES = 2**22
_OPTIONAL = ("response_format", "grammar", "temperature", "seed", "max_tokens")  # Some servers refuse these.
_TOO_MANY = re.compile(
    r"context (length|size|window)|tokens.*(too large|exceed|at most|less than|range|<=|>)", re.IGNORECASE
)
_HEADERS = ("Host", "Accept", "Content-Type", "Content-Length", "User-Agent")


class EndpointError(ServiceError):
    """The endpoint failed, or the tokens are spent."""


@dataclass(frozen=True)
class Completion:
    """One reply of the model."""

    text: str
    cut_off: bool
    tokens: Any  # Not every server counts them.
    model: str


class Endpoint:
    """An endpoint that the settings or the environment name. Making one contacts nothing."""

    def __init__(self, config: LlmConfig) -> None:
        own = config.url or os.environ.get("PROWL_LLM_URL")
        if not (url := (own or os.environ.get("OPENAI_BASE_URL") or "").strip()):
            raise ConfigError(_SET_UP)
        if not (parts := re.fullmatch(r"(https?)://([\w.:\[\]-]+)(/[^?#\s]*)?(?:\?(\S*))?", url)):
            raise ConfigError("The endpoint must be a URL with no credentials, such as http://127.0.0.1:8080/v1.")
        scheme, self.host, path, query = parts.groups("")
        # OpenAI's key goes only to OpenAI, or to the address that its own variable names.
        shared = os.environ.get("OPENAI_API_KEY") if not own or self.host == "api.openai.com" else None
        self._key = (os.environ.get(KEY_VARIABLE) or shared or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError(f"{KEY_VARIABLE} has a character that no key has.")
        self._timeout_s, self._refused = config.timeout_s, set[str]()
        self._cap = config.max_tokens
        local = re.match(r"(localhost|127\.[\d.]+|\[::1\])(:|$)", self.host)
        try:
            self._client = openai.OpenAI(
                base_url=f"{scheme}://{self.host}{path.rstrip('/').removesuffix('/chat/completions') or '/v1'}",
                default_query=dict(parse_qsl(query)),
                api_key="replaced in each request",
                timeout=httpx2.Timeout(config.timeout_s, connect=min(10, config.timeout_s)),
                max_retries=config.retries,
                on_retry=_log_retry,
                http_client=httpx2.Client(  # It follows no redirect, and uses no proxy if it is given a transport.
                    transport=httpx2.HTTPTransport() if local else None,
                    event_hooks={"request": [self._set_headers], "response": [self._check]},
                ),
            )
        except (ImportError, ValueError, httpx2.InvalidURL):
            raise ConfigError("Check llm.url, and that any proxy variable names an HTTP or HTTPS proxy.") from None

    def complete(self, **parameters: Any) -> Completion:
        """Asks for one reply. An optional parameter that the server refuses is left out from then on."""
        sent = {name: value for name, value in parameters.items() if name not in self._refused}
        cap = min(parameters["max_tokens"], self._cap)
        sent["max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"] = cap
        try:
            return self._completion(self._client.post("/chat/completions", body=sent, cast_to=httpx2.Response))
        except openai.APIStatusError as error:
            status, said = error.status_code, " ".join(self._redacted(error.response.text, 1).split())[:300]
            if status in (400, 422) and _TOO_MANY.search(said) and cap >= 2048:
                self._cap = cap // 2
                log.info("The endpoint can't give a reply that long. Asking for at most %s tokens.", self._cap)
                return self.complete(**parameters)
            if status in (400, 422) and (named := {name for name in _OPTIONAL if name in said} - self._refused):
                self._refused |= named
                return self.complete(**parameters)
            advice = KEY_VARIABLE if status in (401, 403) else "llm.url and llm.model"
            trouble = f"answered {status}: {said}" + f" Check {advice}." * (status < 500 and status != 429)
        except openai.APITimeoutError:
            trouble = f"gave no answer in {self._timeout_s:g} s. If it is only slow, raise llm.timeout_s."
        except openai.APIConnectionError as error:
            trouble = f"broke off: {type(error.__cause__).__name__}."
            if isinstance(error.__cause__, httpx2.ConnectError):
                trouble = "can't be reached. Check that it is running, and check llm.url and any certificate."
            elif isinstance(error.__cause__, _BadBody):
                trouble = str(error.__cause__)
        raise EndpointError(f"The endpoint at {self.host} {trouble}")

    def _set_headers(self, request: httpx2.Request) -> None:
        """Drops what OpenAI's client takes from its own variables, since this may be another company's server."""
        kept = {name: request.headers[name] for name in _HEADERS if name in request.headers}
        request.headers = httpx2.Headers(kept | ({"Authorization": f"Bearer {self._key}"} if self._key else {}))

    def _check(self, response: httpx2.Response) -> None:
        """Raises a transport error, which the client retries, for a reply that is too large, slow or malformed."""
        response.stream = _LimitedStream(response.stream, time.monotonic() + self._timeout_s)
        response.read()
        if response.is_success:
            self._completion(response)

    def _completion(self, response: httpx2.Response) -> Completion:
        try:
            document = response.json()
            choice = document["choices"][0]
            if isinstance(content := choice["message"].get("content") or "", list):
                parts = ({"text": part} if isinstance(part, str) else part for part in content)
                content = "".join(part["text"] for part in parts if part.get("type", "text") in ("text", "output_text"))
            return Completion(
                self._redacted(content.encode(errors="replace").decode()),
                choice.get("finish_reason") == "length",
                (document.get("usage") or {}).get("total_tokens"),
                self._redacted(str(document.get("model") or ""))[:200].rpartition("/")[2],
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise _BadBody("sent something that isn't a chat completion.") from None

    def _redacted(self, text: str, shortest: int = 8) -> str:
        """Hides the key, which an endpoint may echo. In a reply, a short key is more likely a word of the program."""
        return text.replace(self._key, "[key]") if len(self._key) >= shortest else text


class _BadBody(httpx2.TransportError):
    """The body of a response can't be a reply."""


@dataclass
class _LimitedStream(httpx2.SyncByteStream):
    stream: Any
    deadline: float

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for part in self.stream:
            if (size := size + len(part)) > _MAX_BYTES:
                raise _BadBody(f"sent over {_MAX_BYTES // 2**20} MB.")
            if time.monotonic() > self.deadline:
                raise httpx2.ReadTimeout("The reply is too slow.")
            yield part

    def close(self) -> None:
        self.stream.close()


def _log_retry(event: openai.RetryEvent) -> None:
    troubles = {
        "http": f"answered {event.status_code}",
        "timeout": "was too slow",
        "connection": "gave no reply",
    }
    log.info("The endpoint %s. Trying again in %.2g s.", troubles[event.reason], event.planned_delay)
