"""Which nodes a workload takes, and in what order."""

import numpy as np

from railwright.arrays import Ints, ceil_div, count_to, ints
from railwright.cluster.job import Placement, Zone
from railwright.cluster.model import Cluster
from railwright.fabric.graph import Fabric


def zone_of_nodes(fabric: Fabric, between: Zone) -> Ints:
    """For each node, the number of its site or pod."""
    cluster, shape = fabric.cluster, fabric.shape
    site_nodes = cluster.nodes // (shape.sites if shape else 1)
    site, in_site = np.divmod(count_to(cluster.nodes), site_nodes)
    if between == "sites":
        return ints(site)
    if not shape or len(shape.tiers) < 3 or not (pod_nodes := shape.block_nodes()[1]):
        raise cluster.error("job.sync.between", "this fabric has no pods", "Set fabric.pod_nodes.")
    return ints(site * ceil_div(site_nodes, pod_nodes) + in_site // pod_nodes)


def place(cluster: Cluster, section: str, placement: Placement, count: int, zone: Ints, seed: int) -> Ints:
    """`count` nodes in the order of their ranks, in the fewest zones that can take equal shares."""
    if isinstance(placement, tuple):
        if len(placement) != count or len(set(placement)) < count or max(placement) >= cluster.nodes:
            remedy = f"List {count:,} different nodes, from 0 to {cluster.nodes - 1:,}."
            raise cluster.error(f"{section}.placement", "does not fit the cluster", remedy)
        return ints(placement)
    sizes = np.bincount(zone)
    zones = next((n for n in range(1, len(sizes) + 1) if count % n == 0 and count // n <= sizes[n - 1]), 0)
    homes = np.split(count_to(cluster.nodes), np.cumsum(sizes)[:-1])
    if placement == "scattered":
        # Schedulers keep a scale-up domain together, wherever they put it.
        random, span = (
            np.random.default_rng(seed % 2**64),
            max(1, cluster.node.domain_gpus // cluster.node.gpus),
        )
        for nodes in homes:
            whole = nodes[: len(nodes) // span * span].reshape(-1, span)
            whole[:] = random.permutation(whole)
    return ints(
        np.concatenate([nodes[: count // zones] for nodes in homes[:zones]] if zones else homes)[:count]
    )


def ranks_on(cluster: Cluster, nodes: Ints) -> Ints:
    return ints(nodes[:, None] * cluster.node.gpus + count_to(cluster.node.gpus))
