"""These options and limits say how a game is run. The module is quick to import."""

from dataclasses import dataclass

MAX_SEATS, MAX_CONNECTIONS = 20, 64
MIN_RATE, MAX_RATE = 1, 60
USUAL_RATE = 10.0  # Few people can follow a world that they don't know at more ticks a second.
MAX_MESSAGE_BYTES, MAX_MESSAGES_PER_S = 1024, 150


@dataclass(frozen=True)
class PlayOptions:
    rate: float | None = None  # This is in ticks a second. Without it, the world says.
    round_steps: int | None = None
    agents: str = "agents@champion"
    diagram: bool = False  # This shows the state even where there is a renderer.
