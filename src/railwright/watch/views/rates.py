"""What the page and the metrics show of each port."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from railwright.arrays import Flags, Floats, Longs
from railwright.doctor.ports import NAMES, PortTable
from railwright.watch.monitor.series import Rows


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

    def row_of(self, host: str, port: str) -> int | None:
        return next((row for row in self.rows.of_host.get(host, ()) if self.rows.ports[row] == port), None)


def chart_of(rows: Rows) -> Chart:
    is_counted = np.zeros((len(NAMES), len(rows.ports)), bool)
    is_counted.reshape(-1)[rows.cells] = True
    return Chart(secrets.token_hex(6), rows, is_counted)


def rates_of(table: PortTable, chart: Chart) -> Rates:
    rates = {}
    for name, measure in MEASURES.items():
        grown = np.sum([table[column] for column in measure.columns], axis=0, dtype=float)
        is_counted = chart.is_counted[[NAMES.index(column) for column in measure.columns]].any(axis=0)
        rates[name] = np.where(is_counted, grown / table.span_s, np.nan)
    return rates


def highest(rates: Floats, count: int) -> Longs:
    """The rows with the highest rates above zero, highest first."""
    rows = np.flatnonzero(rates > 0)
    if len(rows) > count:
        rows = np.sort(rows[np.argpartition(-rates[rows], count)[:count]])
    return rows[np.argsort(-rates[rows], kind="stable")]
