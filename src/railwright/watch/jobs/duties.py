"""What an agent does for jobs: it listens to their hooks, and looks at their processes.

Any local user may connect, so each has a share of everything that is kept.
"""

import asyncio
import json
import logging
import socket
import struct
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from railwright.watch.agent.duty import AgentOptions, Duty
from railwright.watch.agent.reporter import Reporter
from railwright.watch.jobs import messages
from railwright.watch.jobs.claims import Claim, Process, read_process
from railwright.watch.wire.watch_pb2 import Rank, Report, Step

MOST_OF_A_USER, MOST_IN_ALL = 64, 256
"""Connections, and likewise ranks."""
_log = logging.getLogger("railwright.watch")
_KEEP_ENDED_S, _RETRY_S = 30.0, 5.0
# Steps and records beyond this wait for the next report, which must not be refused for its size.
_MOST_REPORT_BYTES = 1 << 17


def job_duties(options: AgentOptions, reporter: Reporter) -> list[Duty]:
    if options.state is None:
        _log.info("Jobs cannot report to an agent without --state.")
        return []
    return [Ranks(options.state / messages.SOCKET_NAME)]


@dataclass
class _Seen:
    pid: int
    uid: int
    process: Process | None
    claim: Claim
    heard_s: float = 0.0
    connections: int = 0
    ended_s: float | None = None
    steps: deque[Step] = field(default_factory=lambda: deque(maxlen=messages.MAX_STEPS))
    record: bytes = b""
    is_record_sent: bool = False

    def state(self, now_s: float) -> "Rank.State":
        if self.claim.is_finished:
            return Rank.FINISHED
        if self.process is None:  # only its connection can tell
            if not self.connections:
                return Rank.DEAD
        else:
            process = read_process(self.pid)
            if process is None or process.started != self.process.started or process.state in "ZX":
                return Rank.DEAD
            if process.state in "Tt":
                return Rank.STOPPED
        return Rank.SILENT if now_s - self.heard_s > messages.SILENT_AFTER_S else Rank.RUNNING


class Ranks(Duty):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: dict[tuple[str, int], _Seen] = {}
        self._connections: Counter[int] = Counter()
        self._answers: dict[str, bytes] = {}
        """By job."""

    async def run(self) -> None:
        has_warned = False
        while True:
            try:
                listener = _listener(self._path)
                break
            except OSError as error:
                if not has_warned:
                    _log.warning("Jobs cannot report, since %s cannot be made: %s", self._path, error)
                has_warned = True
                await asyncio.sleep(_RETRY_S)
        async with await asyncio.start_unix_server(self._serve, sock=listener, limit=messages.MAX_LINE_BYTES):
            await asyncio.Event().wait()

    def follow(self, topics: Mapping[str, Any]) -> None:
        self._answers = {
            topic.removeprefix("job/"): json.dumps({"membership": value}).encode() + b"\n"
            for topic, value in topics.items()
            if topic.startswith("job/")
        }

    def add_to(self, report: Report) -> None:
        now_s, room_bytes = time.monotonic(), _MOST_REPORT_BYTES
        for key, seen in list(self._seen.items()):
            state, claim = seen.state(now_s), seen.claim
            if state in (Rank.DEAD, Rank.FINISHED):
                seen.ended_s = seen.ended_s or now_s
                if now_s - seen.ended_s > _KEEP_ENDED_S:
                    del self._seen[key]
            rank = report.ranks.add(
                job=claim.job,
                rank=claim.rank,
                size=claim.size,
                state=state,
                steps=claim.steps,
                waiting_s=claim.waiting_s,
                stalled_s=claim.stalled_s,
                pid=seen.pid,
            )
            seen.is_record_sent &= not report.HasField("layout")  # a whole one may go to a new leader
            if room_bytes > 0:
                rank.finished_steps.extend(seen.steps)
                seen.steps.clear()
                if not seen.is_record_sent:
                    rank.flight_record, seen.is_record_sent = seen.record, True
                room_bytes -= rank.ByteSize()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        credentials = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        self._connections[uid] += 1
        try:
            if self._connections[uid] <= MOST_OF_A_USER and self._connections.total() <= MOST_IN_ALL:
                # Python 3.11 logs a traceback for a handler that ends by being cancelled.
                with suppress(ValueError, OSError, asyncio.CancelledError):
                    await self._listen(reader, writer, pid, uid)
        finally:
            self._connections -= Counter([uid])
            writer.transport.abort()

    async def _listen(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pid: int, uid: int
    ) -> None:
        """Raises ValueError for a line that is too long, malformed or not this user's to send."""
        line = await asyncio.wait_for(reader.readline(), _KEEP_ENDED_S)
        first = Claim.model_validate_json(line)
        seen, answered = self._admit(first, pid, uid), b""
        seen.connections += 1
        try:
            while line:
                claim = Claim.model_validate_json(line)
                if (claim.job, claim.rank) != (first.job, first.rank):
                    raise ValueError("a connection is of one rank")
                _note(seen, claim)
                if self._seen.get((claim.job, claim.rank)) is not seen:
                    return
                answer = self._answers.get(claim.job, answered)
                if answer != answered and not writer.transport.get_write_buffer_size():
                    writer.write(answered := answer)
                # However fast it writes, it gets little of the agent's time.
                await asyncio.sleep(0.05 + len(line) / messages.MAX_LINE_BYTES)
                line = await reader.readline()
        finally:
            seen.connections -= 1

    def _admit(self, claim: Claim, pid: int, uid: int) -> _Seen:
        key, now_s = (claim.job, claim.rank), time.monotonic()
        if claim.rank >= claim.size:
            raise ValueError("no such rank")
        ended = (Rank.DEAD, Rank.FINISHED)
        for (job, _), other in self._seen.items():
            if job == claim.job and other.uid != uid and other.state(now_s) not in ended:
                raise ValueError("the job is another user's")
        self._seen.pop(key, None)
        own = [each for each, other in self._seen.items() if other.uid == uid]
        if len(own) >= MOST_OF_A_USER or len(self._seen) >= MOST_IN_ALL:
            spare = next((each for each in own if not self._seen[each].connections), None)
            if spare is None:
                raise ValueError("too many ranks")
            del self._seen[spare]
        seen = self._seen[key] = _Seen(pid, uid, read_process(pid), claim, now_s)
        return seen


def _note(seen: _Seen, claim: Claim) -> None:
    if claim.rank >= claim.size or len(claim.flight_record) > messages.MAX_RECORD_BYTES:
        raise ValueError("out of range")
    if claim.flight_record:
        seen.record, seen.is_record_sent = claim.flight_record, False
    elif claim.stalled_s < seen.claim.stalled_s:
        seen.record = b""
    seen.steps.extend(Step(**step.model_dump()) for step in claim.finished_steps)
    seen.claim = claim.model_copy(update={"finished_steps": [], "flight_record": b""})
    seen.heard_s = time.monotonic()


def _listener(path: Path) -> socket.socket:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_socket():
        path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    try:
        with messages.short_address(path) as address:
            listener.bind(address)
        path.chmod(0o666)
    except OSError:
        listener.close()
        raise
    return listener
