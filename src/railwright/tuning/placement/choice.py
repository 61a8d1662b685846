"""The nodes and the rank order of least cost, exactly: a knapsack at each group of the fabric's tree.

A ring in rank order pays for each group that one of its hops leaves. In the tree's order it leaves every
group that it touches once, or never if all of it is inside, and no order does better. So the cost depends
only on how many nodes each group gives.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from railwright.arrays import Floats, Ints, count_to, floats, ints
from railwright.deploy.grouping import domains_of_nodes, tiers_of_nodes
from railwright.fabric.graph import Fabric

_GRAINS = 1000  # prices are whole thousandths, so that sums are exact


@dataclass(frozen=True)
class Level:
    name: str
    group: Ints
    """Of each node. Every group lies within one of the next level."""
    price: Floats
    """Of leaving each group, in thousandths."""
    is_scale_up: bool = False


def levels_of(fabric: Fabric, jobs: Sequence[Ints]) -> list[Level]:
    """From the smallest groups to the largest, without the whole cluster."""
    tiers, domain = tiers_of_nodes(fabric)[:-1], domains_of_nodes(fabric)
    src, dst = ring_hops(jobs)
    levels = []
    for height, group in enumerate(tiers):
        if domain is not None and group.max() > domain.max():
            group = _numbered(domain.astype(np.int64) * len(group) + group)
        elif domain is not None:
            group = _numbered(group[np.searchsorted(domain, domain)])  # a domain goes with its first node
        others = np.bincount(group[src][group[src] != group[dst]], minlength=group.max() + 1)
        # A larger group has more uplinks, so a hop is less likely to meet another's there.
        leaves = np.bincount(group) / np.bincount(tiers[0]).max()
        price = np.round(_GRAINS * (1 + others / np.maximum(1, leaves)))
        levels.append(Level(f"tier {height + 1}" if height else "leaf", group, floats(price)))
    if domain is not None:
        below = sum(int(group.max() > domain.max()) for group in tiers)
        levels.insert(below, Level("scale-up", domain, floats(np.full(domain.max() + 1, _GRAINS)), True))
    return levels


def ring_hops(rings: Sequence[Ints]) -> tuple[Ints, Ints]:
    rings = [ring for ring in rings if len(ring) > 1]
    return (
        ints(np.concatenate([ints([]), *rings])),
        ints(np.concatenate([ints([]), *(np.roll(ring, -1) for ring in rings)])),
    )


def groups_left(level: Level, nodes: Ints) -> Ints:
    """One for each hop of the ring that leaves a group."""
    group = level.group[nodes]
    return ints(group[group != np.roll(group, -1)])


def cost_of(levels: Sequence[Level], nodes: Ints) -> float:
    return sum(float(level.price[groups_left(level, nodes)].sum()) for level in levels) / _GRAINS


def choose_nodes(levels: Sequence[Level], free: Ints, count: int, together: int = 1) -> Ints | None:
    """Each scale-up domain gives a multiple of `together` nodes; None if that cannot be.

    Of equal costs, it takes the one that leaves the fewest free nodes in the lowest groups that it touches.
    """

    def solve(height: int, nodes: Ints) -> _Group:
        taken = count_to(min(len(nodes), count) + 1)
        if height <= 0:
            parts, sums = [], [floats(np.where(taken > 0, len(nodes) - taken, 0))]
        else:
            below = levels[height - 1].group[nodes]
            order = np.argsort(below, kind="stable")
            pieces = np.split(nodes[order], np.flatnonzero(np.diff(below[order])) + 1)
            parts, sums = [solve(height - 1, piece) for piece in pieces], [floats([0])]
            for part in parts:
                sums.append(_cheapest_sums(sums[-1], part.cost, count))
        cost = sums[-1].copy()
        if height < len(levels):
            level = levels[height]
            cost[1:count] += level.price[level.group[nodes[0]]] * len(free)  # outweighs any tie-break
            if level.is_scale_up:
                cost[taken % together > 0] = np.inf
        return _Group(nodes, cost, parts, sums)

    whole = solve(len(levels), free)
    return ints(np.concatenate(_take(whole, count))) if np.isfinite(whole.cost[count]) else None


@dataclass(frozen=True)
class _Group:
    free: Ints
    cost: Floats
    """By the number of nodes taken."""
    parts: list["_Group"]
    sums: list[Floats]
    """Likewise, from the first i parts only."""


def _cheapest_sums(a: Floats, b: Floats, most: int) -> Floats:
    short, long = sorted((a, b), key=len)
    found = np.full(min(len(a) + len(b) - 1, most + 1), np.inf)
    for i, cost in enumerate(short.tolist()):
        window = found[i : i + len(long)]
        np.minimum(window, long[: len(window)] + cost, out=window)
    return found


def _take(group: _Group, count: int) -> list[Ints]:
    if not group.parts or not count:
        return [group.free[:count]]
    found = []
    for part, before in zip(group.parts[::-1], group.sums[-2::-1], strict=True):
        shares = np.arange(max(0, count - len(before) + 1), min(count, len(part.cost) - 1) + 1)
        share = int(shares[np.argmin(part.cost[shares] + before[count - shares])])
        found.append(_take(part, share))
        count -= share
    return [nodes for each in reversed(found) for nodes in each]


def _numbered(keys: np.ndarray) -> Ints:
    return ints(np.unique(keys, return_inverse=True)[1])
