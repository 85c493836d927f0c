"""Decides who may talk to the console."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 16 * 1024
SUBPROTOCOL = "prowl"
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    """Without a token, the Host must be loopback, which stops DNS rebinding. With one, the API needs it.

    The pages' own files hold no data, and are served without it. Other sites' pages are always refused
    by their Origin, and a body must be small JSON.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] in ("http", "websocket") else None
        if refusal and scope["type"] == "websocket":
            return await send({"type": "websocket.close"})  # Before the handshake, this is a 403.
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._token and not is_loopback(_hostname(host)):
            return (
                403,
                "The console answers only to localhost. To serve other names, start it with --console-host or --host.",
            )
        if origin is not None and origin.partition("://")[2] != host:
            return 403, "Requests from other sites are refused."
        if self._token and scope["path"].startswith("/api/") and not _has_token(scope, headers, self._token):
            return 401, "This server needs its token. Open the link that `prowl up` or `prowl play` printed."
        if scope.get("method", "GET") not in ("GET", "HEAD"):
            if not headers.get("content-type", "").startswith("application/json"):
                return 415, "Send JSON."
            length = headers.get("content-length", "")
            if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
                return 413, f"A request needs a Content-Length of at most {MAX_BODY_BYTES:,} bytes."
        return None


def _has_token(scope: Scope, headers: Headers, token: str) -> bool:
    """A browser can't set a header on a WebSocket, and an address may be logged, so there it is a subprotocol."""
    offers = [(headers.get("authorization", "").removeprefix("Bearer "), token)]
    offers += [(protocol, f"token.{token.encode().hex()}") for protocol in scope.get("subprotocols", ())]
    return any(hmac.compare_digest(given.encode(), wanted.encode()) for given, wanted in offers)


def _hostname(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
