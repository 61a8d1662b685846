"""Links that are getting worse, before they lose anything. Each is held against its own past.

The factors are this project's own choice. No published failure data backs them.
"""

from collections.abc import Iterator

import numpy as np

from railwright.doctor.ports import PortTable
from railwright.doctor.rule import Hit, Rule, Symptom
from railwright.facts.network import Optic
from railwright.watch.monitor.hosts import Host, Hosts
from railwright.watch.monitor.series import Rows
from railwright.watch.monitor.signs import live_rule

_EXPLAINS: tuple[Symptom, ...] = ("retries", "slow", "resends")
WORSENING_FEC = live_rule("network.fec-worsening", "A link corrects ever more errors", 60, _EXPLAINS)
FADING_OPTIC = live_rule("network.optic-fading", "An optic receives less light than it did", 62, _EXPLAINS)

# Fast links correct thousands of bits a second when they are healthy, and that varies severalfold with heat.
_FEC_FACTOR, _LEAST_FEC_PER_S = 30, 1000
_FADE_DB, _DARK_DBM = 2.0, -30
# The usual rate follows the real one in about this time, but not while that is alarming.
_MEMORY_S = 24 * 3600
_LEARNING_WINDOWS, _MOST_HITS = 3, 200
_FIX = "Clean the connectors, and have a spare cable and optics ready."


class Trends:
    def __init__(self, hosts: Hosts, interval_s: float, window_s: float) -> None:
        self._hosts, self._interval_s, self._window_s = hosts, interval_s, window_s
        self._rows: Rows | None = None
        self._usual_per_s = self._watched_s = np.zeros(0)
        self._brightest_dbm: dict[str, dict[tuple[str, int | None], float]] = {}
        self._fading: dict[str, list[Hit]] = {}

    def hits(self, table: PortTable) -> Iterator[tuple[Rule, Hit]]:
        """Call it before the hosts' changes are taken."""
        yield from ((WORSENING_FEC, hit) for hit in self._worsening(table))
        for name in self._hosts.changed:
            host = self._hosts.by_name.get(name)
            self._fading.pop(name, None)
            if host is None:
                self._brightest_dbm.pop(name, None)
            elif host.is_alive and (hits := list(self._faded(host))):
                self._fading[name] = hits
        yield from ((FADING_OPTIC, hit) for hits in self._fading.values() for hit in hits)

    def _worsening(self, table: PortTable) -> Iterator[Hit]:
        self._follow(self._hosts.series.rows)
        per_s = table["corrected"] / table.span_s
        self._watched_s = self._watched_s + self._interval_s
        # A port's first window is not full, and so says too little.
        counted_s = self._watched_s - self._window_s
        is_known = counted_s > _LEARNING_WINDOWS * self._window_s
        is_worse = is_known & (per_s > np.maximum(_FEC_FACTOR * self._usual_per_s, _LEAST_FEC_PER_S))
        weight = self._interval_s / np.clip(counted_s, self._interval_s, _MEMORY_S)
        learnt = self._usual_per_s + weight * (per_s - self._usual_per_s)
        self._usual_per_s = np.where(is_worse, self._usual_per_s, learnt)
        for row in np.flatnonzero(is_worse)[:_MOST_HITS].tolist():
            summary = (
                f"Its error correction mends {per_s[row]:,.0f} errors a second, "
                f"where it used to mend {self._usual_per_s[row]:,.0f}."
            )
            yield Hit([table.quoted(row, "corrected")], "", summary, _FIX)

    def _follow(self, rows: Rows) -> None:
        """Keeps each port's past when hosts come and go."""
        if rows is not self._rows:
            old = {place: row for row, place in enumerate(self._rows.places)} if self._rows else {}
            source = np.array([old.get(place, -1) for place in rows.places], int)
            self._usual_per_s = np.append(self._usual_per_s, 0)[source]
            self._watched_s = np.append(self._watched_s, 0)[source]
            self._rows = rows

    def _faded(self, host: Host) -> Iterator[Hit]:
        """A link that goes down starts afresh, since it may come back with a new optic that is dimmer."""
        before, brightest = self._brightest_dbm.pop(host.name, {}), {}
        down = {port.name for port in host.ports if port.state == "down"}
        for optic in host.all_facts():
            if not isinstance(optic, Optic) or optic.reading != "rx" or optic.port in down:
                continue
            if optic.value is None or optic.value <= _DARK_DBM:
                continue
            lane = optic.port, optic.lane
            best = brightest[lane] = max(optic.value, before.get(lane, optic.value))
            if best - optic.value >= _FADE_DB:
                where = "" if optic.lane is None else f" on lane {optic.lane}"
                summary = f"The light that it receives{where} has faded from {best:g} to {optic.value:g} dBm."
                yield Hit([optic], optic.port, summary, _FIX)
        if brightest:
            self._brightest_dbm[host.name] = brightest
