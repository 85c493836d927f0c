"""An exported model comes with a README."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from infra.registry.tables import Document
from prowl.config.schema import NO_REFERENCE

if TYPE_CHECKING:
    from agents.onnx_policies import OnnxPolicy

_LIMITS = {
    "world_model": "It knows only the situations in its training episodes, so check results in the reference. "
    "`reset` draws from recorded first states.",
    "agents": "They were trained only in a learned world, and judged on a few episodes of the reference.",
    "renderer": "It generates frames from the shared state, so it can't show what the state leaves out.",
}
_OFFLINE = "They were trained and judged only in a world learned from recordings. They have played no real episode."
_LOADERS = {
    "world_model": "env = prowl.load_world(folder)",
    "agents": "team = prowl.load_agents(folder)",
    "renderer": "renderer = prowl.load_renderer(folder)",
}
_GYMNASIUM = """
def play(env, seed=0):
    team.reset()
    observation, info = env.reset(seed=seed)
    total = 0.0
    while True:
        action = team.act({"agent_0": observation}, {"agent_0": info})["agent_0"]
        for _ in range(team.action_repeat):
            observation, reward, terminated, truncated, info = env.step(action)
            total += reward
            if terminated or truncated:
                return total
"""
_PETTINGZOO = """
def play(env, seed=0):
    team.reset()
    observations, infos = env.reset(seed=seed)
    totals = dict.fromkeys(env.possible_agents, 0.0)
    while env.agents:
        actions = team.act({agent: observations[agent] for agent in env.agents}, infos)
        for _ in range(team.action_repeat):
            observations, rewards, _, _, infos = env.step(actions)
            totals |= {agent: totals[agent] + reward for agent, reward in rewards.items()}
            if set(env.agents) != set(actions):  # Choose again when an agent ends or joins.
                break
    return totals
"""


def model_card(
    version: Document, manifest: Document, policies: "Sequence[OnnxPolicy]" = (), trust: Document | None = None
) -> str:
    """Writes the README. `version` is what `models.show` returns, and `trust` is the verdict on it."""
    name, lineage = version["name"], version["lineage"]
    offline = name == "agents" and lineage["config"]["world"]["name"] == NO_REFERENCE
    facts = {
        "World": lineage["config"]["world"]["name"],
        "Cycle": version["cycle"],
        "Aliases when exported": ", ".join(version["aliases"]) or "none",
        "Weights (SHA-256)": version["digest"],
        **{key.replace("_", " ").capitalize(): value for key, value in lineage.items() if key != "config"},
        **{
            key.replace("_", " ").capitalize(): value
            for key, value in version["metrics"].items()
            if not isinstance(value, list | dict)
        },
    }
    rules = [
        f"| {_rival(judgement['against'])} | "
        + " | ".join(_text(finding[key]) for key in ("rule", "verdict", "gain", "pairs"))
        + " |"
        for judgement in version["judgements"]
        for finding in judgement["findings"]
    ]
    lines = [
        f"# {name}@v{version['version']}\n",
        *(_verdict_section(trust) if trust else ()),
        f"Trained by Prowl. {_OFFLINE if offline else _LIMITS[name]}\n",
        f"```python\nimport prowl\n\n{_LOADERS[name]}\n```\n",
        *(_playing_section(manifest) if name == "agents" else ()),
        *(f"- {key}: `{_text(value)}`" for key, value in facts.items()),
        *(_onnx_section(policies) if policies else ()),
        "\n## Promotion rules\n\n| Against | Rule | Verdict | Gain | Pairs |\n|---|---|---|---|---|",
        *rules,
        f"\n## Settings\n\n```json\n{json.dumps(lineage['config'], indent=2)}\n```\n",
    ]
    return "\n".join(lines)


def _playing_section(manifest: Document) -> list[str]:
    repeat = manifest["action_repeat"]
    is_alone = [entity["name"] for entity in manifest["spec"]["entities"]] == ["agent_0"]
    holding = f" Hold each action, the team's or an ONNX file's, for {repeat} steps or until a mask forbids it."
    interface, code = ("Gymnasium", _GYMNASIUM) if is_alone else ("PettingZoo parallel", _PETTINGZOO)
    return [f"This plays an episode in a {interface} environment.{holding * (repeat > 1)}\n", f"```python{code}```\n"]


def _verdict_section(trust: Document) -> list[str]:
    score = "No test episodes have been played with these agents."
    if test := trust.get("test"):
        returns = ", ".join(f"`{_text(team)}` {_text(mean)}" for team, mean in test["real_return"].items())
        score = (
            f"Test score of agents@v{test['agents']}, by team, on {test['episodes']} real episodes: {returns}. "
            f"The simulator failed in {test.get('failed_share', 0):.0%} of them."
        )
    reasons = [re.sub(r"([\\`*_<\[])", r"\\\1", " ".join(reason.split())) for reason in trust["reasons"]]
    return [f"**{trust['headline']}**\n", *(f"- {reason}" for reason in reasons), f"\n{score}\n"]


def _onnx_section(policies: "Sequence[OnnxPolicy]") -> list[str]:
    """Describes each file's inputs and outputs, and gives code that calls it."""
    lines = [
        "\n## Running the agents with ONNX Runtime\n",
        "These files need only `onnxruntime` and NumPy. Each is the policy of one kind of agent, with its "
        "normalisation inside. The first axis of every array is a batch of any size. ONNX Runtime sends usage data "
        "to its makers unless `ORT_DISABLE_TELEMETRY=1` is set.",
    ]
    for policy in policies:
        feeds = "".join(
            f"    {port.name!r}: np.{'ones' if port.is_mask else 'zeros'}({(1, *port.shape)}, {port.dtype!r}),\n"
            for port in policy.inputs
        )
        remembers = any(port.name == "memory" for port in policy.inputs)
        lines += [
            f"\n### {policy.file}\n\nIt plays {', '.join(f'`{_text(agent)}`' for agent in policy.agents)}.\n",
            "| | Name | Type | Shape | Meaning |\n|---|---|---|---|---|",
            *(
                f"| {side} | `{_text(port.name)}` | {port.dtype} | {', '.join(map(str, ('batch', *port.shape)))} "
                f"| {port.meaning} |"
                for side, ports in (("Input", policy.inputs), ("Output", policy.outputs))
                for port in ports
            ),
            "\n```python\nimport numpy as np\nimport onnxruntime\n",
            f"session = onnxruntime.InferenceSession({policy.file!r})",
            f"inputs = {{  # Put your own values here.\n{feeds}}}",
            "outputs = dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))",
            *(["inputs['memory'] = outputs['next_memory']  # for this agent's next step"] if remembers else []),
            f"print({', '.join(f'outputs[{name!r}][0]' for name in policy.played)})\n```",
        ]
    return lines


def _rival(against: int | None) -> str:
    return f"v{against}" if against else "a trivial baseline"


def _text(value: object) -> str:
    return "none" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value).replace("`", "'")
