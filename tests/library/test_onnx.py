"""Exported agents, on ONNX Runtime."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import reference
from untrained import recorded, shake

from agents.onnx_policies import export_policies
from agents.settings import PPO, VALUE_GRADIENTS
from agents.team import Team, TeamSettings
from prowl.workspace.model_card import _onnx_section
from world_model.data.timeline import Timeline


def fed(port, policy, agent, observation, info, memory):
    if port.name.startswith("observation"):
        for key in port.name.split(".")[1:]:
            observation = observation[int(key) if key.isdigit() else key]
        return observation
    if port.name == "memory":
        return memory.get(agent, np.zeros(port.shape))
    return policy.agents.index(agent) if port.name == "seat" else info["action_mask"]


def taken_action(outputs, kind, index):
    parts = {name.partition(".")[2]: rows[index] for name, rows in outputs.items() if name.startswith(kind)}
    return parts.get("", parts)


@pytest.mark.parametrize(
    ("name", "learner", "steps"),
    [
        ("toy_worlds:Masked", PPO, 0),
        ("control_worlds:Traffic", VALUE_GRADIENTS, 0),
        pytest.param("arena", PPO, 0, marks=pytest.mark.slow),
        pytest.param("arena", PPO, 4, marks=pytest.mark.slow),
        pytest.param("toy_worlds:Zoo", PPO, 0, marks=pytest.mark.slow),
        pytest.param("untrained:Rover", PPO, 0, marks=pytest.mark.slow),
        ("untrained:Thrusters", VALUE_GRADIENTS, 0),
        ("untrained:Thrusters", VALUE_GRADIENTS, 3),
    ],
)
def test_exported_agents_take_the_teams_own_actions(name, learner, steps, tmp_path):
    import onnxruntime

    spec, episodes = recorded(name, 2)
    team = Team(spec, TeamSettings(16, 1.0, learner, steps, trail=name == "arena"))
    timeline = Timeline(replace(spec, history=1), episodes)
    team.calibrate(timeline.states(timeline.transitions))
    shake(torch.nn.ModuleList(team.networks), 0.15)
    policies, memory, taken, drew_others = export_policies(team), {}, set(), False
    sessions = [onnxruntime.InferenceSession(policy.data) for policy in policies]
    team.reset()
    team._samples = False
    with reference(name) as opened:
        frame = opened.reset(7)
        for _ in range(10):
            actions = team.act(frame.observations, frame.infos)
            for policy, session in zip(policies, sessions, strict=True):
                agents = [agent for agent in policy.agents if agent in actions]
                told = [(agent, frame.observations[agent], frame.infos[agent], memory) for agent in agents]
                inputs = {
                    port.name: np.array([fed(port, policy, *one) for one in told], port.dtype) for port in policy.inputs
                }
                outputs = dict(zip([port.name for port in policy.outputs], session.run(None, inputs), strict=True))
                memory |= dict(zip(agents, outputs.get("next_memory", ()), strict=False))
                for index, agent in enumerate(agents):
                    likeliest, drawn = (taken_action(outputs, kind, index) for kind in ("action", "sampled_action"))
                    flatten = spec.role_of[agent].actions.flatten
                    np.testing.assert_allclose(flatten(likeliest), flatten(actions[agent]), atol=1e-4)
                    assert drawn in opened.env.action_space(agent)
                    drew_others |= bool((flatten(drawn) != flatten(likeliest)).any())
            taken.add(str(actions))
            frame = opened.step(actions, lambda: None).frame
            frame = frame if frame.observations else opened.reset(8)
    assert len(taken) > 1 and drew_others and bool(memory) == (name == "arena" or steps > 0)

    for policy in policies:
        assert b"site-packages" not in policy.data
        (tmp_path / policy.file).write_bytes(policy.data)
    blocks = re.findall(r"(?s)```python\n(.*?)```", "\n".join(_onnx_section(policies)))
    assert len(blocks) == len(policies)
    for code in blocks:
        exec(code, {})


def test_each_session_draws_its_own_actions_with_the_policys_odds_and_says_how_long_to_hold_them():
    import onnxruntime

    team, rows = Team(recorded("untrained:Rover", 2)[0], TeamSettings(16, 1.0)), 4000
    shake(team.networks[0], 0.1)
    team.action_repeat = 3
    (policy,) = export_policies(team)
    assert onnxruntime.InferenceSession(policy.data).get_modelmeta().custom_metadata_map["action_repeat"] == "3"
    observation = np.array([5.5e6])

    def draws():
        names, inputs = ["sampled_action.aim", "sampled_action.gear"], {"observation": np.tile(observation, (rows, 1))}
        return np.column_stack(onnxruntime.InferenceSession(policy.data).run(names, inputs))

    first, second = draws(), draws()
    assert np.abs(np.corrcoef(first.T, second.T)[:3, 3:]).max() < 0.1
    team.reset(seed=0)
    own = np.array([np.hstack([*team.act({"solo": observation})["solo"].values()]) for _ in range(1000)])
    np.testing.assert_allclose([first.mean(0), first.std(0)], [own.mean(0), own.std(0)], atol=0.1)

    alone = {"observation": observation[None]}
    firsts = [onnxruntime.InferenceSession(policy.data).run(["sampled_action.gear"], alone)[0][0] for _ in range(60)]
    assert set(firsts) == {1, 2, 3}
