"""A controller: it serves from the start, and leads whenever its store lets it."""

import asyncio
import logging
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack

from railwright.errors import bad_input
from railwright.watch.actions.parts import acting
from railwright.watch.jobs.parts import job_parts
from railwright.watch.leader import Leader, Part
from railwright.watch.options import ControllerOptions
from railwright.watch.plane.server import serving
from railwright.watch.plane.store import Deposed
from railwright.watch.plane.stores import open_store
from railwright.watch.plane.tenure import Tenure
from railwright.watch.views.parts import showing

MakeParts = Callable[[Leader, Mapping[str, bytes]], Sequence[Part]]
"""From a new leader and all that is stored."""

_log = logging.getLogger("railwright.watch")
_PAUSE_S = 1.0


class Controller:
    def __init__(self, options: ControllerOptions) -> None:
        self.options = options
        self.leader: Leader | None = None

    def leading(self) -> Leader | None:
        """None from the moment that its right ends, which the leader itself notices only at a tick."""
        return self.leader if self.leader and self.leader.store.leads() else None

    async def run(self) -> None:
        """Until it is cancelled. Bad options raise InputError before it serves."""
        options = self.options
        _ = options.plan  # it is slow to make, and so is made before anybody waits
        async with AsyncExitStack() as stack:
            makers: list[MakeParts] = [acting(options), job_parts(options)]
            store = await open_store(options)
            stack.push_async_callback(store.close)
            makers.append(await stack.enter_async_context(showing(options, self.leading)))
            address = await stack.enter_async_context(serving(options, self.leading))
            _log.info("Listening on %s", address)
            while True:
                try:
                    await self._lead(Tenure(store), makers)
                except Deposed as reason:
                    _log.warning("No longer leading: %s", reason)
                    await asyncio.sleep(_PAUSE_S)

    async def _lead(self, store: Tenure, makers: Sequence[MakeParts]) -> None:
        term = await store.campaign()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(store.resign)
            stored = await store.load()
            if "lineage" not in stored:
                stored["lineage"] = secrets.token_bytes(8)
                await store.write({"lineage": stored["lineage"]})
            try:
                leader = Leader(self.options, store, term, stored)
            except (ValueError, zlib.error):
                where = "etcd" if self.options.etcd else str(self.options.state)
                raise bad_input(
                    "the stored alerts or hosts are damaged", where, "Restore a backup."
                ) from None
            for part in (part for make in makers for part in make(leader, stored)):
                leader.parts.append(part)
                stack.push_async_callback(_close, leader, part)
            # Agents are answered only now, when the parts have said what each must have.
            self.leader = leader
            _log.info("Leading, in term %d", term)
            try:
                await leader.run()
            finally:
                self.leader = None


async def _close(leader: Leader, part: Part) -> None:
    with leader.surviving(f"Closing {type(part).__name__}"):
        await part.close()
