"""Posts each change of an alert, in order, from a thread of its own."""

import base64
import html
import json
import logging
import random
import socket
import threading
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import unquote, urlsplit

from railwright.errors import bad_input
from railwright.files.plain import public_fields
from railwright.watch.monitor.alerts import Alert, Change
from railwright.watch.views.wording import one_line, shortened, some

VERSION = 1
OUTCOMES = ("delivered", "failed", "dropped")

_log = logging.getLogger("railwright.watch")


@dataclass(frozen=True)
class Limits:
    queued: int = 1000
    attempts: int = 10
    attempt_s: float = 10.0
    first_pause_s: float = 1.0
    longest_pause_s: float = 60.0


@dataclass(frozen=True)
class Target:
    is_https: bool
    host: str
    port: int
    # A chat service's URL is its password.
    path: str = field(repr=False)
    authorization: str = field(repr=False)


def read_target(url: str) -> Target:
    """Its errors never quote the URL."""
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        is_plain = url.isascii() and url.isprintable() and " " not in url
        if is_plain and parts.scheme in ("http", "https") and parts.hostname:
            is_https, login = parts.scheme == "https", f"{parts.username}:{parts.password or ''}"
            return Target(
                is_https,
                parts.hostname.encode("idna").decode(),
                parts.port or (443 if is_https else 80),
                (parts.path or "/") + (f"?{parts.query}" if parts.query else ""),
                f"Basic {base64.b64encode(unquote(login).encode()).decode()}" if parts.username else "",
            )
    raise bad_input(
        "that is not an HTTP URL", "--webhook", "Write it like https://chat.example.com/hooks/KEY"
    )


def message(kind: str, alert: Alert, is_simulated: bool) -> bytes:
    text = f"{kind.capitalize()} {alert.severity}: {shortened(alert.where)} [{alert.rule}]."
    if kind != "cleared":
        text += f" {alert.summary}" + (f" Jobs hit: {some(alert.jobs)}." if alert.jobs else "")
    # A name must not become a link or call a whole channel: <!channel>, @all, [text](address).
    text = html.escape(one_line(text), quote=False).replace("@", "@\u200b").replace("](", "] (")
    body = {
        "version": VERSION,
        "text": f"Simulated. {text}" if is_simulated else text,
        "event": kind,
        "is_simulated": is_simulated,
        "alert": public_fields(alert),
    }
    return json.dumps(body).encode()


class Webhook:
    def __init__(self, target: Target, limits: Limits | None = None) -> None:
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self._target, self._limits = target, limits or Limits()
        self._queue: deque[tuple[str, Alert, bool]] = deque(maxlen=self._limits.queued)
        self._news, self._closed = threading.Condition(), threading.Event()
        threading.Thread(target=self._run, name="webhook", daemon=True).start()

    @property
    def queued(self) -> int:
        return len(self._queue)

    def offer(self, changes: Sequence[Change], is_simulated: bool) -> None:
        """It never waits for the network. When the queue is full the oldest go."""
        with self._news:
            self.outcomes["dropped"] += max(0, len(self._queue) + len(changes) - self._limits.queued)
            self._queue.extend((change.kind, change.alert, is_simulated) for change in changes)
            self._news.notify()

    def close(self) -> None:
        self._closed.set()
        with self._news:
            self._news.notify()

    def _run(self) -> None:
        while True:
            with self._news:
                self._news.wait_for(lambda: self._queue or self._closed.is_set())
                if self._closed.is_set():
                    return
                news = self._queue.popleft()
            trouble = self._deliver(message(*news))
            if trouble:
                _log.warning("The webhook at %s did not take an alert: %s", self._target.host, trouble)
            self.outcomes["failed" if trouble else "delivered"] += 1

    def _deliver(self, body: bytes) -> str:
        """What went wrong, if anything."""
        limits, trouble, pause_s = self._limits, "", 0.0
        for attempt in range(limits.attempts):
            if self._closed.wait(pause_s):
                break
            pause_s = min(limits.longest_pause_s, limits.first_pause_s * 2**attempt) * random.uniform(0.5, 1)
            try:
                code, retry_after = self._post(body)
            except (OSError, HTTPException, ValueError) as error:
                trouble = type(error).__name__  # its words may quote the URL
                continue
            if 200 <= code < 300:
                return ""
            trouble = f"HTTP {code}" + (", and redirects are not followed" if 300 <= code < 400 else "")
            if code < 500 and code not in (408, 429):
                break
            if retry_after.isdecimal():
                pause_s = max(pause_s, min(limits.longest_pause_s, float(retry_after)))
        return trouble

    def _post(self, body: bytes) -> tuple[int, str]:
        target, limit_s = self._target, self._limits.attempt_s
        headers = {"Content-Type": "application/json", "User-Agent": "railwright"}
        if target.authorization:
            headers["Authorization"] = target.authorization
        connect = HTTPSConnection if target.is_https else HTTPConnection
        with closing(connect(target.host, target.port, timeout=limit_s)) as connection:
            connection.connect()
            # The timeout is for each read, which an answer that trickles in would never reach.
            timer = threading.Timer(limit_s, _cut, [connection.sock])
            timer.daemon = True
            timer.start()
            try:
                connection.request("POST", target.path, body, headers)
                with connection.getresponse() as response:
                    return response.status, response.getheader("Retry-After", "")
            finally:
                timer.cancel()


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
