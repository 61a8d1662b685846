"""What the hook, the agent and the controller agree on. The hook loads it, so it needs no package.

A hook and its agent exchange lines of JSON. duties.py checks the hook's; the agent's hold `membership`.
"""

import json
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

VERSION = 1
SOCKET_NAME = "jobs.sock"
DEFAULT_SOCKET = Path("/var/lib/railwright") / SOCKET_NAME
SEND_EVERY_S = 0.5
SILENT_AFTER_S = 4.0

MAX_RANKS, MAX_NAME_LENGTH, MAX_SPAN_NAME_LENGTH = 1 << 20, 128, 64
MAX_STEPS, MAX_MARKS, MAX_SPANS = 8, 8, 40
MAX_LINE_BYTES, MAX_RECORD_BYTES, MAX_UNPACKED_BYTES = 1 << 16, 1 << 13, 1 << 16
_TRACED_RANKS = 16


def is_traced_rank(rank: int, size: int) -> bool:
    return rank % math.ceil(size / _TRACED_RANKS) == 0


def is_traced_step(number: int, duration_s: float) -> bool:
    """At most about one a second. Strides are powers of two, so that ranks mostly pick the same steps."""
    return number % (1 << max(0, math.ceil(-math.log2(max(duration_s, 1e-6))))) == 0


def pack_record(stuck_in: str, dumps: list[dict[str, Any]]) -> bytes:
    """`stuck_in` stays readable, so that the odd ranks of a large job can be found without unpacking all."""
    return stuck_in.encode(errors="replace")[:200] + b"\n" + zlib.compress(json.dumps(dumps).encode())


def unpack_record(record: bytes) -> Any:
    """Raises ValueError for one that is damaged or too large."""
    try:
        return json.loads(zlib.decompressobj().decompress(record.partition(b"\n")[2], MAX_UNPACKED_BYTES))
    except (zlib.error, RecursionError) as error:
        raise ValueError(str(error)) from None


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """The address of a Unix socket has room for only 107 bytes."""
    if len(os.fsencode(path)) < 100:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
