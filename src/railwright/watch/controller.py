"""A controller: it serves from the start, and leads whenever its store lets it."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack

from railwright.watch.actions.parts import acting
from railwright.watch.jobs.parts import job_parts
from railwright.watch.leader import Leader, Part
from railwright.watch.options import ControllerOptions
from railwright.watch.plane.server import serving
from railwright.watch.plane.store import Deposed, Store
from railwright.watch.plane.stores import open_store
from railwright.watch.views.parts import showing

MakeParts = Callable[[Leader, Mapping[str, bytes]], Sequence[Part]]
"""From a new leader and all that is stored."""

_log = logging.getLogger("railwright.watch")
_PAUSE_S = 1.0


class Controller:
    def __init__(self, options: ControllerOptions) -> None:
        self.options = options
        self.leader: Leader | None = None

    async def run(self) -> None:
        """Until it is cancelled. Bad options raise InputError before it serves."""
        options = self.options
        async with AsyncExitStack() as stack:
            makers: list[MakeParts] = [acting(options), job_parts(options)]
            store = await open_store(options)
            stack.push_async_callback(store.close)
            makers.append(await stack.enter_async_context(showing(options, lambda: self.leader)))
            address = await stack.enter_async_context(serving(options, lambda: self.leader))
            _log.info("Listening on %s", address)
            while True:
                try:
                    await self._lead(store, makers)
                except Deposed as reason:
                    _log.warning("No longer leading: %s", reason)
                    await asyncio.sleep(_PAUSE_S)

    async def _lead(self, store: Store, makers: Sequence[MakeParts]) -> None:
        term = await store.campaign()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(store.resign)
            stored = await store.load()
            leader = Leader(self.options, store, term, stored)
            for part in (part for make in makers for part in make(leader, stored)):
                leader.parts.append(part)
                stack.push_async_callback(part.close)
            # Agents are answered only now, when the parts have said what each must have.
            self.leader = leader
            _log.info("Leading, in term %d", term)
            try:
                await leader.run()
            finally:
                self.leader = None
