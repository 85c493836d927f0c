"""`prowl play` serves the play page and nothing else, so that its link can't promote a version."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prowl.web.console.app import create_app, serving
from prowl.web.play.options import PlayOptions
from prowl.web.serving import listen, token_for, url_of

TOKEN_VARIABLE = "PROWL_PLAY_TOKEN"  # This isn't the console's token, because players pass it on.


@contextmanager
def serve(path: Path, host: str, port: int, options: PlayOptions) -> Iterator[str]:
    """Yields the link, once the game has loaded."""
    with listen(host, port, "--port") as listener, ExitStack() as stack:
        token, shown = token_for(host, TOKEN_VARIABLE)
        app = create_app(path, stack, token, play=options, play_only=True)
        app.state.rooms.room()
        with serving(app, listener):
            yield f"{url_of(host, listener.getsockname()[1])}/{shown or '#/play'}"
