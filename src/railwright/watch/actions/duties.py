"""What an agent does for actions: it applies versions, and bears witness on its peers."""

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from railwright.watch.actions.keeper import Keeper
from railwright.watch.actions.probes import Asked, Outcome, Seen, greeting, own_address, probe
from railwright.watch.actions.versions import Applied, Wanted
from railwright.watch.agent.duty import AgentOptions, Duty
from railwright.watch.agent.reporter import Reporter

_log = logging.getLogger("railwright.watch")
_RETRY_S = 30.0
# The kernel of a frozen agent accepts until this is full, and then seems dead. See fences.py.
_BACKLOG = 4096
_PROBES_AT_ONCE = 4


def action_duties(options: AgentOptions, reporter: Reporter) -> list[Duty]:
    return [Settings(options, reporter), Witness(options, reporter)]


class Settings(Duty):
    def __init__(self, options: AgentOptions, reporter: Reporter) -> None:
        self._keeper, self._reporter = Keeper(options), reporter
        self._wanted: Wanted | None = None
        self._until_s, self._news = 0.0, asyncio.Event()
        self._applied = Applied()

    def follow(self, topics: Mapping[str, Any]) -> None:
        try:
            wanted = Wanted.model_validate(topics["settings"]) if "settings" in topics else None
        except ValueError as error:
            _log.warning("The controller's settings were refused: %a", str(error)[:500])
            wanted = None
        if wanted != self._wanted:
            self._wanted, self._until_s = wanted, time.monotonic() + (wanted.keep_s if wanted else 0)
            self._news.set()

    async def run(self) -> None:
        # One thread, so that the last undoing waits for whatever is being applied.
        with ThreadPoolExecutor(1) as thread:
            try:
                while True:
                    await self._follow(thread)
            finally:
                if self._wanted and self._wanted.unconfirmed:
                    thread.submit(self._keeper.follow, None)

    async def _follow(self, thread: ThreadPoolExecutor) -> None:
        self._news.clear()
        wanted, left_s = self._wanted, self._until_s - time.monotonic()
        if wanted and wanted.unconfirmed and left_s <= 0:
            if self._applied.running == wanted.unconfirmed:
                _log.warning("The controller stays away, so version %r is dropped.", wanted.unconfirmed)
            wanted = wanted.model_copy(update={"unconfirmed": None})
        try:
            self._applied = await asyncio.wrap_future(thread.submit(self._keeper.follow, wanted))
        except OSError as error:
            _log.warning("The NICs' settings cannot be read: %s", error)
        self._reporter.set_answer("settings", self._applied.model_dump_json().encode())
        with suppress(TimeoutError):
            async with asyncio.timeout(min(left_s, _RETRY_S) if left_s > 0 else _RETRY_S):
                await self._news.wait()


class Witness(Duty):
    """It listens only while a policy has fencing on."""

    def __init__(self, options: AgentOptions, reporter: Reporter) -> None:
        self._options, self._reporter = options, reporter
        self._asked: Asked | None = None
        self._news = asyncio.Event()

    def follow(self, topics: Mapping[str, Any]) -> None:
        with suppress(ValueError):
            self._asked = Asked.model_validate(topics["probes"]) if "probes" in topics else None
            self._news.set()

    async def run(self) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            if self._asked is None:
                continue
            try:
                await self._serve(self._asked.port)
            except (OSError, ValueError) as error:
                _log.warning("Probes cannot be answered, so this host cannot be fenced: %s", error)
                await asyncio.sleep(_RETRY_S)
            self._reporter.set_answer("probes", b"{}")
            self._news.set()

    async def _serve(self, port: int) -> None:
        address = await asyncio.to_thread(own_address, self._options.upstream.addresses)
        outcomes: dict[str, Outcome] = {}
        async with await asyncio.start_server(self._greet, address, port, backlog=_BACKLOG) as server:
            chosen = server.sockets[0].getsockname()[1]
            _log.info("Answering probes on %s port %d", address, chosen)
            while (asked := self._asked) and asked.port == port:
                self._news.clear()
                outcomes = {key: outcome for key, outcome in outcomes.items() if key in asked.probes}
                seen = Seen(address=address, port=chosen, outcomes=outcomes)
                self._reporter.set_answer("probes", seen.model_dump_json().encode())
                if keys := [key for key in asked.probes if key not in outcomes][:_PROBES_AT_ONCE]:
                    tries = (probe(asked.probes[key], address, asked.timeout_s) for key in keys)
                    outcomes.update(zip(keys, await asyncio.gather(*tries), strict=True))
                else:
                    await self._news.wait()

    def _greet(self, _: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(greeting(self._options.host))
        writer.close()
