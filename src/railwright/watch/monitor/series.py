"""Every counter of the cluster in one array, with a copy from each of the last few ticks.

A host's counters are one block of it. So a report is one assignment, and the rules get their table from one
subtraction, however many ports there are.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import overload

import numpy as np
from google.protobuf.message import DecodeError

from railwright.arrays import Flags, Longs, floats
from railwright.doctor.ports import NAMES, PortTable, columns_of, scale_of
from railwright.facts.base import Origin
from railwright.facts.counters import Counters
from railwright.facts.network import PortCounters
from railwright.watch.wire import watch_pb2

MAX_PORTS, MAX_COUNTERS, MAX_NAME_LENGTH = 2048, 65_536, 128
_ALL, _FIRST, _LAST = slice(None), slice(1), slice(-1, None)


@dataclass(frozen=True, eq=False)
class Layout:
    """Hosts that are alike share one."""

    ports: tuple[str, ...]
    names: tuple[str, ...]
    port_of: Longs
    is_switch: bool
    is_simulated: bool
    cells: Longs
    """Four rows: a counter, its port, the column of the doctor's table that it goes to, and its scale."""


@lru_cache(256)
def read_layout(data: bytes) -> Layout:
    try:
        sent = watch_pb2.Layout.FromString(data)
    except DecodeError:
        raise ValueError("the layout cannot be decoded") from None
    ports, names, port_of = tuple(sent.ports), tuple(sent.names), np.array(sent.port_of, np.int64)
    if (
        len(ports) > MAX_PORTS
        or len(names) > MAX_COUNTERS
        or max(map(len, ("", *ports, *names))) > MAX_NAME_LENGTH
    ):
        raise ValueError("the layout is too large")
    if len(port_of) != len(names) or (port_of >= len(ports)).any() or len(set(ports)) < len(ports):
        raise ValueError("the layout's counters do not match its ports")
    cells = [
        (i, port_of[i], column, scale_of(name)) for i, name in enumerate(names) for column in columns_of(name)
    ]
    return Layout(
        ports, names, port_of, sent.is_switch, sent.is_simulated, np.array(cells, np.int64).reshape(-1, 4).T
    )


@lru_cache(256)
def _shared(old: Layout, new: Layout) -> Longs:
    """Two rows: where each counter that both have is in the one, and in the other."""
    before, after = (
        {(each.ports[port], each.names[i]): i for i, port in enumerate(each.port_of.tolist())}
        for each in (old, new)
    )
    pairs = [(before[key], i) for key, i in after.items() if key in before]
    return np.array(pairs, np.int64).reshape(-1, 2).T


@dataclass
class _Block:
    host: str
    layout: Layout
    first: int

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.layout.names))


@dataclass(frozen=True, eq=False)
class Rows:
    """The ports, in the order of the table."""

    hosts: tuple[str, ...]
    ports: tuple[str, ...]
    places: tuple[str, ...]
    on_switch: Flags
    of_host: dict[str, range]
    counters: Longs
    cells: Longs
    """Where in the flattened table each of `counters` goes."""
    scales: np.ndarray

    def of_ends(self, ends: Iterable[tuple[str, str]]) -> list[int]:
        found = []
        for host, port in ends:
            own = self.of_host.get(host, range(0))
            if port in (ports := self.ports[own.start : own.stop]):
                found.append(own.start + ports.index(port))
        return sorted(found)


