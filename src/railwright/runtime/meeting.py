"""How the ranks of a new group first hear of each other: each gives a few bytes, and gets everybody's."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from railwright.errors import CommunicationError


@dataclass(frozen=True)
class Meeting:
    rank: int
    size: int
    exchange: Callable[[bytes], list[bytes]]
    """An all-gather. It raises CommunicationError if a rank does not come in time."""


class Store(Protocol):
    """The part of PyTorch's stores that is needed."""

    def set(self, key: str, value: bytes, /) -> None: ...
    def get(self, key: str, /) -> bytes: ...
    def check(self, keys: list[str], /) -> bool: ...


def meet_in_store(
    store: Store, rank: int, size: int, timeout_s: float, prefix: str = "railwright"
) -> Meeting:
    """Rank 0 gathers and the others read its table, so the store's work grows only as the ranks do."""
    keys, table = [f"{prefix}/{other}" for other in range(size)], f"{prefix}/all"

    def exchange(own: bytes) -> list[bytes]:
        store.set(keys[rank], own)
        if not _appear(store, keys if rank == 0 else [table], timeout_s):
            missing = [other for other, key in enumerate(keys) if not store.check([key])]
            raise absent(missing or [0], timeout_s)
        if rank == 0:
            gathered = [bytes(store.get(key)).decode() for key in keys]
            store.set(table, json.dumps(gathered).encode())
        else:
            gathered = json.loads(store.get(table))
        return [each.encode() for each in gathered]

    return Meeting(rank, size, exchange)


def absent(ranks: Sequence[int], timeout_s: float) -> CommunicationError:
    listed = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8:,} more" if len(ranks) > 8 else "")
    message = f"Rank{'s' if len(ranks) > 1 else ''} {listed} did not join the group within {timeout_s:g} s."
    return CommunicationError(message, "absent", tuple(ranks))


def _appear(store: Store, keys: list[str], timeout_s: float) -> bool:
    # A store's own wait logs a stack trace when it times out, and is deaf to Ctrl-C.
    started = time.monotonic()
    while not store.check(keys):
        if (waited_s := time.monotonic() - started) > timeout_s:
            return False
        time.sleep(min(0.0005 + waited_s / 10, 0.25))
    return True
