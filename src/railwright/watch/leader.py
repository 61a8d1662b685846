"""One term of one controller: it takes reports, runs the rules, keeps its state and answers operators."""

import asyncio
import json
import logging
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from railwright.errors import bad_input, printable, quoted, suggest
from railwright.files.plain import public_fields
from railwright.watch.monitor.alerts import Alert, Change, lasted
from railwright.watch.monitor.bundles import bundle_text, prune_bundles, save_bundle
from railwright.watch.monitor.monitor import Monitor
from railwright.watch.notices import Notices
from railwright.watch.options import ControllerOptions
from railwright.watch.plane.store import MAX_WRITE_BYTES, MAX_WRITE_KEYS, Deposed, Store
from railwright.watch.wire.watch_pb2 import Order, Report

Json = dict[str, Any]
Verb = Callable[[Json], Awaitable[Json]]
"""It raises InputError for bad arguments, and returns only once what it did is stored."""

_log = logging.getLogger("railwright.watch")
_ALERT = TypeAdapter(Alert)
_MOST_FAILURES_LOGGED = 100
_BUSY_TICK_SHARE = 0.1


class Part:
    """Something that a leader does besides watching. It is made anew for each term, from the stored state."""

    async def tick(self, changes: Sequence[Change], now_s: float) -> None:
        """The changes are stored already. It must not wait for anything but the store."""

    def verbs(self) -> Mapping[str, Verb]:
        return {}

    def status(self) -> Json:
        """More keys for `railwright status`."""
        return {}

    async def close(self) -> None:
        """The term is over."""


