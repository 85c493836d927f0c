"""This is the command `prowl play`."""

import signal
import threading
import time
from pathlib import Path
from typing import Annotated

import typer

from prowl import paths
from prowl.cli.options import Overrides, PresetOption, WorkspaceOption
from prowl.errors import ProwlError
from prowl.web.play.options import MAX_RATE, MIN_RATE, PlayOptions

_DEFAULT = PlayOptions()


def play(
    overrides: Overrides = None,
    train: Annotated[bool, typer.Option("--train", help="First train what is missing, renderer included.")] = False,
    preset: PresetOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = paths.PLAY_PORT,
    host: Annotated[str, typer.Option(help="Where it listens. Beyond loopback it needs a token.")] = "127.0.0.1",
    rate: Annotated[
        float | None,
        typer.Option(min=MIN_RATE, max=MAX_RATE, help="Ticks a second. By default, the world's own, up to 10."),
    ] = None,
    round_steps: Annotated[int | None, typer.Option(min=1, help="Ticks until a new round begins.")] = None,
    agents: Annotated[str, typer.Option(metavar="REF", help="Who fills the empty seats.")] = _DEFAULT.agents,
    diagram: Annotated[bool, typer.Option("--diagram", help="Show the state, and no generated frames.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Play with the agents, live, in the champion learned world."""
    path = paths.workspace_path(workspace)
    if not agents.startswith("agents@"):
        raise ProwlError(f"--agents takes a version of the agents, such as agents@v1, and {agents!r} isn't one.")
    if (overrides or preset) and not train:
        raise ProwlError("Settings and --preset are for training: add --train.")
    if train:
        from prowl.web.serving import listen

        listen(host, port, "--port").close()  # a taken port shouldn't come to light after the wait
        train_missing(path, preset, overrides, renderer=not diagram)
    elif not (path / paths.MARKER).exists():
        raise ProwlError(f"There is no workspace in {path}. `prowl play --train` trains one.")
    from prowl.web.play_server import serve

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with serve(path, host, port, PlayOptions(rate, round_steps, agents, diagram)) as link:
            print(f"Play: {link}", "Ctrl-C stops it.", sep="\n", flush=True)
            threading.Event().wait()
    except KeyboardInterrupt:
        print("Stopped.")


def train_missing(path: Path, preset: str | None, overrides: list[str] | None, renderer: bool) -> None:
    """Finishes the workspace's run, and trains a renderer if there is none and the world gives frames."""
    from prowl.cli import launch

    chosen = launch.choices(path, preset, None, overrides)
    with launch.watched_runtime(path, chosen, "The same command resumes.") as (runtime, terminal):
        from prowl.operations import running
        from prowl.web.play.waiting import in_words, seconds_left
        from world_model.renderer.drawn.framing import Framing

        def lacks_renderer() -> bool:
            return renderer and running.lacks_renderer(runtime)

        if renderer and not runtime.config.offline and runtime.reference.camera:
            Framing(runtime.reference.spec, runtime.reference.camera)  # a bad one is refused before the wait
        expected, started = seconds_left(runtime, lacks_renderer()), time.monotonic()

        def after_cycle(cycle: int) -> None:
            if 0 < (left := seconds_left(runtime, lacks_renderer())) < expected:
                pace = (time.monotonic() - started) / (expected - left)
                terminal.tell(f"Cycle {cycle} is complete. {in_words(left * pace, measured=True)}")

        if expected:
            terminal.tell(in_words(expected, measured=False))
        running.run_cycles(runtime, after_cycle=after_cycle)
        if renderer:
            running.ensure_renderer(runtime)
