"""The simulated cluster's fabric and traffic, and how fast its counters grow in each state."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from railwright import progress
from railwright.arrays import Flags, Floats
from railwright.cluster.loading import load_cluster
from railwright.cluster.model import Cluster
from railwright.engines.flows import Flows, make_flows
from railwright.engines.packet.run import simulate_packets
from railwright.fabric.build import build_fabric

NICS, GBPS, SEEDS = 2, 100, 3
_RUN_US, _INCASTS_US, _INCAST_BYTES = 6000, 2000, 750e3

Knobs = tuple[tuple[str, int], ...]
"""Those that differ from the defaults."""
Fault = tuple[tuple[str, str | float], ...]
"""The items of an entry of a cluster file's `faults`."""


@dataclass(frozen=True, eq=False)
class Rates:
    places: tuple[str, ...]
    """The two ends of a cable come together."""
    names: tuple[str, ...]
    per_s: Floats
    """Places by names."""
    is_down: Flags


def cluster_of(hosts: int, knobs: Knobs = (), faults: tuple[Fault, ...] = ()) -> Cluster:
    speed = f"{GBPS}Gbps"
    node = {"preset": "dgx-h100", "gpus": NICS, "nics": NICS, "domain_gpus": NICS, "nic_speed": speed}
    fabric = {
        "transport": "roce",
        "topology": "rail-optimized",
        # Small enough that even a few hosts need several switches.
        "switch": {"ports": 8 if hosts > 4 else 6 if hosts == 4 else 4, "speed": speed, "buffer": "8MiB"},
        "load_balancing": "d-mod-k",
        "dcqcn": dict(knobs),
        # So that a healthy incast pauses its senders for a moment.
        "qos": {"ecn": {"kmin": "50KB", "kmax": "400KB"}, "pfc": {"xoff": "200KB"}},
    }
    return load_cluster({"nodes": hosts, "node": node, "fabric": fabric, "faults": list(map(dict, faults))})


def _traffic(hosts: int) -> Flows:
    """A ring on each rail that never ends, and an incast to each host in turn."""
    ranks = np.arange(hosts * NICS)
    src, dst = np.nonzero((ranks[:, None] % NICS == ranks % NICS) & (ranks[:, None] != ranks))
    return make_flows(
        np.r_[ranks, src],
        np.r_[np.roll(ranks, -NICS), dst],
        np.r_[np.full(len(ranks), 1e9), np.full(len(src), _INCAST_BYTES // (hosts - 1))],
        start_us=np.r_[np.zeros(len(ranks)), dst // NICS * _INCASTS_US / hosts],
    )


@lru_cache(512)
def rates_of(hosts: int, knobs: Knobs, faults: tuple[Fault, ...], seed: int) -> Rates:
    with progress.listening(lambda *_: None):  # a run is over in a moment
        fabric = build_fabric(cluster_of(hosts, knobs, faults))
        counters = simulate_packets(fabric, _traffic(hosts), seed=seed, until_us=_RUN_US).port_counters()
    per_s = counters.values[:, :, -1] / (_RUN_US / 1e6)
    per_s[:, counters.names.index("link_down_events_phy")] = 0  # which happens once, and is no rate
    return Rates(counters.places, counters.names, per_s, counters.increase("link_down_events_phy") > 0)
