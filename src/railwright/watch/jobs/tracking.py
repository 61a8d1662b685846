"""The jobs that report to a controller."""

from collections.abc import Mapping, Sequence
from typing import Any

from railwright.doctor.ports import PortTable
from railwright.watch.monitor.hosts import Hosts
from railwright.watch.monitor.series import Rows
from railwright.watch.monitor.signs import Sign
from railwright.watch.options import Timing
from railwright.watch.wire.watch_pb2 import Rank


class Jobs:
    def __init__(self, timing: Timing, hosts: Hosts) -> None:
        self._homes: dict[str, dict[int, str]] = {}

    def take(self, host: str, ranks: Sequence[Rank], now_s: float) -> None:
        for rank in ranks:
            self._homes.setdefault(rank.job, {})[rank.rank] = host

    def signs(self, table: PortTable, rows: Rows, now_s: float) -> list[Sign]:
        return []

    def homes(self) -> Mapping[str, Mapping[int, str]]:
        """By job, the host of each rank."""
        return self._homes

    def hosts_by_job(self) -> Mapping[str, frozenset[str]]:
        return {job: frozenset(homes.values()) for job, homes in self._homes.items()}

    def status(self) -> list[dict[str, Any]]:
        return [{"name": job, "ranks": len(homes)} for job, homes in self._homes.items()]
