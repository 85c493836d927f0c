"""The FastAPI application, and running it in a thread."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from infra.errors import Busy, NotFound, Refused, ServiceError
from prowl.console import failure_routes, model_routes
from prowl.console.guard import Guard
from prowl.console.source import NoWorkspaceYet, Source
from prowl.errors import EXPECTED

_STATUS = ((NotFound, 404), (Refused | Busy, 409), (ServiceError, 503))


def create_app(path: Path, stack: ExitStack, token: str | None = None, dagster_url: str | None = None) -> FastAPI:
    app = FastAPI(title="Prowl console", docs_url=None, redoc_url=None, openapi_url=None)
    app.state.source = Source(path, stack)
    app.add_middleware(Guard, token=token)
    for kind in (*EXPECTED, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.include_router(failure_routes.router)
    app.include_router(model_routes.router)
    app.get("/api/links")(lambda: {"dagster": dagster_url})
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _explain(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return JSONResponse({"error": "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())}, 422)
    status = next((code for kind, code in _STATUS if isinstance(error, kind)), 400)
    return JSONResponse({"error": str(error), "empty": isinstance(error, NoWorkspaceYet)}, status)


@contextmanager
def serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    """`listener` is already listening, so requests wait for the server and are never refused."""
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=3)
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(10)
