"""This benchmark measures how often a description compiles to a world that runs, and to one that is right."""

import random
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
import yaml

from benchmarks.common.reports import emit_figures
from benchmarks.compile.recorded_steps import record_table
from infra.registry.tables import Document
from prowl import paths
from prowl.captures.names import key
from prowl.cli import launch
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption
from prowl.compiling import inputs, loop
from prowl.compiling.client import Client
from prowl.compiling.endpoint import EndpointError
from prowl.config.schema import Config
from prowl.errors import ProwlError
from prowl.progress import to_stderr
from prowl.worlds.compiled.declaration import State
from prowl.worlds.compiled.program import Program, brief
from prowl.worlds.compiled.sandbox import ProgramFault

if TYPE_CHECKING:
    from prowl.compiling.grounding import GroundTruth

_EPISODES = 60


def command(
    overrides: Overrides = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this description. It may be repeated.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, max=64, help="Descriptions to compile at once.")] = 1,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    steps: Annotated[int, typer.Option(min=0, max=10**5, help="Recorded steps to ground each one in.")] = 0,
    development: Annotated[bool, typer.Option(help="Use the ten that the compiler is developed on.")] = False,
) -> None:
    """Compile ten descriptions with the configured language model, and check them against hidden behaviour."""
    if not set(only or ()) <= set(tasks(development)):
        raise ProwlError(f"--only takes {', '.join(tasks(development))}.")
    config = launch.choices(paths.workspace_path(workspace), None, None, overrides).resolve()
    report = measure(config, only or tasks(development), jobs, to_stderr, steps, development)
    to_stderr(f"The model was {report['model']}.")
    emit_figures("compile", report.pop("figures"), as_json, **report)


def tasks(development: bool = False) -> dict[str, dict[str, str]]:
    file = "development.yaml" if development else "descriptions.yaml"
    return yaml.safe_load(resources.files(__package__).joinpath(file).read_text())


def measure(
    config: Config,
    names: Iterable[str],
    jobs: int,
    tell: Callable[[str], None],
    steps: int = 0,
    development: bool = False,
) -> Document:
    """Without repair is each compilation's first candidate, and with repair the one that it kept.

    With `steps`, each is grounded in so many steps of random play in its hidden program.
    """
    chosen = {name: tasks(development)[name] for name in names}
    grounds = {name: _ground(task["behaviour"], steps, config) for name, task in chosen.items() if steps}
    clients = {name: Client(config.llm, config.seed, tell) for name in chosen}

    def attempt(name: str) -> Document:
        try:
            outcome = loop.compile_world(
                clients[name],
                chosen[name]["description"],
                "",
                config.compile,
                grounds.get(name),
                lambda line: tell(f"{name}: {line}"),
            )
        except EndpointError as error:
            if not clients[name].tokens:  # the endpoint's fault, and not the model's
                raise
            return {"name": name, **{side: {"runs": False, "difference": str(error)} for side in ("first", "kept")}}
        sides = {"first": outcome.trail[0], "kept": outcome.best}
        scored = {side: _scored(candidate, chosen[name]["behaviour"]) for side, candidate in sides.items()}
        tell(f"{name}: {scored['kept']['difference'] or 'right'}")
        return {
            "name": name,
            **scored,
            "repairs": len(outcome.trail) - 1,
            "notes": outcome.notes,
            "problems": [problem.message for problem in outcome.best.problems],
            "rules": outcome.specification and outcome.specification.rules,
            "source": outcome.best.source,
        }

    with ThreadPoolExecutor(jobs) as threads:
        try:
            rows = list(threads.map(attempt, chosen))
        finally:
            threads.shutdown(cancel_futures=True)
    figures: dict[str, float] = {"descriptions": len(rows), "tokens": sum(client.tokens for client in clients.values())}
    for side, ending in (("first", "_without_repair"), ("kept", "")):
        for name in ("runs", "right", "passes_fixed_checks", "accepted", "right_and_accepted", "accepted_but_wrong"):
            figures[name + ending] = sum(bool(row[side].get(name)) for row in rows) / len(rows)
    return {"figures": figures, "model": next(iter(clients.values())).answered_as, "worlds": rows}


def _ground(behaviour: str, steps: int, config: Config) -> "GroundTruth":
    with TemporaryDirectory() as folder:
        return inputs.ground_in(record_table(behaviour, steps, Path(folder)), config.mining.tolerance, lambda *_: None)


def _scored(candidate: loop.Candidate, behaviour: str) -> Document:
    found = difference(candidate.source, behaviour)
    return {
        "runs": bool(candidate.trial.played),
        "right": found is None,
        "passes_fixed_checks": not candidate.trial.problems,
        "accepted": candidate.passed,
        "right_and_accepted": candidate.passed and found is None,
        "accepted_but_wrong": candidate.passed and found is not None,
        "difference": found,
    }


def difference(source: str, behaviour: str) -> str | None:
    """Describes the first difference in a state, a reward or an ending.

    It forgives spelling, and properties that the program adds.
    """
    try:
        with closing(Program(source)) as ours, closing(Program(behaviour)) as truth:
            return _in_play(ours, truth)
    except ProgramFault as fault:
        return f"It failed in {fault}"


def _in_play(ours: Program, truth: Program) -> str | None:
    declared, draws = truth.declaration, random.Random(0)
    spellings = {
        key(agent): (agent, {key(item): item for item in own}) for agent, own in ours.declaration.actions.items()
    }
    if {name: set(own) for name, (_, own) in spellings.items()} != {
        key(name): set(map(key, own)) for name, own in declared.actions.items()
    }:
        return (
            f"Its agents and actions are {brief({name: list(own) for name, own in ours.declaration.actions.items()})}."
        )
    for episode in range(_EPISODES):
        theirs, mine = truth.reset(episode), ours.reset(episode)
        if not _agrees(mine, theirs):
            return f"It starts at {brief(mine)}."
        habits = {agent: [draws.random() ** 2 for _ in own] for agent, own in declared.actions.items()}
        for step in range(declared.max_steps):
            actions = {agent: draws.choices(list(own), habits[agent])[0] for agent, own in declared.actions.items()}
            real = truth.step(theirs, actions, step)
            made = ours.step(
                mine,
                {spellings[key(name)][0]: spellings[key(name)][1][key(action)] for name, action in actions.items()},
                step,
            )
            ends = [
                world.done or step + 1 >= program.declaration.max_steps
                for world, program in ((made, ours), (real, truth))
            ]
            if (
                not _agrees(made.after, real.after)
                or not _agrees({"": made.rewards}, {"": real.rewards})
                or ends[0] != ends[1]
            ):
                return f"In step {step + 1}: {made} The right step: {real}"
            theirs, mine = real.after, made.after
            if real.done:
                break
    return None


def _agrees(mine: State, theirs: State) -> bool:
    found = {(key(name), key(label)): value for name, own in mine.items() for label, value in own.items()}
    return all(
        found.get((key(name), key(each))) == value for name, own in theirs.items() for each, value in own.items()
    )