class Leader:
    def __init__(
        self, options: ControllerOptions, store: Store, term: int, stored: Mapping[str, bytes]
    ) -> None:
        self.options, self.store, self.term = options, store, term
        self.monitor, self.notices = Monitor(options.timing, options.plan), Notices()
        self.parts: list[Part] = []
        self.tick_s = 0.0
        """How long the last tick took."""
        self.reports = self.refused_reports = 0
        self.lineage = int.from_bytes(stored.get("lineage", b"")[:8])
        self.behind_s: Callable[[], float] = lambda: 0.0
        """How long the oldest batch has been waiting."""
        self._failures: set[tuple[str, type]] = set()
        self.alerts = [
            _ALERT.validate_json(data) for key, data in stored.items() if key.startswith("alerts/")
        ]
        """The open ones that are stored, and so may be shown."""
        now_s = time.monotonic()
        self.monitor.alerts.restore(self.alerts, now_s)
        self.monitor.hosts.expect(options.plan.hosts if options.plan else (), now_s)
        for key in stored.keys() & {"hosts", "switches"}:
            names = json.loads(zlib.decompress(stored[key]))
            self.monitor.hosts.expect(names, now_s, are_switches=key == "switches")

    def take_report(self, report: Report, now_s: float) -> Order | None:
        """A malformed one raises ValueError."""
        try:
            is_used = self.monitor.take(report, now_s)
        except ValueError:
            raise
        except Exception as error:
            self._note_failure("Taking a report", error)
            raise ValueError("the report cannot be used") from None
        self.reports += 1
        notice = self.notices.of(report.host)
        is_stale = notice.digest != report.notice_digest
        if is_used and not is_stale:
            return None
        return Order(host=report.host, resend=not is_used, notice=notice if is_stale else None)

    @contextmanager
    def surviving(self, work: str) -> Iterator[None]:
        """A mistake in one piece of work must not stop the others."""
        try:
            yield
        except Deposed:
            raise
        except Exception as error:
            self._note_failure(work, error)

    def _note_failure(self, work: str, error: Exception) -> None:
        if (work, type(error)) not in self._failures and len(self._failures) < _MOST_FAILURES_LOGGED:
            self._failures.add((work, type(error)))
            _log.error("%s failed. This is logged once a term.", work, exc_info=error)

    async def run(self) -> None:
        """Until it is deposed."""
        due_s = time.monotonic()
        while True:
            await self.store.confirm()
            now_s = time.monotonic()
            self.monitor.hosts.backlog_s = self.behind_s()
            with self.surviving("A tick"):
                await self.tick(now_s)
            self.tick_s = time.monotonic() - now_s
            # After a slow tick the reports get their turn, and the ticks that were missed are not made up.
            interval_s = self.options.timing.interval_s
            due_s = max(due_s + interval_s, time.monotonic() + interval_s / 2)
            await asyncio.sleep(due_s - time.monotonic())
            # While thousands of hosts join, each tick is slow and out of date at once. Reports come first.
            end_s = now_s + min(self.tick_s / _BUSY_TICK_SHARE, self.options.timing.lease_s / 2)
            while self.behind_s() > interval_s / 2 and time.monotonic() < end_s:
                await asyncio.sleep(interval_s / 10)

    async def tick(self, now_s: float) -> None:
        wall_s = time.time()
        found = self.monitor.tick(now_s, wall_s)
        bundles: dict[str, str] = {}
        changes = list(found)
        for i, change in enumerate(found):
            with self.surviving("Gathering an alert's evidence"):
                changes[i] = self._with_bundle(change, bundles, wall_s - now_s)
        if bundles:
            await asyncio.to_thread(self._save, bundles)
        with self.surviving("Storing the hosts' names"):
            await self._store_hosts()
        await self._store(changes)
        self.alerts = self.monitor.alerts.open
        for change in changes:
            alert = change.alert
            words = lasted(alert.opened_at, wall_s) if change.kind == "cleared" else alert.summary
            _log.info("%s", printable(f"{change.kind} {alert.rule} at {alert.where}: {words}"))
        for part in self.parts:
            await self.store.confirm()  # it may have been frozen since the last
            with self.surviving(f"The tick of {type(part).__name__}"):
                await part.tick(changes, now_s)

    async def operate(self, verb: str, arguments: Json) -> Json:
        verbs: dict[str, Verb] = {"status": self._status, "forget": self._forget}
        for part in self.parts:
            verbs |= part.verbs()
        if verb not in verbs:
            raise bad_input(f"the controller does not know {quoted(verb)}", remedy=suggest(verb, verbs))
        return await verbs[verb](arguments)

    def status(self) -> Json:
        now_s, monitor = time.monotonic(), self.monitor
        known = monitor.hosts.by_name.values()
        described = [
            (
                host.is_switch,
                {"name": host.name, "alive": host.is_alive, "silent_s": round(now_s - host.heard_s, 1)},
            )
            for host in known
        ]
        status = {
            "term": self.term,
            "is_simulated": monitor.is_simulated,
            "hosts": [each for is_switch, each in described if not is_switch],
            "switches": [each for is_switch, each in described if is_switch],
            "alerts": [public_fields(alert) for alert in self.alerts],
            "alerts_left_out": monitor.alerts.left_out,
            "jobs": monitor.jobs.status(),
            "failures": sorted({work for work, _ in self._failures}),
            "load": {
                "reports": self.reports,
                "refused_reports": self.refused_reports,
                "tick_s": round(self.tick_s, 4),
                "behind_s": round(self.behind_s(), 3),
            },
        }
        for part in self.parts:
            with self.surviving(f"The status of {type(part).__name__}"):
                status |= part.status()
        return status

    async def _status(self, _: Json) -> Json:
        return self.status()

    async def _forget(self, arguments: Json) -> Json:
        hosts, names = self.monitor.hosts, arguments.get("hosts")
        if not isinstance(names, list) or not names:
            raise bad_input("name the hosts to forget")
        if unknown := [name for name in names if not isinstance(name, str) or name not in hosts.by_name]:
            raise bad_input(
                f"there is no host {quoted(unknown[0])}", remedy=suggest(str(unknown[0]), hosts.by_name)
            )
        for name in set(names):
            hosts.forget(name)
        await self._store_hosts()
        return {"forgotten": names}

    def _with_bundle(self, change: Change, bundles: dict[str, str], wall_ahead_s: float) -> Change:
        """The first window shows how it began. It is replaced only when a deeper cause turns up."""
        alert = change.alert
        before = next((each.rule for each in self.alerts if each.id == alert.id), None)
        if change.kind == "cleared" or before == alert.rule:
            return change
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(alert.opened_at))
        path = str(self.options.state.resolve() / "alerts" / f"{stamp}-{alert.id}.json")
        alert = self.monitor.alerts.set_bundle(alert, path)
        bundles[path] = bundle_text(alert, change.signs, self.monitor.hosts, wall_ahead_s)
        return replace(change, alert=alert)

    def _save(self, bundles: Mapping[str, str]) -> None:
        folder = self.options.state.resolve() / "alerts"
        try:
            for path, text in bundles.items():
                save_bundle(folder / path, text)
            prune_bundles(folder, {alert.bundle for alert in self.alerts})
        except (OSError, ValueError) as error:  # an alert without evidence is better than none
            _log.warning("The evidence of an alert was not saved: %s", error)

    async def _store(self, changes: Sequence[Change]) -> None:
        latest = {f"alerts/{change.alert.id}": change for change in changes}
        values: dict[str, bytes] = {}
        removed: list[str] = []
        for key, change in latest.items():
            data = b"" if change.kind == "cleared" else _ALERT.dump_json(change.alert)
            size_bytes = len(data) + sum(map(len, values.values()))
            if len(values) + len(removed) == MAX_WRITE_KEYS or size_bytes > MAX_WRITE_BYTES:
                await self.store.write(values, removed)
                values, removed = {}, []
            if not data:
                removed.append(key)
            elif len(data) <= MAX_WRITE_BYTES:
                values[key] = data
            else:
                _log.warning("The alert %s is too large to be stored", change.alert.id)
        if values or removed:
            await self.store.write(values, removed)

    async def _store_hosts(self) -> None:
        hosts = self.monitor.hosts
        if hosts.have_names_changed:
            hosts.have_names_changed = False
            switches = [name for name, host in hosts.by_name.items() if host.is_switch]
            lists = {"hosts": sorted(hosts.by_name), "switches": sorted(switches)}
            await self.store.write({key: zlib.compress(json.dumps(lists[key]).encode()) for key in lists})
