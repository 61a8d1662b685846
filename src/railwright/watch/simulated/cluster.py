"""Folders that stand in for each host's /sys, and metrics that stand in for the switches'."""

import json
import logging
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from railwright.cluster.congestion import Dcqcn
from railwright.errors import bad_input, choose
from railwright.watch.simulated.folders import NicFolder, put
from railwright.watch.simulated.runs import SEEDS, Fault, Rates, cluster_of, rates_of
from railwright.watch.simulated.switches import SwitchPort, metrics_text, serving_metrics

FAULTS = ("bit_errors", "loss", "stalled", "down")
_USUAL_RATES = {"bit_errors": 1e-7, "loss": 1e-3}
_MOST_HOSTS = 16


class SimulatedCluster:
    """Hosts node0, node1, ... with NICs mlx5_0 and mlx5_1 of 100 Gb/s, which run rings and incasts.

        cluster = SimulatedCluster(folder, hosts=4)
        cluster.set_knobs(rp_time_reset=10_000)
        with cluster.running():  # or call advance() yourself
            ...  # railwright agent --host node0 --sysfs {cluster.sysfs("node0")} --apply

    The congestion knobs are read back from where mlx5 keeps them, at each `advance`:
    kernel/debug/mlx5/ADDRESS/cc_params/rp_*, with ADDRESS the target of class/infiniband/DEVICE/device; and
    class/net/NETDEV/ecn/roce_np/min_time_between_cnps. What a NIC sends on average, with 4 hosts:

        the defaults                                         about 92 Gb/s
        rp_time_reset=10000 (bad: it never recovers)         about 50 (some NICs 3, others 100)
        rp_time_reset=1000 (the worst that the tuner tries)  about 81 on every NIC, paused twice as long
        rp_time_reset=50, rp_ai_rate=100, rp_hai_rate=500    about 98
        rp_min_dec_fac=100 (bad: it ignores congestion)      about 100, but paused 8 times as long

    The packet engine has one set of knobs for all NICs. So each NIC counts as it would if all had its own
    knobs, and the switches count the mean of those runs. Each new state costs three runs of about 0.1 s.
    """

    def __init__(self, folder: Path, hosts: int = 4, *, seed: int = 0) -> None:
        if not 3 <= hosts <= _MOST_HOSTS:
            raise bad_input(f"{hosts} is not from 3 to {_MOST_HOSTS}", "--hosts")
        self.folder, self.cluster = Path(folder), cluster_of(hosts)
        self.hosts = tuple(f"node{i}" for i in range(hosts))
        self._faults: tuple[Fault, ...] = ()
        self._random, self._lock = random.Random(seed), threading.RLock()
        first = rates_of(hosts, (), (), 0)
        self._names, self._ends = first.names, [_end(place) for place in first.places]
        self._counts = np.zeros_like(first.per_s)
        self._is_down, self._transitions = first.is_down, np.ones(len(first.places), int)
        self._nics = {
            row: NicFolder(self.sysfs(host), int(port.removeprefix("mlx5_")), first.names)
            for row, (host, port) in enumerate(self._ends)
            if host in self.hosts
        }
        for host in self.hosts:
            put(self.sysfs(host) / "simulated", "These counters come from railwright's packet engine.")
            put(self.sysfs(host) / "commands/lldpctl -f json", self._neighbours(host))
        self.advance(0)

    def sysfs(self, host: str) -> Path:
        return self.folder / choose(host, self.hosts, "host")

    def set_knobs(self, hosts: Sequence[str] | None = None, **knobs: int) -> None:
        """On every NIC of these hosts, or of all."""
        Dcqcn.model_validate(knobs)
        for row, nic in self._nics.items():
            if hosts is None or self._ends[row][0] in hosts:
                nic.set_knobs(knobs)

    def inject(self, kind: str, place: str, rate: float | None = None) -> None:
        """As in a cluster file's `faults`: ("bit_errors", "leaf0:p4"), or ("stalled", "node1/nic0")."""
        kind = choose(kind, FAULTS, "fault")
        fault: Fault = ((kind, place),)
        if kind in _USUAL_RATES:
            fault += (("rate", rate or _USUAL_RATES[kind]),)
        if kind == "down":  # a link that was never there would have no counters
            fault += (("at", "1us"),)
        faults = (*self._faults, fault)
        rates_of(len(self.hosts), (), faults, 0)  # which refuses a place that does not exist
        self._faults = faults

    def repair(self) -> None:
        self._faults = ()

    def advance(self, seconds: float) -> None:
        """Counts on for this long, in the present state."""
        seed, faults = self._random.randrange(SEEDS), self._faults
        with self._lock:
            knobs = {row: nic.knobs() for row, nic in self._nics.items()}
            runs = {row: rates_of(len(self.hosts), own, faults, seed) for row, own in knobs.items()}
            per_s = np.mean([run.per_s for run in runs.values()], axis=0)
            for row, run in runs.items():
                per_s[row] = run.per_s[row]
            self._counts += per_s * seconds
            self._follow_links(run)
            counts = self._counts.astype(np.int64)
            for row, nic in self._nics.items():
                nic.set_counters(counts[row].tolist())

    @contextmanager
    def running(self, interval_s: float = 0.05) -> Iterator[None]:
        """Advances with the real clock, in a thread."""
        stop = threading.Event()

        def run() -> None:
            last_s = time.monotonic()
            while not stop.wait(interval_s):
                passed_s = time.monotonic() - last_s
                last_s += passed_s
                try:
                    self.advance(passed_s)
                except OSError as error:
                    logging.getLogger("railwright.watch").warning("The simulation has stopped: %s", error)
                    return

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def switch_metrics(self) -> str:
        """What gnmic would serve, with examples/watch/gnmic.yaml."""
        with self._lock:
            counts = self._counts.astype(np.int64).tolist()
            return metrics_text(
                SwitchPort(
                    *self._ends[row],
                    dict(zip(self._names, counts[row], strict=True)),
                    not self._is_down[row],
                    int(self._transitions[row]),
                    self._ends[row ^ 1][0],
                    self._nics[row ^ 1].netdev if row ^ 1 in self._nics else self._ends[row ^ 1][1],
                )
                for row in range(len(self._ends))
                if row not in self._nics
            )

    @contextmanager
    def serving_switches(self) -> Iterator[str]:
        """Gives the URL for `railwright agent --switches`, on loopback."""
        with serving_metrics(self.switch_metrics) as url:
            yield url

    def _follow_links(self, run: Rates) -> None:
        for row in np.flatnonzero(run.is_down != self._is_down).tolist():
            self._transitions[row] += 1
            if run.is_down[row]:
                self._counts[row, self._names.index("link_down_events_phy")] += 1
            if row in self._nics:
                self._nics[row].set_link(is_up=not run.is_down[row])
        self._is_down = run.is_down

    def _neighbours(self, host: str) -> str:
        seen = []
        for row, nic in self._nics.items():
            if self._ends[row][0] == host:
                switch, port = self._ends[row ^ 1]
                far = {"chassis": {switch: {}}, "port": {"id": {"type": "ifname", "value": port}}}
                seen.append({nic.netdev: far})
        return json.dumps({"lldp": {"interface": seen}}, indent=1)


def _end(place: str) -> tuple[str, str]:
    """From the engine's node1/nic0:p0 or leaf0:p2."""
    device, _, port = place.partition(":")
    host, _, nic = device.partition("/nic")
    return host, f"mlx5_{nic}" if nic else port
