"""The flow engine's ECMP hash (native/flow/router.cpp), for all source ports of a flow at once.

The UDP source port is the label of a connection. The tests hold this against the router itself.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from railwright.arrays import Longs
from railwright.fabric.graph import Fabric
from railwright.fabric.routing import tier_seeds

SOURCE_PORTS = np.arange(0xC000, 0x10000, dtype=np.uint64)


class Hash:
    def __init__(self, fabric: Fabric, seed: int) -> None:
        self._seeds = _mix(np.array(tier_seeds(fabric, seed), np.uint64))
        cables = fabric.nodes.port_link // 2
        self._first_cable = int(cables[0])
        self._port_number = np.argsort(np.argsort(fabric.links.b[cables], kind="stable"))

    def paths(
        self, src: int, dst: int, cable: int, uplinks: Sequence[int], parallel: Sequence[int], tries: int
    ) -> Longs:
        """The path that each of the first `tries` source ports selects, for a flow that leaves by `cable`
        and climbs tiers with these `uplinks`. -1 where it comes down by a link that no path number names."""
        port = int(self._port_number[cable - self._first_cable])
        key = _mix(_mix(_mix([src << 32 | dst]) + SOURCE_PORTS[:tries]) + _mix([port << 16]))
        choices = [_mix(key + self._seeds[min(t, len(self._seeds) - 1)]) for t in range(len(uplinks) + 1)]
        path, is_named, unit = np.zeros(len(key), np.int64), np.ones(len(key), bool), 1
        for tier, (count, twins) in enumerate(zip(uplinks, parallel, strict=True)):
            digit = choices[tier] % np.uint64(count)
            path += unit * digit.astype(np.int64)
            if twins > 1:
                is_named &= choices[tier + 1] % np.uint64(twins) == digit % np.uint64(twins)
            unit *= count
        return np.where(is_named, path, -1)


def _mix(values: ArrayLike) -> NDArray[np.uint64]:
    x = np.asarray(values, np.uint64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
