"""The hook's connection to its agent. Nothing here waits."""

import json
import socket
from pathlib import Path
from typing import Any

from railwright.watch.jobs.messages import short_address

_MOST_RECEIVED_BYTES = 1 << 24


class Line:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._socket: socket.socket | None = None
        self._unsent = self._received = b""

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    def send(self, message: dict[str, Any]) -> bool:
        """Whether it is on its way. It is not while the agent is away, or has yet to take the last one."""
        try:
            if self._socket is None:
                self._socket = socket.socket(socket.AF_UNIX)
                self._socket.setblocking(False)
                with short_address(self._path) as address:
                    self._socket.connect(address)
            self._flush(self._socket)
            if self._unsent:
                return False
            self._unsent = json.dumps(message, separators=(",", ":")).encode() + b"\n"
            self._flush(self._socket)
        except OSError:
            self.close()
            return False
        return True

    def receive(self) -> Any:
        """The agent's latest new message, or None."""
        try:
            while self._socket and len(self._received) < _MOST_RECEIVED_BYTES:
                if not (data := self._socket.recv(1 << 16)):
                    break
                self._received += data
        except BlockingIOError:
            *lines, self._received = self._received.split(b"\n")
            return json.loads(lines[-1]) if lines else None
        except OSError:
            pass
        self.close()
        return None

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._unsent, self._received = None, b"", b""

    def _flush(self, connection: socket.socket) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[connection.send(self._unsent, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            pass
