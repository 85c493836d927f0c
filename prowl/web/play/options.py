"""These options and limits say how a game is run. The module is quick to import."""

from dataclasses import dataclass

MAX_SEATS, MAX_CONNECTIONS = 20, 64
MAX_RATE = 60
MAX_MESSAGE_BYTES, MAX_MESSAGES_PER_S = 1024, 150


@dataclass(frozen=True)
class PlayOptions:
    rate: float = 10.0  # This is in ticks a second.
    round_steps: int | None = None
    agents: str = "agents@champion"
    diagram: bool = False  # This shows the state even where there is a renderer.
