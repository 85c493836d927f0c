"""These routes serve the lobby, the reports and the socket of live play."""

import threading
from contextlib import ExitStack
from functools import partial

from fastapi import APIRouter, Request, WebSocket
from starlette.concurrency import run_in_threadpool

from infra.errors import Refused
from infra.registry.tables import Document
from prowl.errors import EXPECTED
from prowl.mining.confirmed import reports
from prowl.web.console.guard import SUBPROTOCOL
from prowl.web.console.source import Source, WorkspaceArg
from prowl.web.play.connection import Connection, refuse
from prowl.web.play.options import MAX_CONNECTIONS, PlayOptions
from prowl.web.play.room import Room
from prowl.workspace import Workspace

router = APIRouter(prefix="/api/play")


class RoomProvider:
    """Opens the room when it is first wanted, as there may be nothing to play until then."""

    def __init__(self, source: Source, stack: ExitStack, options: PlayOptions) -> None:
        self._source, self._stack, self._options, self._lock = source, stack, options, threading.Lock()
        self._room: Room | None = None
        self._workspace_id = ""  # The folder may be emptied and used for another workspace.
        self.connections = 0

    def room(self) -> Room:
        with self._lock:
            workspace = self._source.workspace()
            if self._room and self._workspace_id != workspace.record.id:
                self._room.close()
                self._room = None
            if self._room is None:
                self._room = Room(partial(self._same, workspace), self._options)
                self._workspace_id = workspace.record.id
                self._stack.callback(self._room.close)
            return self._room

    def _same(self, opened: Workspace) -> Workspace:
        if (now := self._source.workspace()).record.id != opened.record.id:
            raise Refused("This game's workspace has been replaced. Load the page again.")
        return now


@router.get("")
def lobby(request: Request) -> Document:
    return request.app.state.rooms.room().lobby()


@router.get("/reports")
def recent_reports(workspace: WorkspaceArg) -> list[Document]:
    return reports.listing(workspace)


@router.websocket("/socket")
async def play(socket: WebSocket, seat: str | None = None, watch: str = "", key: str = "") -> None:
    """Serves one client. The socket is accepted before any refusal, whose reason a browser would otherwise hide."""
    rooms: RoomProvider = socket.app.state.rooms
    await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope.get("subprotocols", ()) else None)
    if rooms.connections >= MAX_CONNECTIONS:
        return await refuse(socket, f"The game is full: the limit is {MAX_CONNECTIONS} connections.")
    rooms.connections += 1
    try:
        room = await run_in_threadpool(rooms.room)
        await Connection(socket).serve(room, seat or watch or room.seats[0], bool(seat), key)
    except EXPECTED as error:
        await refuse(socket, str(error))
    finally:
        rooms.connections -= 1
