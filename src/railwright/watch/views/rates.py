"""What the page and the metrics show of each port."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from railwright.arrays import Flags, Floats, Longs
from railwright.doctor.ports import NAMES, PortTable
from railwright.watch.monitor.series import Layout, Rows


@dataclass(frozen=True)
class Measure:
    metric: str
    """The end of its name in Prometheus."""
    meaning: str
    columns: tuple[str, ...]
    """Of the doctor's table. They are added."""


MEASURES = {
    "traffic": Measure("sent_bytes_per_second", "Bytes sent", ("sent",)),
    "errors": Measure("errors_per_second", "CRC and symbol errors", ("corrupt",)),
    "pauses": Measure(
        "pauses_per_second", "Pause frames sent and received", ("pauses_sent", "pauses_received")
    ),
    "retransmissions": Measure(
        "retransmissions_per_second", "Sequence errors and ACK timeouts", ("resent", "timeouts")
    ),
}

Rates = Mapping[str, Floats]
"""By measure, each port's rate per second. NaN where the port has no such counter, which is not zero."""


@dataclass(frozen=True, eq=False)
class Chart:
    """What changes only when ports come or go."""

    id: str
    rows: Rows
    is_counted: Flags
    """Columns by ports."""
    sent_unit_bytes: Floats

    def row_of(self, host: str, port: str) -> int | None:
        return next((row for row in self.rows.of_host.get(host, ()) if self.rows.ports[row] == port), None)


def chart_of(rows: Rows, layouts: Mapping[str, Layout | None]) -> Chart:
    is_counted, units = np.zeros((len(NAMES), len(rows.ports)), bool), np.full(len(rows.ports), np.nan)
    is_counted.reshape(-1)[rows.cells] = True
    for host, own in rows.of_host.items():
        # Its layout may have changed since the tick. Then the next tick has new rows.
        if (layout := layouts.get(host)) and len(layout.ports) == len(own):
            units[own.start : own.stop] = _sent_units(layout)
    return Chart(secrets.token_hex(6), rows, is_counted, units)


def rates_of(table: PortTable, chart: Chart) -> Rates:
    rates = {}
    for name, measure in MEASURES.items():
        grown = np.sum([table[column] for column in measure.columns], axis=0, dtype=float)
        is_counted = chart.is_counted[[NAMES.index(column) for column in measure.columns]].any(axis=0)
        rates[name] = np.where(is_counted, grown / table.span_s, np.nan)
    rates["traffic"] *= chart.sent_unit_bytes
    return rates


def highest(rates: Floats, count: int) -> Longs:
    """The rows with the highest rates above zero, highest first."""
    rows = np.flatnonzero(rates > 0)
    if len(rows) > count:
        rows = np.sort(rows[np.argpartition(-rates[rows], count)[:count]])
    return rows[np.argsort(-rates[rows], kind="stable")]


@lru_cache(256)
def _sent_units(layout: Layout) -> Floats:
    """The table's `sent` is in the unit of its tool: bytes, InfiniBand's words of four, or even packets."""
    units = np.full(len(layout.ports), np.nan)
    for counter, port, _ in layout.cells[:, layout.cells[2] == NAMES.index("sent")].T:
        name = layout.names[counter]
        # Of several the table has the largest count, which is that in the smallest unit.
        if re.search("byte|oct", name, re.IGNORECASE):
            units[port] = 1
        elif name in ("port_xmit_data", "PortXmitData"):
            units[port] = np.fmin(units[port], 4)
    return units
