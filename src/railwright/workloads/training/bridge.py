"""Gradients on their way between sub-clusters that share no collective library.

They go to a few hosts over each sub-cluster's own fabric, into host memory, across a TCP network, and back.
"""

import numpy as np

from railwright.arrays import count_to
from railwright.cluster.job import Bridge
from railwright.cluster.loading import load_cluster
from railwright.engines.link_times import transfer_times
from railwright.fabric.build import build_fabric
from railwright.fabric.graph import Fabric
from railwright.libraries.groups import Groups
from railwright.workloads.placement import ranks_on
from railwright.workloads.training.run import Run


def bridge_s(runs: list[Run], bridge: Bridge, size_bytes: float) -> dict[str, float]:
    """One synchronisation, leg by leg. Pieces are pipelined, so the slowest leg sets the pace."""
    hosts = min(bridge.hosts, *(len(run.nodes) for run in runs))
    return {
        "fabric": max(_gather_s(run, hosts, size_bytes) for run in runs),
        "PCIe": max(size_bytes / hosts / _pcie_bytes_per_s(run) for run in runs),
        "bridge": _across_s(len(runs), hosts, bridge, size_bytes),
    }


def _pcie_bytes_per_s(run: Run) -> float:
    node = run.fabric.cluster.node
    return node.gpus * node.pcie.bytes_per_s


def _gather_s(run: Run, hosts: int, size_bytes: float) -> float:
    ranks = ranks_on(run.fabric.cluster, run.nodes)
    gates = ranks_on(run.fabric.cluster, run.nodes[count_to(hosts) * len(run.nodes) // hosts])
    link_s, latency_s = transfer_times(
        run.fabric, ranks, np.resize(gates, len(ranks)), size_bytes / len(ranks), seed=run.seed
    )
    return float(link_s.max()) + 2 * latency_s


def _across_s(parties: int, hosts: int, bridge: Bridge, size_bytes: float) -> float:
    gates = count_to(parties * hosts)
    if bridge.via == "hosts":
        # Host i of every sub-cluster answers for the same slice.
        groups = Groups(_network(len(gates), bridge), gates.reshape(hosts, parties))
        return groups.call("all_reduce", size_bytes / hosts).time_s
    network, servers = _network(len(gates) + bridge.servers, bridge), len(gates) + count_to(bridge.servers)
    link_s, latency_s = transfer_times(network, gates[:, None], servers, size_bytes / hosts / bridge.servers)
    # Pulls take the other direction of each link, so they keep up with the pushes.
    return float(link_s.max()) + 2 * latency_s


def _network(hosts: int, bridge: Bridge) -> Fabric:
    speed = f"{bridge.bytes_per_s}B/s"
    node = {
        "preset": "cpu-hpc",
        "gpus": 1,
        "nic_speed": speed,
        "core_speed": speed,
        "pcie": {"generation": 6, "lanes": 64},
    }
    fabric = {
        "transport": "tcp",
        "topology": "single-switch",
        "switch": {"ports": hosts},
        "link_latency": f"{bridge.latency_s / 2}s",
    }
    return build_fabric(load_cluster({"nodes": hosts, "node": node, "fabric": fabric}))
