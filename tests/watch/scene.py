"""A few hosts' real reporters and a real monitor, on a clock that the test turns."""

from collections import Counter

import numpy as np

from railwright.facts.base import Origin
from railwright.facts.network import Neighbour, Port
from railwright.watch.agent.reporter import Reporter
from railwright.watch.monitor.monitor import Monitor
from railwright.watch.options import Timing
from railwright.watch.wire.watch_pb2 import Report

NAMES = (
    *("tx_bytes_phy", "rx_crc_errors_phy", "link_down_events_phy", "tx_prio3_pause_duration"),
    *("rx_prio3_pause_duration", "packet_seq_err", "rx_corrected_bits_phy"),
)
AT = Origin("test", 0, "", "")


class Scene:
    """NIC r of host h goes to port h of leaf r."""

    def __init__(self, hosts=4, nics=2, timing=None):
        self.monitor, self.now_s = Monitor(timing or Timing()), 1000.0
        self.reporters = {f"node{h}": Reporter(f"node{h}") for h in range(hosts)}
        self.counters = [(f"mlx5_{nic}", name) for nic in range(nics) for name in NAMES]
        self.totals, self.silent, self.changes, self._nics = Counter(), set(), [], nics
        for h, (host, reporter) in enumerate(self.reporters.items()):
            reporter.set_facts(
                "cables", [Neighbour(AT, f"mlx5_{r}", f"leaf{r}", f"p{h}") for r in range(nics)]
            )
            self.set_ports(host)

    def set_ports(self, host, down=()):
        names = [f"mlx5_{nic}" for nic in range(self._nics)]
        ports = [Port(AT, name, "down" if name in down else "active", rate_gbps=400) for name in names]
        self.reporters[host].set_facts("ports", ports)

    def run(self, ticks, rates=None):
        """`rates` is per tick, by "host/port/counter". Gives the open alerts' rules and places."""
        for _ in range(ticks):
            self.now_s += 1
            self.totals.update(rates or {})
            for host, reporter in self.reporters.items():
                totals = [self.totals[f"{host}/{port}/{name}"] for port, name in self.counters]
                reporter.set_counters(self.counters, np.array(totals))
                if host not in self.silent:
                    report = Report.FromString(reporter.report().SerializeToString())
                    reporter.must_be_whole = not self.monitor.take(report, self.now_s)
            self.changes += self.monitor.tick(self.now_s, self.now_s)
        return [(alert.rule, alert.where) for alert in self.monitor.alerts.open]

    def count(self, kind):
        return sum(change.kind == kind for change in self.changes)
