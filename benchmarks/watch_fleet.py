"""The load of benchmarks/watch_scale.py: made-up counters, sent by the agent's own reporter and client."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import numpy as np

from railwright.facts.base import Origin
from railwright.facts.network import Neighbour, Port
from railwright.watch.agent.reporter import Reporter
from railwright.watch.plane.client import Upstream, report_for_ever
from railwright.watch.wire.watch_pb2 import Batch, Orders

NICS, HOSTS_A_LEAF = 8, 32
# A second of a busy and healthy 400G port.
PER_S = {
    **dict.fromkeys(("tx_bytes_phy", "rx_bytes_phy", "tx_prio3_bytes", "rx_prio3_bytes"), 40e9),
    **dict.fromkeys(("tx_packets_phy", "rx_packets_phy", "tx_prio3_packets", "rx_prio3_packets"), 1e7),
    **dict.fromkeys(("port_xmit_data", "port_rcv_data"), 1e10),
    **dict.fromkeys(("port_xmit_packets", "port_rcv_packets"), 1e7),
    **dict.fromkeys(("rx_write_requests", "rx_read_requests"), 1e4),
    **dict.fromkeys(("rp_cnp_handled", "np_cnp_sent", "np_ecn_marked_roce_packets"), 200),
    **dict.fromkeys(("tx_prio3_pause", "rx_prio3_pause"), 4),
    "rx_corrected_bits_phy": 3000,
    "rx_crc_errors_phy": 0,  # the twenty-first, which moves only for the planted fault
}
COUNTERS = [(f"mlx5_{nic}", name) for nic in range(NICS) for name in PER_S]


def _set_ports(reporter: Reporter, down: int | None = None) -> None:
    at = Origin("sysfs", 0, "", reporter.host)
    states = [("down", "polling") if nic == down else ("active", "linkup") for nic in range(NICS)]
    ports = [
        Port(at, f"mlx5_{n}", *state, 400, 4, "Ethernet", netdev=f"eth{n}") for n, state in enumerate(states)
    ]
    reporter.set_facts("ports", ports)


def _reporter(number: int) -> Reporter:
    reporter, nics = Reporter(f"node{number}", is_simulated=True), range(NICS)
    at, (group, port) = Origin("sysfs", 0, "", reporter.host), divmod(number, HOSTS_A_LEAF)
    _set_ports(reporter)
    reporter.set_facts("cables", [Neighbour(at, f"mlx5_{n}", f"leaf{group}-{n}", f"swp{port}") for n in nics])
    return reporter


class Sender:
    """One stream: a relay's, or with one host, an agent's."""

    def __init__(self, numbers: range) -> None:
        self._reporters = {reporter.host: reporter for reporter in map(_reporter, numbers)}
        spread = np.random.default_rng(numbers[0]).uniform(0.95, 1.05, (len(numbers), len(COUNTERS)))
        self._per_s = spread * np.tile(list(PER_S.values()), NICS)
        self._totals, self._sent_s = np.zeros_like(self._per_s), time.monotonic()
        self.settled_s = 0.0
        """When the last batch was sent of which every report was used."""
        self.streams = 0

    def corrupt(self, row: int, port: str) -> None:
        self._per_s[row, COUNTERS.index((port, "rx_crc_errors_phy"))] = 5000

    def set_port_down(self, nic: int | None) -> None:
        _set_ports(next(iter(self._reporters.values())), nic)

    def next_batch(self, is_new: bool) -> Batch:
        now_s = time.monotonic()
        self._totals += self._per_s * (now_s - self._sent_s)
        self._sent_s, batch = now_s, Batch(is_relayed=len(self._reporters) > 1)
        if is_new:
            self.streams += 1
        for reporter, totals in zip(self._reporters.values(), self._totals.astype(np.int64), strict=True):
            reporter.set_counters(COUNTERS, totals)
            reporter.must_be_whole |= is_new
            batch.reports.append(reporter.report())
        return batch

    def obey(self, orders: Orders) -> None:
        owing = [order.host for order in orders.orders if order.resend]
        for host in owing:
            self._reporters[host].must_be_whole = True
        if not owing:
            self.settled_s = self._sent_s


@asynccontextmanager
async def sending(senders: Sequence[Sender], upstreams: Sequence[Upstream]) -> AsyncIterator[None]:
    """They all connect at once, each with a connection of its own."""
    tasks = [
        asyncio.create_task(report_for_ever(upstream, sender.next_batch, sender.obey, 1.0))
        for sender, upstream in zip(senders, upstreams, strict=True)
    ]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
