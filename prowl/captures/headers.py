"""Recognises the names that people commonly give a recording's columns."""

import re

from prowl.captures import names

_ROLES = {  # the likeliest first
    "episode": "episode eps ep match game rollout trajectory trial run session scene scenario trip round",
    "step": "step timestep tick frame turn t time timestamp",
    "entity": "entity agent player unit vehicle robot car bot pedestrian person track object name id",
    "kind": "kind type role class agenttype entitytype objecttype",
    "team": "team side",
    "alive": "alive",
    "reward": "reward rewards rew r payoff score points",
    "terminated": "terminated terminateds termination terminations terminal terminals done dones "
    "isterminal isterminated isdone ended episodeend gameover",
    "truncated": "truncated truncateds truncation truncations istruncated timelimit.truncated timeout timeouts",
    "start": "episodestart episodestarts isfirst newepisode",
}
_ENDINGS = ("", "id", "index", "idx", "number", "no", "nr", "num", "name", "s")
_ROLE_KEYS = {
    role: [
        word + ending
        for word in words.split()
        for ending in (_ENDINGS if role in ("episode", "step", "entity") else ("", "id"))
    ]
    for role, words in _ROLES.items()
}
ACTION = re.compile(r"(actions?|act|move|command|cmd|control)([\W_\d].*)?", re.IGNORECASE)
COUNT = re.compile(r"(time)?step|tick|frame|turn")
AXIS = re.compile(r"(pos|position)?\.?([xyz])")
TIME = re.compile(
    r".*(timestamp|datetime|date[/&]time).*|epoch|sec(ond)?s?|millis|((wall|unix|sim|log|elapsed|system|utc|local)?(time|clock)|date|ts|stamp|when|"
    r"elapsed|(created|logged|recorded|received|updated)(at|on)?)([mun]?s|sec|seconds|utc)?|t([mun]s|sec|seconds)"
)


def bare(header: str) -> str:
    """Returns a header's key, without a unit in brackets."""
    return names.key(re.sub(r"\(.*\)|\[\D*\]|#", "", header))


def roles(columns: list[str]) -> dict[str, str]:
    """Returns, by role, the column whose header names that role. A vector of one number counts as that number."""
    by_key, found = {bare(column): column for column in reversed(columns)}, {}
    for key in [key for key in by_key if key.endswith("[0]") and f"{key[:-3]}[1]" not in by_key]:
        by_key.setdefault(key[:-3], by_key[key])
    for role, keys in _ROLE_KEYS.items():
        if likeliest := next((key for key in keys if key in by_key), None):
            found[role] = by_key.pop(likeliest)
    return found


def count_familiar(cells: list[str]) -> int:
    """Counts the cells of a row that name a role, an action or an axis, which shows how like a header it is."""
    return len(
        {*roles(cells).values(), *(cell for cell in cells if ACTION.fullmatch(cell) or AXIS.fullmatch(bare(cell)))}
    )
