"""How the ranks of a new group first hear of each other: each gives a few bytes, and gets everybody's."""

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


def absent(ranks: Sequence[int], timeout_s: float) -> CommunicationError:
    listed = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8:,} more" if len(ranks) > 8 else "")
    message = f"Rank{'s' if len(ranks) > 1 else ''} {listed} did not join the group within {timeout_s:g} s."
    return CommunicationError(message, "absent", tuple(ranks))
