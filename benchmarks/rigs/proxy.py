"""A proxy on loopback stands before a real S3 server, and refuses the requests that a rule picks."""

import http.client
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from infra.ports import LOOPBACK


@dataclass(frozen=True)
class Refusal:
    """This is an error as S3 sends it. Without a code it is plain text, as a load balancer sends it."""

    status: int
    code: str | None = None


THROTTLES = (Refusal(503, "SlowDown"), Refusal(429, "TooManyRequests"), Refusal(400, "RequestTimeout"), Refusal(429))
Rule = Callable[[BaseHTTPRequestHandler], Refusal | None]


class S3Proxy(ThreadingHTTPServer):
    """Use it in a `with`. It passes the Host header on, so the real server still checks every signature."""

    def __init__(self, upstream_port: int) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.upstream_port, self.endpoint = upstream_port, f"http://{LOOPBACK}:{self.server_port}"
        self.rule: Rule | None = None
        self.refused = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: S3Proxy

    def _answer(self) -> None:
        body, rule = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.rule
        if refusal := rule and rule(self):
            self.server.refused += 1
            text = f"<Error><Code>{refusal.code}</Code></Error>" if refusal.code else "Try again later."
            kind = "application/xml" if refusal.code else "text/plain"
            return self._send(refusal.status, {"Content-Type": kind, "Content-Length": str(len(text))}, text.encode())
        with closing(http.client.HTTPConnection(LOOPBACK, self.server.upstream_port, timeout=30)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            headers = {name: value for name, value in response.getheaders() if name.lower() != "transfer-encoding"}
            self._send(response.status, headers, response.read())

    def _send(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _answer
