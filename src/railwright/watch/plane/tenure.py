"""A store for one term."""

import asyncio
from collections.abc import Iterable, Mapping

from railwright.errors import bad_input
from railwright.watch.plane.store import MAX_WRITE_BYTES, MAX_WRITE_KEYS, Deposed, Store


class Tenure:
    """What is left running of one term cannot write in the next, and a write in doubt ends the term."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._end: str | None = "it has not been elected"
        self._writes: set[asyncio.Task[None]] = set()

    def leads(self) -> bool:
        return self._end is None and self._store.leads()

    async def campaign(self) -> int:
        term, self._end = await self._store.campaign(), None
        return term

    async def load(self) -> dict[str, bytes]:
        return await self._store.load()

    async def write(self, values: Mapping[str, bytes], removed: Iterable[str] = ()) -> None:
        gone = list(removed)
        # These are etcd's limits, with room to spare. SQLite has them too, so that both behave alike.
        if len(values) + len(gone) > MAX_WRITE_KEYS or sum(map(len, values.values())) > MAX_WRITE_BYTES:
            raise bad_input(
                f"at most {MAX_WRITE_KEYS} keys and {MAX_WRITE_BYTES >> 20} MiB are stored at once"
            )
        await self.confirm()
        task = asyncio.create_task(self._write(dict(values), gone))
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        await asyncio.shield(task)
        await self.confirm()

    async def _write(self, values: dict[str, bytes], removed: list[str]) -> None:
        try:
            await self._store.write(values, removed)
        except Deposed as reason:
            self._end = str(reason)

    async def confirm(self) -> None:
        if self._end is not None:
            raise Deposed(self._end)
        await self._store.confirm()

    async def resign(self) -> None:
        self._end = "its term is over"
        await self._store.resign()
        if self._writes:  # the next term must load what they have done
            await asyncio.wait(self._writes)

    async def close(self) -> None:
        pass  # the store outlives it
