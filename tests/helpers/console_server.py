"""Serves the console from the test's own process."""

import socket
from contextlib import ExitStack, contextmanager

from prowl.web.console.app import create_app, serving

TOKEN = "sesame"


@contextmanager
def console_at(workspace, token=TOKEN, **options):
    """Yields the address of the console."""
    with (
        ExitStack() as stack,
        socket.create_server(("127.0.0.1", 0)) as listener,
        serving(create_app(workspace, stack, token, **options), listener),
    ):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"


def visit(page, address, path=""):
    """Opens a page as a link with the token does."""
    page.goto(f"{address}#token={TOKEN}&page={path}")
    return page


def overflows(page):
    """Says whether the page is wider than its window."""
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
