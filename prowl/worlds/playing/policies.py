"""A user's own policy can be a player. It is `module:callable`, or the path of one that was trained and saved."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from prowl.config.schema import Config
from prowl.errors import ReferenceFault
from prowl.imports import user_folder
from prowl.worlds.loading.environments import attribute
from prowl.worlds.loading.single_agent import SingleAgentEnv
from prowl.worlds.playing.players import Player, RandomPlayer, fixed_player
from prowl.worlds.playing.trained_policies import OnnxPolicy, Sb3Policy
from prowl.worlds.reference.describing import MASK
from prowl.worlds.reference.reference import Frame, Reference
from world_model.data.spec import AgentId

OWN = "policy"  # as the source of the episodes that it records
_INFOS = ("info", "infos")
_AGENT_FIRST = ("agent", "agent_id", "name")


def chosen_player(reference: Reference, name: str | None) -> tuple[str, Player]:
    """Returns the user's policy if one is named, and otherwise the scripted or random players."""
    return (OWN, OwnPlayer(reference, name)) if name else fixed_player(reference)


def try_all(reference: Reference, config: Config) -> dict[str, list[AgentId]]:
    copied = config.policies.opponent if config.policies.opponent_share > 0 else None
    return {name: try_out(reference, name, name == copied) for name in config.own_policies}


def try_out(reference: Reference, name: str, to_be_copied: bool = False) -> list[AgentId]:
    """Loads it and asks it for one joint action, which costs no real step. Gives the agents that it plays."""
    player = OwnPlayer(reference, name)
    player.begin(0)
    if not (played := list(player.own_actions(reference.reset(reference.first_seed)))):
        raise ReferenceFault(f"Policy {name!r} gave no action for any of the agents {list(reference.spec.role_of)}.")
    if to_be_copied:
        frame = reference.reset(reference.first_seed)
        infos = {
            agent: {key: value for key, value in info.items() if key == MASK} for agent, info in frame.infos.items()
        }
        try:
            player.begin(0)
            player.own_actions(replace(frame, infos=infos))
        except ReferenceFault as error:
            error.add_note("It is imitated from stored states, which have no infos. Set policies.opponent_share=0.")
            raise
    return played


class OwnPlayer:
    """Agents that the policy gives no action for play at random. It is loaded where it plays, so it needn't pickle."""

    def __init__(self, reference: Reference, name: str) -> None:
        self._reference, self._name, self._others = reference, name, RandomPlayer(reference.spec)

    def begin(self, seed: int) -> None:
        reference = self._reference
        if self._name not in reference.policies:
            with user_folder(reference.folder), reference.blamed("loading", f"Policy {self._name!r}"):
                reference.policies[self._name] = _load(reference, self._name)
        with reference.blamed("reset", f"Policy {self._name!r}"):
            reference.policies[self._name].reset(seed)
        self._others.begin(seed)

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        own = self.own_actions(frame)
        return own if len(own) == len(frame.observations) else self._others.act(frame) | own

    def own_actions(self, frame: Frame) -> dict[AgentId, Any]:
        """Returns each action as the nearest value of its space, so that what is recorded is what was played."""
        with self._reference.blamed("choosing actions", f"Policy {self._name!r}"):
            given, actions = self._reference.policies[self._name].act(frame.observations, frame.infos), {}
            for name in (agent for agent in frame.observations if given.get(agent) is not None):
                space = self._reference.spec.role_of[name].actions
                if not np.isfinite(row := space.flatten(given[name])).all():
                    raise ValueError(f"the action of {name!r} is NaN or infinite")
                actions[name] = space.unflatten(row)
        return actions


class _Callable:
    """It wraps a callable, whose parameters tell which form of policy it is."""

    def __init__(self, target: Any, alone: bool) -> None:
        if inspect.isclass(target) or (inspect.isfunction(target) and not _positional(target)):
            target = target()
        self._target, self._call, self._alone = target, getattr(target, "act", target), alone
        self._names = [
            parameter.name
            for parameter in _positional(self._call)
            if parameter.default is parameter.empty or parameter.name in _INFOS
        ]
        if len(self._names) not in (1, 2):
            raise TypeError("it must take (observations), (observations, infos), (observation) or (observation, agent)")

    def reset(self, seed: int) -> None:
        if reset := getattr(self._target, "reset", None):
            reset(*[seed][: len(_positional(reset))])

    def act(self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any]) -> Mapping[AgentId, Any]:
        if self._names[1:] == ["info"]:
            return {name: self._call(seen, infos.get(name, {})) for name, seen in observations.items()}
        if self._names[1:] not in ([], ["infos"]):
            order = -1 if self._names[0] in _AGENT_FIRST else 1
            return {name: self._call(*(seen, name)[::order]) for name, seen in observations.items()}
        if self._names == ["observation"] or (self._names == ["obs"] and self._alone):
            return {name: self._call(seen) for name, seen in observations.items()}
        if not isinstance(actions := self._call(*(dict(observations), infos)[: len(self._names)]), Mapping):
            raise TypeError(f"it gave a {type(actions).__name__}, and not a dict of actions by agent")
        return actions


def _positional(function: Any) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [
        parameter
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]


def _load(reference: Reference, name: str) -> Any:
    path = reference.folder / Path(name).expanduser()
    if graphs := [file for file in (path, *sorted(path.glob("*"))) if file.suffix == ".onnx" and file.is_file()]:
        return OnnxPolicy(graphs, reference.spec)
    if path.is_dir():
        from prowl.worlds.playing.rllib_policy import CheckpointPolicy

        return CheckpointPolicy(path, reference.spec)
    if path.suffix == ".zip" and path.is_file():
        return Sb3Policy.load(path)
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise ReferenceFault(
            f"Policy {name!r} is neither module:callable nor the folder of an RLlib checkpoint, "
            "nor the path of an ONNX export or a Stable-Baselines3 .zip."
        )
    target = attribute(name)
    is_sb3 = hasattr(target, "predict") and hasattr(target, "action_space")
    return Sb3Policy(target) if is_sb3 else _Callable(target, isinstance(reference.env, SingleAgentEnv))
