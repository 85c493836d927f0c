"""Serves one WebSocket. Whatever its client does or fails to do, it holds up no other."""

import asyncio
import time
from contextlib import suppress

from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from infra.errors import Refused
from prowl.errors import EXPECTED
from prowl.web.play.messages import FROM_CLIENT, Input, Received
from prowl.web.play.options import MAX_MESSAGE_BYTES, MAX_MESSAGES_PER_S
from prowl.web.play.room import Client, Room

WINDOW = 4  # With this many frames unacknowledged, only the newest waits to be sent.
POLICY = 1008  # This is the WebSocket close code for a refusal.
_REPORT_EVERY_S = 3
_MAX_REASON_BYTES = 120


class Connection:
    """Sends a client the room's frames, and passes its keys and reports back."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket, self._loop, self._wake = socket, asyncio.get_running_loop(), asyncio.Event()
        self._waiting: tuple[str, bytes] | None = None
        self._dismissal: str | None = None
        self._reporting = asyncio.Event()  # This is set from a press until its report is saved.
        self._in_flight, self._reported = 0, -float("inf")
        self._allowance, self._counted = float(MAX_MESSAGES_PER_S), time.monotonic()

    def offer(self, round_message: str, frame: bytes) -> None:
        self._waiting = round_message, frame
        self._wake_sender()

    def dismiss(self, reason: str) -> None:
        self._dismissal = reason
        self._wake_sender()

    async def serve(self, room: Room, seat: str, plays: bool, key: str) -> None:
        """Returns when the client goes, and raises the reason for any other ending."""
        guest = room.join(self, seat, plays, key)
        works = self._send(), self._receive(room, guest), self._save_reports(room, guest)
        tasks = [asyncio.create_task(work) for work in works]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with suppress(WebSocketDisconnect):
                done.pop().result()
        finally:
            room.leave(guest)
            for task in tasks:
                task.cancel()

    def _wake_sender(self) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            self._loop.call_soon_threadsafe(self._wake.set)

    async def _send(self) -> None:
        announced, sent = None, None
        while self._dismissal is None:
            if (newest := self._waiting) and newest is not sent and self._in_flight < WINDOW:
                sent, self._in_flight = newest, self._in_flight + 1
                if newest[0] is not announced:
                    await self._socket.send_text(announced := newest[0])
                await self._socket.send_bytes(newest[1])
            await self._wake.wait()
            self._wake.clear()
        raise Refused(self._dismissal)

    async def _receive(self, room: Room, guest: Client) -> None:
        while (event := await self._socket.receive())["type"] == "websocket.receive":
            self._count()
            text = event.get("text")
            if text is None or len(text.encode()) > MAX_MESSAGE_BYTES:
                raise Refused(f"A message is JSON text of at most {MAX_MESSAGE_BYTES:,} bytes.")
            try:
                message = FROM_CLIENT.validate_json(text)
            except ValidationError as error:
                raise Refused(f"That message is malformed ({error.errors()[0]['type']}).") from None
            if isinstance(message, Input):
                room.press(guest, message.held, message.serial)
            elif isinstance(message, Received):
                self._in_flight = max(0, self._in_flight - 1)
                self._wake.set()
            elif self._reporting.is_set():
                await self._socket.send_json({"type": "reported", "error": "Your last report is still being saved."})
            else:
                self._reporting.set()

    def _count(self) -> None:
        before, self._counted = self._counted, time.monotonic()
        self._allowance = min(self._allowance + (self._counted - before) * MAX_MESSAGES_PER_S, MAX_MESSAGES_PER_S) - 1
        if self._allowance < 0:
            raise Refused(f"The limit is {MAX_MESSAGES_PER_S} messages a second.")

    async def _save_reports(self, room: Room, guest: Client) -> None:
        """This runs beside `_receive`, so that keys and frames go on while the store is slow."""
        while await self._reporting.wait():
            try:
                if time.monotonic() - self._reported < _REPORT_EVERY_S:
                    raise Refused("Your last report covers that.")
                answer = await run_in_threadpool(room.report, guest)
                self._reported = time.monotonic()
            except EXPECTED as error:
                answer = {"error": str(error)}
            self._reporting.clear()
            await self._socket.send_json({"type": "reported", **answer})


async def refuse(socket: WebSocket, reason: str) -> None:
    with suppress(RuntimeError, WebSocketDisconnect):  # The client has gone already.
        await socket.close(POLICY, reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore"))
