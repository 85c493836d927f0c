"""An exported model comes with a README."""

import json

from infra.registry.tables import Document
from prowl.config.schema import NO_REFERENCE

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


def model_card(version: Document) -> str:
    """Writes the README. `version` is what `models.show` returns."""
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
        f"# {name}@v{version['version']}\n\nTrained by Prowl. {_OFFLINE if offline else _LIMITS[name]}\n",
        f"```python\nimport prowl\n\n{_LOADERS[name]}\n```\n",
        *(f"- {key}: `{_text(value)}`" for key, value in facts.items()),
        "\n## Promotion rules\n\n| Against | Rule | Verdict | Gain | Pairs |\n|---|---|---|---|---|",
        *rules,
        f"\n## Settings\n\n```json\n{json.dumps(lineage['config'], indent=2)}\n```\n",
    ]
    return "\n".join(lines)


def _rival(against: int | None) -> str:
    return f"v{against}" if against else "a trivial baseline"


def _text(value: object) -> str:
    return "none" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value).replace("`", "'")
