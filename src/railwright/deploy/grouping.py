"""Which nodes are near one another, tier by tier, as a scheduler wants to know it."""

import numpy as np

from railwright import _native
from railwright.arrays import Ints, count_to, ints
from railwright.fabric.graph import Fabric, LinkKind


def tiers_of_nodes(fabric: Fabric) -> list[Ints]:
    """Per tier, the group of each node: those that reach one another without going higher.

    Schedulers know nothing of rails, so a set of leaves is one group. The last tier is always one group.
    """
    links, nodes = fabric.links, fabric.cluster.nodes
    found: list[Ints] = []
    for top in (kind for kind in LinkKind if kind.in_network):
        used = (links.kind <= top) & (links.kind != LinkKind.SCALE_UP)
        part = _native.components(fabric.switches.first + fabric.switches.count, links.a[used], links.b[used])
        _, first, group = np.unique(
            part[count_to(nodes) * fabric.nodes.ranks], return_index=True, return_inverse=True
        )
        if not found or len(first) <= found[-1].max():
            found.append(ints(np.argsort(np.argsort(first))[group]))
    return [*found, ints(np.zeros(nodes))] if found[-1].any() else found


def domains_of_nodes(fabric: Fabric) -> Ints | None:
    """None unless a scale-up domain spans several nodes."""
    span = fabric.cluster.node.domain_gpus // fabric.cluster.node.gpus
    return ints(count_to(fabric.cluster.nodes) // span) if span > 1 else None


def members(group: Ints) -> list[list[int]]:
    order = np.argsort(group, kind="stable")
    return [each.tolist() for each in np.split(order, np.flatnonzero(np.diff(group[order])) + 1)]
