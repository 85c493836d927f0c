"""Asking an OpenAI-compatible endpoint for one reply at a time, within a budget of tokens."""

import json
import os
import re
import time
import urllib.request
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import certifi
import urllib3

from infra.errors import ServiceError
from prowl.config.schema import LlmConfig
from prowl.errors import ConfigError

T = TypeVar("T")
Message = dict[str, str]
KEY_VARIABLE = "PROWL_LLM_API_KEY"
_SET_UP = f"""No language model is configured, so nothing was contacted. Name an OpenAI-compatible endpoint:
  local:   llama-server -m MODEL.gguf --port 8080
           export PROWL_LLM_URL=http://127.0.0.1:8080/v1
  hosted:  export PROWL_LLM_URL=https://HOST/v1 PROWL_LLM_MODEL=NAME {KEY_VARIABLE}=KEY
The settings llm.url and llm.model do the same. `prowl compile --name NAME --check FILE` needs no model."""
_MOST_BYTES, _LONGEST_WAIT_S = 2**22, 60
_PASSING = (408, 409, 425, 429, 500, 502, 503, 504, 529)
_OPTIONAL = ("response_format", "temperature", "seed")  # which some servers refuse


class BadReply(ValueError):
    """The model answered, and not with what was asked for."""


class GaveUp(ServiceError):
    """The endpoint failed, or the tokens are spent."""


