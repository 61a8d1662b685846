"""A read-only HTTP server in threads, with bounds on its connections and on the time of each."""

import logging
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from railwright.watch.plane.addresses import Address

MOST_CONNECTIONS, CONNECTION_S = 32, 15.0

_log = logging.getLogger("railwright.watch")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Response:
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    code: int = 200


Routes = Mapping[str, Callable[[Mapping[str, str]], Response]]
"""By path, a function of the query."""

Secure = Callable[[socket.socket], ssl.SSLSocket]
"""It shakes hands, and raises OSError for a client that may not look."""


@contextmanager
def serving_http(
    host: str, port: int, routes: Routes, secure: Secure | None = None, connection_s: float = CONNECTION_S
) -> Iterator[int]:
    """Gives the port. Raises OSError if it cannot listen."""
    with _Server(host, port, routes, secure, connection_s) as server:
        threading.Thread(target=server.serve_forever, name="web", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, host: str, port: int, routes: Routes, secure: Secure | None, limit_s: float) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.routes, self.secure, self._limit_s = routes, secure, limit_s
        self._deadlines_s: dict[socket.socket, float] = {}
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, _: Any) -> bool:
        if len(self._deadlines_s) >= MOST_CONNECTIONS:
            return False
        self._deadlines_s[request] = time.monotonic() + self._limit_s
        return True

    def finish_request(self, request: Any, client: Any) -> None:
        if self.secure is None:
            return super().finish_request(request, client)
        # TLS takes over the socket that it is given, and this one must stay for the deadline.
        with request.dup() as twin, self.secure(twin) as secured:
            return super().finish_request(secured, client)

    def shutdown_request(self, request: Any) -> None:
        self._deadlines_s.pop(request, None)
        super().shutdown_request(request)

    def service_actions(self) -> None:
        """A timeout on each read would let a client stay for ever, by sending a byte at a time."""
        for request, deadline_s in self._deadlines_s.copy().items():
            if time.monotonic() > deadline_s:
                with suppress(OSError):
                    request.shutdown(socket.SHUT_RDWR)

    def handle_error(self, *_: Any) -> None:
        if not isinstance(error := sys.exception(), OSError):  # which is a client that left or was refused
            _log.warning("A request for the page failed: %r", error)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    server_version, sys_version = "railwright", ""

    def do_GET(self) -> None:
        response = self._response()
        self.send_response(response.code)
        own = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(response.body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, *_: Any) -> None:
        pass

    def _response(self) -> Response:
        try:
            url, host = urlsplit(self.path), urlsplit(f"//{self.headers.get('Host', '')}").hostname
            query = dict(parse_qsl(url.query, max_num_fields=8))
        except ValueError:
            return Response(b"That is not a URL.\n", code=400)
        # A site that points its own name at 127.0.0.1 could otherwise read this through a browser.
        if self.server.secure is None and not Address(host or "", 0).is_loopback:
            return Response(b"Ask for localhost, or for a loopback address.\n", code=421)
        if url.path not in self.server.routes:
            return Response(b"There is / and /metrics.\n", code=404)
        try:
            return self.server.routes[url.path](query)
        except TimeoutError:
            return Response(b"The controller is too busy to answer.\n", code=503)
