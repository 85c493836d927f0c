"""Policies that were trained elsewhere: a model of Stable-Baselines3, or ONNX files."""

import inspect
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from agents.team import find_mask
from prowl.extras import require_extra
from world_model.data.spaces import Space
from world_model.data.spec import AgentId, Role, WorldSpec
from world_model.threads import one_thread


class Sb3Policy:
    """One model plays every agent, with its likeliest actions. It may be recurrent, or take action masks."""

    def __init__(self, model: Any) -> None:
        self._model, self._masked = model, "action_masks" in inspect.signature(model.predict).parameters
        self._normaliser = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None

    @staticmethod
    def load(file: Path) -> "Sb3Policy":
        """A file doesn't name its algorithm, so only its policy is rebuilt."""
        require_extra("sb3", "A .zip policy", "stable_baselines3")
        from stable_baselines3.common.save_util import load_from_zip_file

        data, weights, _ = load_from_zip_file(file, device="cpu")
        if not data:
            raise ValueError(f"{file} wasn't written by a Stable-Baselines3 model's `save`")
        options = ({"use_sde": True} if data.get("use_sde") else {}) | data["policy_kwargs"]
        policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0.0, **options)
        policy.load_state_dict(weights["policy"])
        return Sb3Policy(policy)

    def reset(self, seed: int) -> None:
        self._states: dict[AgentId, Any] = {}

    @one_thread()
    def act(self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any]) -> dict[AgentId, Any]:
        actions = {}
        for name, seen in observations.items():
            masks = {"action_masks": find_mask(seen, infos.get(name))} if self._masked else {}
            seen = self._normaliser.normalize_obs(seen) if self._normaliser else seen
            actions[name], self._states[name] = self._model.predict(
                seen, state=self._states.get(name), deterministic=True, **masks
            )
        return actions


class OnnxPolicy:
    """Each file plays the kind that it is named for, as `prowl models export --onnx` names them.

    A single file of another name plays every agent. If it has one input, that takes the observation.
    """

    def __init__(self, files: list[Path], spec: WorldSpec) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        sessions = {file.stem: onnxruntime.InferenceSession(file, options) for file in files}
        self._spec, self._played = spec, "sampled_action" if len(spec.teams) > 1 else "action"
        self._sessions = {}
        for index, role in enumerate(spec.roles):
            stem = re.sub(r"\W", "_", role.name, flags=re.ASCII)[:64]
            if session := sessions.get(f"{stem}-{index}") or sessions.get(stem):
                self._sessions[role.name] = session
        if not self._sessions and len(files) == 1:
            self._sessions = dict.fromkeys((role.name for role in spec.roles), *sessions.values())

    def reset(self, seed: int) -> None:
        self._memories: dict[AgentId, Any] = {}

    def act(self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any]) -> dict[AgentId, Any]:
        roles = {name: role for name in observations if (role := self._spec.role_of[name]).name in self._sessions}
        return {name: self._act(name, role, observations[name], infos.get(name)) for name, role in roles.items()}

    def _act(self, name: AgentId, role: Role, seen: Any, info: Any) -> Any:
        session, mask = self._sessions[role.name], find_mask(seen, info)
        given = _by_path("observation", role.observations, seen) | {
            "action_mask": 1 if mask is None else role.actions.flatten_mask(mask),
            "seat": [self._spec.entities[slot].name for slot in role.slots].index(name),
            "memory": self._memories.get(name, 0),
        }
        feeds, ports = {}, session.get_inputs()
        for port in ports:
            dtype = {"float": "float32", "double": "float64"}.get(kind := port.type[len("tensor(") : -1], kind)
            value = given.get(port.name, seen) if len(ports) == 1 else given[port.name]
            feeds[port.name] = np.full((1, *port.shape[1:]), value, dtype)
        names = [port.name for port in session.get_outputs()]
        outputs = {key: batch[0] for key, batch in zip(names, session.run(None, feeds), strict=True)}
        self._memories[name] = outputs.get("next_memory")
        is_ours = any(key.startswith(self._played) for key in names)
        return _nested(self._played if is_ours else names[0], role.actions, outputs)


def _by_path(path: str, space: Space, value: Any) -> dict[str, Any]:
    parts = (_by_path(f"{path}.{key}", part, value[key]) for key, part in zip(space.keys, space.parts, strict=True))
    return {name: leaf for part in parts for name, leaf in part.items()} if space.parts else {path: value}


def _nested(path: str, space: Space, leaves: Mapping[str, Any]) -> Any:
    parts = zip(space.keys, space.parts, strict=True)
    return {key: _nested(f"{path}.{key}", part, leaves) for key, part in parts} if space.parts else leaves[path]
