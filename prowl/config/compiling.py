"""The settings of the compiler, and of the language model that it asks."""

from dataclasses import dataclass

from world_model.settings import setting


@dataclass
class LlmConfig:
    url: str | None = setting(
        None, "An OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1. Unset, it is PROWL_LLM_URL."
    )
    model: str | None = setting(None, "The model to ask for. Unset, it is PROWL_LLM_MODEL.")
    max_tokens: int = setting(16_384, "The most tokens in one reply, with its reasoning.", 16, 10**6)
    total_tokens: int = setting(500_000, "The most tokens, sent and received, in one compilation.", 100, 10**9)
    timeout_s: float = setting(300.0, "How long one reply may take.", 0.1, 10**5)
    retries: int = setting(3, "Times that a request is repeated after a timeout, a rate limit or a bad reply.", 0, 20)
    cache: str | None = setting(None, "A folder that keeps replies, so that the same request is sent only once.")


@dataclass
class CompileConfig:
    repairs: int = setting(3, "The most rounds of repair.", 0, 50)
    tests: int = setting(5, "Unit tests to generate from the specification.", 0, 50)
    require_tests: bool = setting(True, "Whether a world must pass its generated unit tests too, which can be wrong.")
    check_steps: int = setting(2000, "Steps in which the fixed checks explore a program.", 100, 10**6)
    method: str = setting(
        "auto",
        "Whether the model writes one-line rules or whole functions. auto tries rules first, where they fit.",
        choices=("auto", "rules", "functions"),
    )
    samples: int = setting(5, "The most answers to one question, whose agreement decides between them.", 1, 50)