class Client:
    """Making one contacts nothing."""

    def __init__(self, config: LlmConfig, seed: int = 0, tell: Callable[[str], None] = print) -> None:
        own = config.url or os.environ.get("PROWL_LLM_URL")
        if not (url := (own or os.environ.get("OPENAI_BASE_URL") or "").strip()):
            raise ConfigError(_SET_UP)
        if not (parts := re.fullmatch(r"(https?)://([\w.:\[\]-]+)(/[^?#\s]*)?(\?\S*)?", url)):
            raise ConfigError("The endpoint must be a URL with no credentials, such as http://127.0.0.1:8080/v1.")
        scheme, self.host, path, query = parts.groups("")
        path = path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._url = f"{scheme}://{self.host}{path}/chat/completions{query}"
        # OpenAI's key goes only to OpenAI, or to the address that its own variable names.
        shared = os.environ.get("OPENAI_API_KEY") if not own or self.host == "api.openai.com" else None
        self._key = (os.environ.get(KEY_VARIABLE) or shared or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError(f"{KEY_VARIABLE} has a character that no key has.")
        self.model = config.model or os.environ.get("PROWL_LLM_MODEL") or ""
        self.tokens, self.requests, self.answered_as = 0, 0, self.model
        self._config, self._seed, self._tell = config, seed, tell
        self._refused: set[str] = set()
        local = re.match(r"(localhost|127\.[\d.]+|\[::1\])(:|$)", self.host) or urllib.request.proxy_bypass(self.host)
        proxy = None if local else urllib.request.getproxies().get(scheme)
        if proxy and not re.match(r"https?://", proxy := proxy if "://" in proxy else f"http://{proxy}"):
            raise ConfigError(f"{scheme}_proxy must name an HTTP or HTTPS proxy.")
        trusted = os.environ.get("SSL_CERT_FILE") or certifi.where()
        self._http = urllib3.ProxyManager(proxy, ca_certs=trusted) if proxy else urllib3.PoolManager(ca_certs=trusted)

    def ask(
        self,
        messages: Sequence[Message],
        read: Callable[[str], T],
        schema: dict[str, Any] | None = None,
        temperature: float = 0.2,
    ) -> T:
        """What `read` makes of a reply. If it raises BadReply, the model is told why and asked again."""
        asked, trouble = list(messages), ""
        for attempt in range(self._config.retries + 1):
            text, cut_off = self._complete(asked, schema, min(1.0, temperature + 0.3 * attempt))
            try:
                return read(_whole_part(text) if cut_off else text)
            except BadReply as error:
                trouble = (
                    f"It was cut off at {self._config.max_tokens:,} tokens, so be brief." if cut_off else str(error)
                )
            self._tell(f"A reply couldn't be used. {trouble}")
            again = f"{messages[-1]['content']}\n\nAn earlier reply couldn't be used. {trouble}"
            asked = [*messages[:-1], {"role": "user", "content": again}]
        raise BadReply(trouble)

    def _complete(self, messages: list[Message], schema: dict[str, Any] | None, temperature: float) -> tuple[str, bool]:
        sent = sum(len(each["content"]) for each in messages) // 3
        if (room := min(self._config.max_tokens, self._config.total_tokens - self.tokens - sent)) < min(
            self._config.max_tokens, 256
        ):
            raise GaveUp(f"The limit of {self._config.total_tokens:,} tokens is reached. Raise llm.total_tokens.")
        self.requests += 1
        body = {"model": self.model or "default", "messages": messages, "max_tokens": room}
        body |= {"temperature": temperature, "seed": (self._seed + self.requests) % 2**31}
        if schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        reply = self._persist(body)
        text, usage = self._redacted(reply["text"]), reply["tokens"]
        self.tokens += usage if type(usage) is int and usage > 0 else sent + len(text) // 3
        self.answered_as = self.model or self._redacted(str(reply["model"] or ""))[:200].rpartition("/")[2]
        return re.sub(r"(?s)<think>.*?</think>", "", text), reply["cut_off"]

    def _persist(self, body: dict[str, Any]) -> dict[str, Any]:
        failures = 0
        while True:
            wait = None
            try:
                status, wait, data = self._post(body)
                if status == 200:
                    return _reply(data)
                said = " ".join(self._redacted(data.decode(errors="replace"), 1).split())[:300]
                trouble = f"answered {status}: {said}"
                if status in (400, 422) and (
                    named := {each for each in (*_OPTIONAL, "max_tokens") if each in said} - self._refused
                ):
                    self._refused |= named
                    continue
                if status not in _PASSING:
                    advice = f"Check {KEY_VARIABLE}." if status in (401, 403) else "Check llm.url and llm.model."
                    raise GaveUp(f"The endpoint at {self.host} {trouble} {advice}")
            except urllib3.exceptions.NewConnectionError:
                trouble = "can't be reached. Check that it is running, and llm.url."
            except (urllib3.exceptions.TimeoutError, TimeoutError):
                trouble = f"gave no answer in {self._config.timeout_s:g} s. If it is only slow, raise llm.timeout_s."
            except urllib3.exceptions.HTTPError as error:
                trouble = f"broke off: {type(error).__name__}."
            except BadReply as error:
                trouble = str(error)
            if (failures := failures + 1) > self._config.retries:
                raise GaveUp(f"The endpoint at {self.host} {trouble}")
            seconds = min(_LONGEST_WAIT_S, 0.5 * 2**failures if wait is None else wait)
            self._tell(f"The endpoint {trouble} Trying again in {seconds:g} s.")
            time.sleep(seconds)

    def _post(self, body: dict[str, Any]) -> tuple[int, float | None, bytes]:
        """The status, the wait that it asks for, and the body. A redirect isn't followed, as the key would go too."""
        sent = {key: each for key, each in body.items() if key not in self._refused}
        if "max_tokens" in self._refused:
            sent["max_completion_tokens"] = body["max_tokens"]
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        deadline, data = time.monotonic() + self._config.timeout_s, b""
        timeout = urllib3.Timeout(total=self._config.timeout_s, connect=min(10, self._config.timeout_s))
        with self._http.request(
            "POST",
            self._url,
            json=sent,
            headers=headers,
            timeout=timeout,
            retries=False,
            redirect=False,
            preload_content=False,
        ) as response:
            while part := response.read1(2**16):
                if len(data := data + part) > _MOST_BYTES:
                    raise BadReply(f"sent over {_MOST_BYTES // 2**20} MB.")
                if time.monotonic() > deadline:
                    raise TimeoutError
            wait = re.fullmatch(r"\d+(\.\d+)?", response.headers.get("Retry-After", ""))
            return response.status, float(wait[0]) if wait else None, data

    def _redacted(self, text: str, shortest: int = 8) -> str:
        """An endpoint may echo the key. In a reply, a shorter one is more likely a word of the program."""
        return text.replace(self._key, "[key]") if len(self._key) >= shortest else text


def _reply(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
        choice = document["choices"][0]
        return {
            "text": (choice["message"]["content"] or "").encode(errors="replace").decode(),
            "cut_off": choice.get("finish_reason") == "length",
            "tokens": (document.get("usage") or {}).get("total_tokens"),
            "model": document.get("model"),
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadReply("sent something that isn't a chat completion.") from None


def _whole_part(text: str) -> str:
    """Of a reply that was cut off: its first closed block of code. Code cut anywhere else may parse, and be wrong."""
    if not (block := re.search(r"(?s)```.*?```", text)):
        raise BadReply
    return block[0]
