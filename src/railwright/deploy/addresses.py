"""Addresses and AS numbers. Each follows from a position, so nothing is renumbered as a cluster grows.

Every NIC port is a routed link of its own. Its address is the pool's prefix, then the plane, the leaf of a
pair, the rail and the node. Links between switches have no addresses.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Network

from railwright.fabric.graph import Fabric

# With the default pool, the second octet is 32 x plane + 16 x leaf + rail, and the last two count nodes.
_READABLE_BITS = (2, 1, 4, 16)
_ASNS_PER_TIER = 1_000_000


def dotted(address: int) -> str:
    return f"{address >> 24}.{address >> 16 & 255}.{address >> 8 & 255}.{address & 255}"


def covering(first: int, end: int) -> Iterator[str]:
    """The fewest prefixes that hold exactly the addresses from `first` up to `end`."""
    while first < end:
        bits = min((first & -first).bit_length() - 1 if first else 32, (end - first).bit_length() - 1)
        yield f"{dotted(first)}/{32 - bits}"
        first += 1 << bits


@dataclass(frozen=True)
class Lane:
    """The same NIC port of every node."""

    plane: int
    leaf: int
    rail: int
    first: int
    prefix: str
    reaches: tuple[str, ...]
    """The prefixes that its network has routes to."""


class AddressPlan:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric, cluster = fabric, fabric.cluster
        self.spec = spec = cluster.addresses
        # Nothing that was found says that an NPU takes a /31.
        self.link_bits = 2 if cluster.library_name == "hccl" else 1
        places = list(self._places())
        needed = [max((place[i] for place in places), default=0).bit_length() for i in range(3)]
        needed.append((cluster.planned_nodes - 1).bit_length() + self.link_bits)
        room, bits = 32 - spec.nics.prefixlen, list(map(max, needed, _READABLE_BITS))
        if sum(bits) > room:
            bits = [*needed[:3], room - sum(needed[:3])]
        self._check("nics", spec.nics, 1 << sum(needed))
        self._check("management", spec.management, cluster.planned_nodes + 17)
        self._check("loopbacks", spec.loopbacks, fabric.switches.count + 1)

        def first(plane: int, leaf: int, rail: int) -> int:
            return int(spec.nics.network_address) + (((plane << bits[1] | leaf) << bits[2] | rail) << bits[3])

        def prefix(place: tuple[int, int, int]) -> str:
            return f"{dotted(first(*place))}/{32 - bits[3]}"

        def reaches(plane: int, rail: int) -> tuple[str, ...]:
            if cluster.fabric.topology == "rail-only":
                return tuple(prefix(place) for place in places if (place[0], place[2]) == (plane, rail))
            return (f"{dotted(first(plane, 0, 0))}/{32 - sum(bits[1:])}",)

        self.lanes = [
            Lane(*place, first(*place), prefix(place), reaches(place[0], place[2])) for place in places
        ]

    def link(self, node: int, lane: int) -> int:
        """The first address of a NIC port's link."""
        return self.lanes[lane].first + (node << self.link_bits)

    def gateway(self, node: int, lane: int) -> str:
        return dotted(self.link(node, lane) + self.link_bits - 1)

    def nic(self, node: int, lane: int) -> str:
        return dotted(self.link(node, lane) + self.link_bits)

    @property
    def link_length(self) -> int:
        return 32 - self.link_bits

    def management(self, node: int) -> str:
        """The first 16 are left for gateways."""
        return dotted(int(self.spec.management.network_address) + 16 + node)

    def loopback(self, switch: int) -> str:
        return dotted(int(self.spec.loopbacks.network_address) + 1 + switch)

    def asns(self) -> list[int]:
        """Per switch. Those above the same leaves share one, so that no route goes down and up (RFC 7938)."""
        switches, first = self.fabric.switches, self.spec.first_asn
        if not self.fabric.shape:
            return [first + i for i in range(switches.count)]
        tiers, begins = switches.tier.tolist(), switches.leaf_begin.tolist()
        return [first + tier * _ASNS_PER_TIER + begin for tier, begin in zip(tiers, begins, strict=True)]

    def _places(self) -> Iterator[tuple[int, int, int]]:
        nodes, shape = self.fabric.nodes, self.fabric.shape
        for nic in range(nodes.nics):
            for port in range(nodes.ports_per_nic):
                rail, plane = divmod(nic, nodes.nics // shape.ports.rails) if shape else (nic, 0)
                part, leaf = divmod(port, shape.ports.tors) if shape else (0, port)
                yield plane + part, leaf, rail

    def _check(self, key: str, pool: IPv4Network, count: int) -> None:
        if count > pool.num_addresses:
            remedy = f"Use a /{32 - (count - 1).bit_length()} or shorter."
            raise self.fabric.cluster.error(f"addresses.{key}", f"{pool} is too small", remedy)
