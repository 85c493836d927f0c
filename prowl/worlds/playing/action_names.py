"""Many simulators name their discrete actions. Live play turns those names into keys that suit them."""

import re

from prowl.worlds.adapter import Control
from prowl.worlds.loading.environments import innermost
from prowl.worlds.loading.isolation import beside
from prowl.worlds.loading.portable.documentation import action_names
from prowl.worlds.reference.reference import Reference
from world_model.data.spec import AgentId

_IDLE = {"idle", "noop", "no_op", "nothing", "none", "stay", "wait", "stand", "no_action"}
_KEY_OF = {
    "left": "ArrowLeft",
    "right": "ArrowRight",
    "up": "ArrowUp",
    "down": "ArrowDown",
    "forward": "ArrowUp",
    "backward": "ArrowDown",
    "faster": "ArrowUp",
    "slower": "ArrowDown",
    "fire": "Space",
}
_SPARE_KEYS = (*(f"Digit{digit}" for digit in "1234567890"), *(f"Key{letter}" for letter in "QWERTYUIOPASDFGHJKLZ"))


def named_controls(reference: Reference, agent: AgentId) -> list[Control]:
    """Returns a control for each action, or none unless the simulator names all the choices of a Discrete space.

    An action such as `IDLE` is taken while no key is held. If there is none, the first is.
    """
    space = reference.spec.role_of[agent].actions
    with reference.blamed("the names of its actions"):
        names = beside(action_names, innermost(reference.env)) if space.type == "Discrete" else {}
    if not names or sorted(names) != list(range(int(space.low[0]), int(space.high[0]) + 1)):
        return []
    idle = next((action for action, name in names.items() if name.lower() in _IDLE), None)
    controls, free = [], [*dict.fromkeys(_KEY_OF.values()), *_SPARE_KEYS]
    for action, name in sorted(names.items()):
        words = re.findall(r"[a-z0-9]+", name.lower())
        fitting = [_KEY_OF[word] for word in words if _KEY_OF.get(word) in free]
        keys = () if action == idle else tuple([*fitting, *(key for key in _SPARE_KEYS if key in free)][:1])
        free = [key for key in free if key not in keys]
        if keys or action == idle:
            controls.append(Control(" ".join(words).capitalize() or name, keys, action))
    return controls
