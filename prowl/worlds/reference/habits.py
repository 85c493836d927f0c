"""These notes tell a user which habits of a simulator Prowl works around."""

from collections.abc import Iterator
from typing import Any

from prowl.worlds.loading.masks import MaskSource, unread_masks
from prowl.worlds.loading.tuple_agents import TupleAgentsEnv
from prowl.worlds.reference.reading import Frame
from world_model.data.spaces import without_text
from world_model.data.spec import WorldSpec

STAYS_LISTED = (
    "An agent stays in `agents` after it has ended. It takes no more actions, unless it leaves `agents` and comes "
    "back. A reward that only repeats its last one isn't counted."
)


def from_spaces(env: Any, spec: WorldSpec, first: Frame, masks: MaskSource | None) -> Iterator[str]:
    """Yields a note for each habit that shows in the spaces or in the frame of a reset."""
    if isinstance(env, TupleAgentsEnv):
        yield (
            f"The parts of the world's Tuple spaces are taken for {len(env.possible_agents)} agents. "
            "If they are the parts of one agent, set world.tuples=parts."
        )
    if text := sorted({str(key) for name in spec.role_of for key in without_text(env.observation_space(name))[1]}):
        yield f"The world's observations hold text, which is left out, so the agents can't read it: {', '.join(text)}."
    if masks and masks.name:
        yield f"The world's masks come from {masks.name}. Pass them to a loaded team as infos[agent]['action_mask']."
    unmasked = not any(role.mask for role in spec.roles) and any(role.actions.choices for role in spec.roles)
    if unmasked and (unread := unread_masks(env, [*first.observations.values(), *first.infos.values()])):
        yield (
            f"The world has {', '.join(unread)}, which can't be read as a mask, so agents may take any action. To mask "
            "actions, give it a method action_masks(), or put `action_mask` in the info."
        )
    if any(role.actions.without_huge_bounds() != role.actions for role in spec.roles):
        yield "The world's huge action bounds are taken to mean no bounds. Agents begin by trying values near 1."
    if shifted := [column for column in spec.columns if column.origin]:
        yield (
            f"The world's large numbers, such as {shifted[0].name}, are stored from an origin ({shifted[0].origin:,}), "
            "so that their small steps survive in float32."
        )
