"""The one way to act: the new state and the reasons for it go into the store together, and first."""

import asyncio
import json
import logging
import time
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from railwright.errors import bad_input, printable
from railwright.watch.plane.store import Store

T = TypeVar("T")

MOST_ENTRIES = 1000
_PREFIX, _LOG, _FORMAT = "actions/", "actions/log/", 1
_ENTRIES_A_WRITE, _MOST_TEXT, _MOST_BYTES = 30, 600, 800_000
_log = logging.getLogger("railwright.watch")


@dataclass(frozen=True)
class Entry:
    action: str
    subject: str
    reason: str
    by: str = "controller"
    at: float = 0.0
    """Seconds since 1970."""
    number: int = 0


class Ledger:
    def __init__(self, store: Store, stored: Mapping[str, bytes]) -> None:
        self.store, self._stored = store, stored
        self.entries = deque(_decoded(Entry, stored[key]) for key in sorted(stored) if key.startswith(_LOG))
        self._turn = asyncio.Lock()

    def read(self, name: str, default: T) -> T:
        """As the last leader left it."""
        data = self._stored.get(_PREFIX + name)
        return default if data is None else _decoded(type(default), data)

    async def in_turn(self, work: Callable[[], Awaitable[T]]) -> T:
        """Alone, and to its end: an operator who hangs up must not leave the store ahead of the memory."""

        async def alone() -> T:
            async with self._turn:
                return await work()

        return await asyncio.shield(alone())

    async def write(self, states: Mapping[str, object], entries: Sequence[Entry] = ()) -> None:
        """Raises Deposed if this controller may no longer act, and InputError if there is no room."""
        if len(entries) > _ENTRIES_A_WRITE:
            shown, rest = entries[: _ENTRIES_A_WRITE - 1], entries[_ENTRIES_A_WRITE - 1 :]
            listed = ", ".join(f"{each.action} {each.subject}" for each in rest)
            entries = [*shown, Entry("more", f"{len(rest):,} actions", listed)]
        first, now = self.entries[-1].number + 1 if self.entries else 1, time.time()
        new = [
            replace(e, subject=e.subject[:_MOST_TEXT], reason=e.reason[:_MOST_TEXT], at=now, number=number)
            for number, e in enumerate(entries, first)
        ]
        old = [self.entries[i] for i in range(len(self.entries) + len(new) - MOST_ENTRIES)]
        values = {_PREFIX + name: _encoded(state) for name, state in states.items()}
        if sum(map(len, values.values())) > _MOST_BYTES:
            raise bad_input("that is more than the controller's store takes at once")
        await self.store.write(values | {_key(e): _encoded(e) for e in new}, [_key(e) for e in old])
        for _ in old:
            self.entries.popleft()
        self.entries += new
        for entry in new:
            _log.info("%s", one_line(f"{entry.action} {entry.subject}: {entry.reason}"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _key(entry: Entry) -> str:
    return f"{_LOG}{entry.number:012}"


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _encoded(state: object) -> bytes:
    plain = _adapter(type(state)).dump_python(state, mode="json")  # type: ignore[arg-type]
    return zlib.compress(json.dumps({"version": _FORMAT, "state": plain}).encode())


def _decoded(kind: type[T], data: bytes) -> T:
    stored = json.loads(zlib.decompress(data))
    if stored["version"] != _FORMAT:
        raise bad_input("the store is from a later railwright", remedy="Upgrade this controller.")
    state: T = _adapter(kind).validate_python(stored["state"])  # type: ignore[arg-type]
    return state
