"""What a controller must not forget, and its right to lead."""

from collections.abc import Iterable, Mapping
from typing import Protocol

VERSION = 1
"""Of what is stored."""
MAX_WRITE_KEYS, MAX_WRITE_BYTES = 100, 1 << 20


class Deposed(Exception):
    """This controller no longer leads. Whether its last write took effect is not known."""


class Store(Protocol):
    async def campaign(self) -> int:
        """Waits until this controller leads, and gives the number of its term."""

    def leads(self) -> bool:
        """By its own clock, so that a controller that was frozen knows as soon as it wakes."""

    async def load(self) -> dict[str, bytes]: ...

    async def write(self, values: Mapping[str, bytes], removed: Iterable[str] = ()) -> None:
        """All or nothing, for good, and only while it leads. At most 100 keys and 1 MB."""

    async def confirm(self) -> None:
        """Raises Deposed unless it still leads. It is cheap enough for every tick."""

    async def resign(self) -> None: ...

    async def close(self) -> None: ...
