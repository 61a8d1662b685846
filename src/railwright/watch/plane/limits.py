"""How much a server takes, and how it says no."""

import resource
import time
from dataclasses import dataclass

import grpc

SERVICE = "railwright.watch.Watch"
MAX_MESSAGE_BYTES, MAX_REPORT_BYTES, MAX_REPORTS = 8 << 20, 4 << 20, 20_000
MAX_ANSWER_BYTES = 64 << 20
_SPARE_FILES = 256


@dataclass(frozen=True)
class Limits:
    streams: int = 20_000
    streams_a_caller: int = 8
    batches_per_s: float = 200
    bytes_per_s: float = 16 << 20
    waiting_bytes: int = 256 << 20
    """Of all the batches that wait for their turn."""
    calls: int = 32
    """Of operators, at once. Streams cannot use these up."""
    calls_per_s: float = 200
    burst_s: float = 2
    """A caller may use this many seconds of each rate at once."""


class Refused(Exception):
    def __init__(self, code: grpc.StatusCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def overloaded(reason: str) -> Refused:
    return Refused(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)


class Bucket:
    """A token bucket."""

    def __init__(self, per_s: float, burst_s: float) -> None:
        self._per_s, self._size = per_s, per_s * burst_s
        self._tokens, self._filled_s = self._size, time.monotonic()

    def allows(self, amount: float = 1) -> bool:
        now_s = time.monotonic()
        self._tokens = min(self._size, self._tokens + (now_s - self._filled_s) * self._per_s)
        self._filled_s = now_s
        if amount > self._tokens:
            return False
        self._tokens -= amount
        return True


def room_for_streams(wanted: int) -> int:
    """Each takes a file descriptor, and some must be left for operators and the store."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    needed = 2 * wanted + _SPARE_FILES  # those that are being turned away need one too
    if soft < needed:
        soft = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return min(wanted, max(soft - _SPARE_FILES, soft // 2))