class Series:
    def __init__(self, window_ticks: int) -> None:
        self._blocks: dict[str, _Block] = {}
        self._totals = np.zeros(1024, np.int64)
        self._history = np.zeros((window_ticks + 1, 1024), np.int64)
        self._times_s = np.zeros(window_ticks + 1)
        self._used = self._ticks = 0
        self._rows: Rows | None = None

    def begin(self, host: str, layout: Layout, totals: Longs) -> None:
        """The host's counters start from here, as if they had stood still until now."""
        block = self._blocks.get(host)
        if block is None or block.layout is not layout:
            self.remove(host)
            self._make_room(len(totals))
            block = self._blocks[host] = _Block(host, layout, self._used)
            self._used += len(totals)
        self._totals[block.span] = self._history[:, block.span] = totals

    def carry_on(self, host: str, layout: Layout, totals: Longs) -> None:
        """Like `begin`, but the counters that remain keep their history."""
        block = self._blocks[host]
        old, new = _shared(block.layout, layout)
        history = self._history[:, block.first + old]
        self.begin(host, layout, totals)
        self._history[:, self._blocks[host].first + new] = history

    def update(self, host: str, changed: Longs | None, totals: Longs) -> None:
        self._totals[self._blocks[host].span][slice(None) if changed is None else changed] = totals

    def remove(self, host: str) -> None:
        self._blocks.pop(host, None)
        self._rows = None

    def tick(self, now_s: float) -> PortTable:
        """What each port's counters have done in the window that ends now."""
        slot = self._ticks % len(self._history)
        self._history[slot], self._times_s[slot] = self._totals, now_s
        self._ticks += 1
        rows, oldest = self.rows, self._slots()[0]
        grown = (self._totals - self._history[oldest])[rows.counters]
        moved = np.flatnonzero(grown > 0)
        # Stored by column, which is how the rules read it. The first sample stays zero.
        values = np.zeros((2, len(NAMES), len(rows.ports)), np.int64)
        np.maximum.at(values[1].reshape(-1), rows.cells[moved], grown[moved] * rows.scales[moved])
        span_s = max(now_s - self._times_s[oldest], 1e-9)
        return PortTable(
            Counters(rows.places, NAMES, floats([now_s - span_s, now_s]), values.T, "agents"),
            np.ones(len(rows.ports), bool),
            np.full(len(rows.ports), span_s),
            rows.on_switch,
            _Samples(self, rows, range(len(rows.ports)), _LAST),
            _Samples(self, rows, range(len(rows.ports)), _FIRST),
        )

    def part_of(self, table: PortTable, chosen: Sequence[int]) -> PortTable:
        """Some rows of this tick's table."""
        picked, places = np.array(chosen, int), tuple(self.rows.places[row] for row in chosen)
        return PortTable(
            replace(table.counters, places=places, values=table.counters.values[picked]),
            table.is_fresh[picked],
            table.span_s[picked],
            table.on_switch[picked],
            _Samples(self, self.rows, chosen, _LAST),
            _Samples(self, self.rows, chosen, _FIRST),
        )

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            self._rows = self._index()
        return self._rows

    def samples(self, host: str, port: str, ticks: slice = _ALL) -> list[PortCounters]:
        """Of the window, oldest first, under the tool's own names."""
        block = self._blocks.get(host)
        if block is None or port not in block.layout.ports:
            return []
        layout = block.layout
        own = np.flatnonzero(layout.port_of == layout.ports.index(port))
        names, at = [layout.names[i] for i in own], Origin(f"{host}'s agent", 0, "", host)
        return [
            PortCounters(
                at,
                port,
                dict(zip(names, self._history[slot, block.first + own].tolist(), strict=True)),
                float(self._times_s[slot]),
                layout.is_switch,
            )
            for slot in self._slots()[ticks]
        ]

    def _slots(self) -> list[int]:
        depth = len(self._history)
        return [tick % depth for tick in range(max(0, self._ticks - depth), self._ticks)]

    def _make_room(self, count: int) -> None:
        """Also closes the gaps that changed and forgotten hosts have left."""
        if self._used + count <= len(self._totals):
            return
        blocks = self._blocks.values()
        kept = np.concatenate([np.zeros(0, int), *(np.arange(b.span.start, b.span.stop) for b in blocks)])
        room = (len(kept) + count) * 5 // 4 + 1024
        totals, history = np.zeros(room, np.int64), np.zeros((len(self._history), room), np.int64)
        for new, old in zip((totals, *history), (self._totals, *self._history), strict=True):
            new[: len(kept)] = old[kept]
        self._totals, self._history, self._used = totals, history, 0
        for block in blocks:
            block.first, self._used = self._used, self._used + len(block.layout.names)

    def _index(self) -> Rows:
        blocks = list(self._blocks.values())
        port_counts = [len(block.layout.ports) for block in blocks]
        first_rows = np.cumsum([0, *port_counts])
        hosts = tuple(block.host for block in blocks for _ in block.layout.ports)
        ports = tuple(port for block in blocks for port in block.layout.ports)
        cell_counts = [block.layout.cells.shape[1] for block in blocks]
        counter, port, column, scales = np.concatenate(
            [np.zeros((4, 0), int), *(b.layout.cells for b in blocks)], axis=1
        )
        return Rows(
            hosts,
            ports,
            tuple(map("/".join, zip(hosts, ports, strict=True))),
            np.repeat(np.array([block.layout.is_switch for block in blocks], bool), port_counts),
            {block.host: range(first_rows[i], first_rows[i + 1]) for i, block in enumerate(blocks)},
            counter + np.repeat(np.array([block.first for block in blocks], int), cell_counts),
            column * len(ports) + port + np.repeat(first_rows[:-1], cell_counts),
            scales.astype(np.int8),
        )


class _Samples(Sequence[PortCounters]):
    """One sample of each port, made only for the rows that a rule quotes."""

    def __init__(self, series: Series, rows: Rows, chosen: Sequence[int], tick: slice) -> None:
        self._series, self._rows, self._chosen, self._tick = series, rows, chosen, tick

    def __len__(self) -> int:
        return len(self._chosen)

    @overload
    def __getitem__(self, row: int) -> PortCounters: ...
    @overload
    def __getitem__(self, row: slice) -> Sequence[PortCounters]: ...
    def __getitem__(self, row: int | slice) -> PortCounters | Sequence[PortCounters]:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        row = self._chosen[row]
        return self._series.samples(self._rows.hosts[row], self._rows.ports[row], self._tick)[0]

    def __iter__(self) -> Iterator[PortCounters]:
        return map(self.__getitem__, range(len(self)))
