"""`prowl fork` makes a workspace whose base is another's models and episodes. It takes no real step."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from infra.registry.tables import Document
from prowl.config import schedule
from prowl.config.layers import FIXED, Choices
from prowl.config.reading import Settings
from prowl.config.schema import COMPILED, NO_REFERENCE, Config
from prowl.errors import ConfigError, ProwlError
from prowl.operations import inheriting
from prowl.operations.maintenance import unfinished
from prowl.progress import Progress
from prowl.workspace import Record, Workspace, budget, cycles, inbox, preparing
from prowl.workspace.results import BaseAgentsResult, CapturesResult
from prowl.worlds.playing.opening import open_world
from prowl.worlds.reference.rewards import load_reward, with_reward
from prowl.worlds.reference.variants import contradicting, space_difference
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

# The inherited weights depend on these.
_KEPT = ("model.", "agents.width", "agents.learner", "world.teams", "world.max_steps")


def _with_own_schedule(inherited: Choices, preset: str | None, layers: Sequence[Settings]) -> Choices:
    """A fork that is given its own cap has cycles of a size that suits that, as a new workspace does."""
    choices, given = inherited.updated(preset, *layers), Choices().updated(None, *layers).settings or {}
    if not (cap := given.get("budget", {}).get("real_steps")) or "per_cycle" in given["budget"]:
        return choices
    counted = "cycles" in (choices.settings or {}) or choices.preset == "smoke"
    config = choices.resolve()
    size = schedule.cycle_size(config.budget.real_steps or cap, config.cycles if counted else None)
    return choices.updated(None, {"budget": {"per_cycle": size}})


def fork(
    source: Workspace, target: Path, preset: str | None, *layers: Settings, progress: Progress | None = None
) -> Document:
    """Makes the fork, with the source's settings under the given ones, and returns its record.

    It only reads the source, so a cycle may be running there. The fork opens only once it is whole.
    """
    if target.is_relative_to(source.path) or Record.read(target):
        where = "already holds a workspace" if Record.read(target) else "is inside the source"
        raise ProwlError(f"{target} {where}. Name a new folder with --workspace.")
    if not (agents := BaseAgentsResult.find(source, cycles.BASE)):
        raise ProwlError(f"{source.path} has no models to start from yet. Run it first.")
    choices = _with_own_schedule(source.record.choices, preset, layers)
    config, simulator = choices.resolve(), _simulator_changes(source.record.choices, choices)
    if config.offline != (source.world_name == NO_REFERENCE) and (config.offline or agents.skipped):
        raise ConfigError(f"A fork of {source.path} can't have world.name={config.world.name}. Start a new workspace.")
    if not config.offline and budget.total(config) < (least := config.cycles * budget.MIN_CYCLE):
        raise ConfigError(f"With cycles={config.cycles}, a fork needs at least budget.real_steps={least}.")
    program = None if config.offline else _try_world(source, config)
    repay = _repaying(source, config)

    kept = choices.to_save()
    preparing.pass_on_password(config, kept.resolve())
    same_store = config.store.url == source.plain_config.store.url
    record = replace(
        source.record,
        id=Record.new_id(),
        store=source.record.store if same_store else preparing.store_kind(config.store.url),
        code_folder=str(preparing.code_folder(source.path, config)),
        preset=kept.preset,
        settings=kept.settings or {},
    )
    with preparing.locked(target), ExitStack() as stack:
        made = Workspace(target, record, stack)
        made.create_registry()
        with unfinished.making(made):
            inherited = inheriting.inherit(source, made, simulator, program, progress, repay)
            if record.store == "s3":
                made.store.sign(made.home)
    return {"workspace": str(target), "budget": None if config.offline else budget.total(config), **asdict(inherited)}


def _simulator_changes(before: Choices, after: Choices) -> list[str]:
    """Describes the world's settings that differ, and refuses a change that the inherited weights can't follow."""
    old, new, found = before.shown(), after.shown(), []
    for key in (key for key in FIXED if old[key] != new[key]):
        if key.startswith(_KEPT):
            raise ConfigError(f"A fork keeps its source's {key}, which is {old[key]}: its models depend on that.")
        if key == "world.kwargs":
            names = (name for name in new[key] if name not in old[key] or old[key][name] != new[key][name])
            found += [f"{key}.{name}={new[key][name]} (was {old[key].get(name, 'unset')})" for name in names]
        elif key == "world.variants":
            changed = contradicting(before.resolve().world, after.resolve().world)
            found += [f"{key}.{name}={new[key][name]} (was {old[key].get(name, 'unset')})" for name in changed]
        elif key.startswith("world.") and key != "world.reward":  # The inherited episodes are paid afresh.
            found.append(f"{key}={new[key]} (was {old[key]})")
    return found


def _repaying(source: Workspace, config: Config) -> Callable[[Episode], Episode] | None:
    """Returns what gives an inherited episode the fork's reward, unless both workspaces use the simulator's own."""
    if not (config.world.reward or source.plain_config.world.reward):
        return None
    if inbox.imports(source):
        raise ConfigError(f"{source.path} has imported episodes, which have no infos to work out world.reward from.")
    function = load_reward(config.world.reward, preparing.code_folder(source.path, config))
    spec = WorldSpec.from_json(CapturesResult.of(source, cycles.BASE).spec)
    return partial(with_reward, spec, function=function)


def _try_world(source: Workspace, config: Config) -> str | None:
    """Checks that the inherited models fit the fork's reference, and returns its version if it is compiled."""
    old = WorldSpec.from_json(CapturesResult.of(source, cycles.BASE).spec)
    with open_world(source.path, config) as reference:
        if not old.same_layout(reference.spec):
            raise ConfigError(
                f"The models of {source.path} don't fit this world: {_difference(old, reference.spec)}. "
                "Start a new workspace with `prowl run`."
            )
        return reference.name if config.world.name.startswith(COMPILED) else None


def _difference(old: WorldSpec, new: WorldSpec) -> str:
    """Names the first way in which two worlds' agents, spaces or entities differ."""
    if list(old.role_of) != list(new.role_of):
        return f"its agents are {list(new.role_of)}, and were {list(old.role_of)}"
    for agent, role in old.role_of.items():
        now = new.role_of[agent]
        for what, pair in (
            ("observation", (role.observations, now.observations)),
            ("action", (role.actions, now.actions)),
        ):
            if pair[0] != pair[1]:
                return space_difference(f"the {what} space of {agent!r}", *pair)
    if old.variant_inputs != new.variant_inputs:
        inputs = (", ".join(spec.variant_inputs) or "nothing" for spec in (new, old))
        return "its variants differ in {}, and the models know of {}".format(*inputs)
    was, is_now = ([entity.name for entity in spec.entities] for spec in (old, new))
    if was != is_now:
        return f"its entities are {is_now}, and were {was}"
    kinds = [kind.name for kind in new.kinds if kind not in old.kinds] or [kind.name for kind in old.kinds]
    return f"the properties or the view of {', '.join(kinds)} differ"
