"""Builds the FastAPI application, and runs it in a thread."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, WebSocket
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from infra.errors import Busy, NotFound, Refused, ServiceError
from prowl.errors import EXPECTED
from prowl.web.console import failure_routes, model_routes, pattern_routes, play_routes
from prowl.web.console.guard import Guard
from prowl.web.console.source import NoWorkspaceYet, Source
from prowl.web.play.options import MAX_MESSAGE_BYTES, PlayOptions

_STATUS = ((NotFound, 404), (Refused | Busy, 409), (ServiceError, 503))


def create_app(
    path: Path,
    stack: ExitStack,
    token: str | None = None,
    dagster_url: str | None = None,
    *,
    play: PlayOptions | None = None,
    play_only: bool = False,
) -> FastAPI:
    """Builds the console of the workspace in `path`. With `play_only`, it serves the game and nothing else."""
    app = FastAPI(title="Prowl console", docs_url=None, redoc_url=None, openapi_url=None)
    app.state.source = Source(path, stack)
    app.state.rooms = play_routes.RoomProvider(app.state.source, stack, play or PlayOptions())
    app.add_middleware(Guard, token=token)
    for kind in (*EXPECTED, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    for routes in (play_routes,) if play_only else (play_routes, failure_routes, pattern_routes, model_routes):
        app.include_router(routes.router)
    app.get("/api/links")(lambda: {"dagster": dagster_url, "play_only": play_only})
    app.add_api_websocket_route("/{path:path}", _no_socket)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


async def _no_socket(socket: WebSocket) -> None:
    await socket.close()


def _explain(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return JSONResponse(
            {"error": "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())}, 422
        )
    status = next((code for kind, code in _STATUS if isinstance(error, kind)), 400)
    return JSONResponse({"error": str(error), "empty": isinstance(error, NoWorkspaceYet)}, status)


@contextmanager
def serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    """`listener` is already listening, so requests wait for the server and are never refused."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        timeout_graceful_shutdown=3,
        ws="websockets-sansio",
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=3,
        ws_ping_timeout=7,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(10)
