"""The settings that name the user's simulator and policies."""

from dataclasses import dataclass
from typing import Any

from world_model.settings import setting


@dataclass
class WorldConfig:
    name: str = setting(
        "arena",
        "The reference: arena, an environment module, a PettingZoo or Gymnasium id, module:callable or compiled:NAME. "
        "With captures there is none.",
    )
    kwargs: dict[str, Any] = setting({}, "Arguments for building the reference.")
    python: str | None = setting(
        None, "The Python of another environment, which has the simulator and needs no Prowl: VENV/bin/python."
    )
    adapter: str = setting("auto", "The entity adapter: auto, none or module:callable.")
    teams: dict[str, list[Any]] = setting({}, "Agent ids, or their stems, by team. Unset, teams follow from rewards.")
    max_steps: int = setting(1000, "An episode that hasn't ended is cut off here.", 1, 100_000)
    workers: int = setting(1, "Instances of the reference that step at once. More than one run on Ray.", 1, 1024)
    timeout_s: float = setting(600.0, "A call of the reference that takes longer has hung. 0 is no limit.", 0, 10**7)
    probe_steps: int = setting(
        10, "Stored steps that a resumed run replays, to see if the reference changed.", 0, 10**4
    )
    action_repeat: int = setting(1, "Steps of the simulator that each action lasts. They are one real step.", 1, 1000)
    tuples: str = setting(
        "auto", "Whether Tuple spaces hold several agents, or one agent's parts.", choices=("auto", "agents", "parts")
    )
    failure_share: float = setting(
        0.05, "Share of real steps in which the reference may fail. With 0 its first failure stops the run.", 0, 1
    )
    infos: str | None = setting(None, "The numbers and flags of `info` that the learned world predicts: crashed,speed.")
    reward: str | None = setting(
        None, "A module:callable of (observation, action, reward, info) that replaces the reward. A fork can change it."
    )
    variants: dict[str, Any] = setting(
        {}, "Sets of world.kwargs that share one model and one team: a list, or NAME: arguments for each."
    )

    @property
    def info_names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(str.strip, (self.infos or "").split(",")))))


@dataclass
class PoliciesConfig:
    captures: str | None = setting(
        None,
        "Who records the captures: module:callable, or the path of a Stable-Baselines3 .zip, an RLlib checkpoint "
        "or an ONNX export.",
    )
    opponent: str | None = setting(None, "The same, for the fixed opponent in a world of several teams.")
    baseline: str | None = setting(None, "The same, for the baseline that the agents should beat.")
    opponent_share: float = setting(0.5, "Share of league games against a learned copy of policies.opponent.", 0, 1)
