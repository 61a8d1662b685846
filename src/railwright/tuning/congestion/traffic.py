"""The traffic patterns, on a bounded part of the cluster, and one run of the packet engine."""

import contextlib
from dataclasses import asdict
from typing import Any

import numpy as np

from railwright.arrays import Ints, ints
from railwright.cluster.loading import with_keys
from railwright.cluster.model import Cluster
from railwright.engines.flows import Flows, make_flows
from railwright.engines.packet.run import simulate_packets
from railwright.errors import InputError, bad_input
from railwright.fabric.build import build_fabric
from railwright.fabric.graph import Fabric
from railwright.tuning.congestion.knobs import keys_of
from railwright.tuning.workers import Point

PATTERNS = ("incast", "all_to_all", "permutation")

# Sizes are times at a NIC's speed, so that each pattern outlasts several of DCQCN's 300 µs recoveries.
_INCAST_SENDER_S, _ALL_TO_ALL_PAIR_S, _PERMUTATION_S = 320e-6, 60e-6, 320e-6
_GROUP, _POPULARITY = 8, 3
_MOST_NODES = 256
_WHOLE_CLUSTER_KEYS = ("job", "inference", "faults", "hosts", "fabric.sites", "fabric.reserve_nodes")


def part_of(cluster: Cluster, hosts: int) -> Fabric:
    """Setting up a large fabric's idle ports would take longer than the traffic, so a smaller is built."""
    domain_nodes = max(1, (cluster.node.domain_gpus or 1) // cluster.node.gpus)
    nodes = -(-max(hosts, _MOST_NODES) // domain_nodes) * domain_nodes
    if cluster.nodes > nodes and not cluster.fabric.cables:
        with contextlib.suppress(InputError):  # then the whole is used, which is only slower
            return build_fabric(with_keys(cluster, {"nodes": nodes} | dict.fromkeys(_WHOLE_CLUSTER_KEYS)))
    return build_fabric(cluster)


def ranks_of(fabric: Fabric, hosts: int) -> Ints:
    """The first rank of each of the first hosts. With too few hosts, more ranks of each."""
    used = min(hosts, fabric.nodes.count)
    each = min(fabric.nodes.ranks, hosts // used)
    return ints((np.arange(used)[:, None] * fabric.nodes.ranks + np.arange(each)).ravel())


def flows_of(fabric: Fabric, hosts: int, pattern: str) -> Flows:
    ranks = ranks_of(fabric, hosts)
    if pattern == "incast":
        src, dst, time_s = ranks, np.full(len(ranks), ranks[0]), np.full(len(ranks), _INCAST_SENDER_S)
    elif pattern == "permutation":
        src, dst, time_s = ranks, np.roll(ranks, len(ranks) // 2), np.full(len(ranks), _PERMUTATION_S)
    else:
        # Groups of experts, strided so that they cross the spines. The first of each is the popular one.
        groups = max(1, len(ranks) // _GROUP)
        group = np.arange(len(ranks)) % groups
        i, j = np.nonzero(group[:, None] == group)
        src, dst, time_s = ranks[i], ranks[j], _ALL_TO_ALL_PAIR_S * np.where(j < groups, _POPULARITY, 1)
    domain_ranks = max(fabric.nodes.domain_ranks, fabric.nodes.ranks)
    leaves = src // domain_ranks != dst // domain_ranks
    if not leaves.any():
        message = f"the first {hosts} hosts share one scale-up domain, so no traffic crosses the network"
        raise bad_input(message, "--hosts", "Use more hosts.")
    size_bytes = np.round(time_s * fabric.cluster.node.nic_speed_bytes_per_s)
    return make_flows(src[leaves], dst[leaves], size_bytes[leaves])


def simulate(shared: tuple[Cluster, int], point: Point) -> dict[str, Any]:
    cluster, hosts = shared
    fabric = build_fabric(with_keys(cluster, keys_of(cluster, point["settings"])))
    flows = flows_of(fabric, hosts, point["pattern"])
    run = simulate_packets(fabric, flows, seed=point["seed"])
    if run.outcome != "complete":
        raise bad_input(f"the {point['pattern']} never finished", remedy="Look at the file's faults.")
    result = {"time_us": float(run.finish_us.max()), "counters": asdict(run.counters)}
    if not point["with_flows"]:
        return result
    columns = (flows.src.tolist(), flows.dst.tolist(), flows.size_bytes.tolist(), run.finish_us.tolist())
    return result | {
        "flows": [
            {"src": src, "dst": dst, "size_bytes": int(size), "finish_us": finish_us}
            for src, dst, size, finish_us in zip(*columns, strict=True)
        ]
    }
