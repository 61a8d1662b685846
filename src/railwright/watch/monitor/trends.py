"""Links that are getting worse, before they lose anything. Each is held against its own past.

The factors are this project's own choice. No published failure data backs them.
"""

from collections.abc import Iterator, Set

import numpy as np

from railwright.doctor.ports import PortTable
from railwright.doctor.rule import Hit, Rule, Symptom
from railwright.facts.network import Optic
from railwright.watch.monitor.hosts import End, Host, Hosts
from railwright.watch.monitor.series import Rows
from railwright.watch.monitor.signs import MAX_OPEN, live_rule

_EXPLAINS: tuple[Symptom, ...] = ("retries", "slow", "resends")
WORSENING_FEC = live_rule("network.fec-worsening", "A link corrects ever more errors", 60, _EXPLAINS)
FADING_OPTIC = live_rule("network.optic-fading", "An optic receives less light than it did", 62, _EXPLAINS)

# Fast links correct thousands of bits a second when they are healthy, and that varies severalfold with heat.
_FEC_FACTOR, _LEAST_FEC_PER_S = 30, 1000
_FADE_DB, _DARK_DBM = 2.0, -30
# The usual rate follows the real one in about this time, but not while that is alarming.
_MEMORY_S = 24 * 3600
_LEARNING_WINDOWS = 3
_UNKNOWN, _ACTIVE, _INACTIVE = range(3)
_FIX = "Clean the connectors, and have a spare cable and optics ready."


class Trends:
    def __init__(self, hosts: Hosts, interval_s: float, window_s: float) -> None:
        self._hosts, self._interval_s, self._window_s = hosts, interval_s, window_s
        self.left_out = 0
        """Ports that are worsening, but got no hit."""
        self._states = np.zeros(0, int)
        self._rows: Rows | None = None
        self._usual_per_s = self._watched_s = np.zeros(0)
        self._brightest_dbm: dict[str, dict[tuple[str, int | None], float]] = {}
        self._fading: dict[str, list[Hit]] = {}

    def hits(self, table: PortTable, kept: Set[End]) -> Iterator[tuple[Rule, Hit]]:
        """Call it before the hosts' changes are taken."""
        yield from ((WORSENING_FEC, hit) for hit in self._worsening(table, kept))
        for name in self._hosts.changed:
            host = self._hosts.by_name.get(name)
            self._fading.pop(name, None)
            if host is None:
                self._brightest_dbm.pop(name, None)
            elif host.is_alive and (hits := list(self._faded(host))):
                self._fading[name] = hits
        yield from ((FADING_OPTIC, hit) for hits in self._fading.values() for hit in hits)

    def _worsening(self, table: PortTable, kept: Set[End]) -> Iterator[Hit]:
        rows = self._hosts.series.rows
        for name in self._follow(rows) | self._hosts.changed.keys():
            self._read_states(name, rows)
        per_s = table["corrected"] / table.span_s
        # A link that is down corrects nothing, and it may come back with another cable.
        is_down = (self._states == _INACTIVE) | (table["link_downs"] > 0)
        is_up = (self._states == _ACTIVE) | (per_s > 0) | (table["sent"] > 0)
        self._watched_s = np.where(is_down, 0, self._watched_s + np.where(is_up, self._interval_s, 0))
        # A port's first window is not full, and so says too little.
        counted_s = self._watched_s - self._window_s
        is_known = counted_s > _LEARNING_WINDOWS * self._window_s
        is_worse = is_known & (per_s > np.maximum(_FEC_FACTOR * self._usual_per_s, _LEAST_FEC_PER_S))
        weight = self._interval_s / np.clip(counted_s, self._interval_s, _MEMORY_S)
        learnt = self._usual_per_s + weight * (per_s - self._usual_per_s)
        self._usual_per_s = np.where(is_worse | ~is_up, self._usual_per_s, learnt)
        worse = np.flatnonzero(is_worse)
        chosen = worse[:MAX_OPEN].tolist()
        if len(worse) > MAX_OPEN:
            chosen += [row for row in rows.of_ends(kept) if is_worse[row] and row > worse[MAX_OPEN - 1]]
        self.left_out = len(worse) - len(chosen)
        for row in chosen:
            summary = (
                f"Its error correction mends {per_s[row]:,.0f} errors a second, "
                f"where it used to mend {self._usual_per_s[row]:,.0f}."
            )
            yield Hit([table.quoted(row, "corrected")], "", summary, _FIX)

    def _follow(self, rows: Rows) -> set[str]:
        """Keeps each port's past when hosts come and go. Gives the hosts that have new ports."""
        if rows is self._rows:
            return set()
        old = {place: row for row, place in enumerate(self._rows.places)} if self._rows else {}
        source = np.array([old.get(place, -1) for place in rows.places], int)
        self._usual_per_s = np.append(self._usual_per_s, 0)[source]
        self._watched_s = np.append(self._watched_s, 0)[source]
        self._states = np.append(self._states, _UNKNOWN)[source]
        self._rows = rows
        return {rows.hosts[row] for row in np.flatnonzero(source < 0).tolist()}

    def _read_states(self, name: str, rows: Rows) -> None:
        if own := rows.of_host.get(name):
            ports = self._hosts.by_name[name].ports
            states = {p.name: _ACTIVE if p.state == "active" else _INACTIVE for p in ports if p.state}
            self._states[own.start : own.stop] = [states.get(rows.ports[row], _UNKNOWN) for row in own]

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
