"""Hands the web server's threads what the leader knows, without ever reading it during a tick."""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from railwright.watch.leader import Leader
from railwright.watch.monitor.hosts import End
from railwright.watch.options import Timing
from railwright.watch.views.rates import Chart, Rates, chart_of, rates_of
from railwright.watch.views.status import ClusterStatus, read_status

T = TypeVar("T")
_PATIENCE_S = 5.0


@dataclass(frozen=True, eq=False)
class Snapshot:
    status: ClusterStatus
    chart: Chart
    rates: Rates


class Lookout:
    """It does nothing until it is asked, and takes one snapshot an interval however many ask.

    Its methods are for threads, and raise TimeoutError if the controller's loop is stuck.
    """

    def __init__(self, leader: Callable[[], Leader | None], timing: Timing) -> None:
        self.timing = timing
        self.ticked_s = time.monotonic()
        """When the rules last ran."""
        self._leader, self._loop = leader, asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._last: Snapshot | None = None
        self._taken_s = float("-inf")

    def snapshot(self) -> Snapshot | None:
        """None while this controller does not lead."""
        if not self._lock.acquire(timeout=_PATIENCE_S):
            raise TimeoutError
        try:
            if time.monotonic() - self._taken_s >= self.timing.interval_s:
                self._last, self._taken_s = self._take(), time.monotonic()
            return self._last
        finally:
            self._lock.release()

    def far_end(self, end: End) -> End | None:
        return self._ask(lambda leader: leader.monitor.hosts.peers.get(end))

    def _take(self) -> Snapshot | None:
        # A tick replaces the table and its rows, and never changes them, so they need no copy.
        found = self._ask(lambda leader: (leader.status(), leader.monitor.table, leader.monitor.rows))
        if found is None:
            return None
        status, table, rows = found
        chart = self._last.chart if self._last and self._last.chart.rows is rows else chart_of(rows)
        return Snapshot(read_status(status), chart, rates_of(table, chart))

    def _ask(self, read: Callable[[Leader], T]) -> T | None:
        async def on_loop() -> T | None:
            leader = self._leader()
            return None if leader is None else read(leader)

        future = asyncio.run_coroutine_threadsafe(on_loop(), self._loop)
        try:
            return future.result(_PATIENCE_S)
        finally:
            future.cancel()
