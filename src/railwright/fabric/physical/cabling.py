"""The cables of one network. A cage is a switch's or a NIC's socket; a broken-out one holds several links."""

import re
from dataclasses import dataclass

import numpy as np

from railwright.arrays import Flags, Floats, Ints, Longs, floats, ints
from railwright.fabric.graph import LinkKind
from railwright.fabric.physical import media
from railwright.fabric.physical.equipment import Equipment, Network, port_speed_bytes_per_s
from railwright.fabric.physical.racks import Floor, run_lengths_m


@dataclass(frozen=True, eq=False)
class Cabling:
    """Per link that is there today. Arrays with two rows have one for each end."""

    network: Network
    link: Longs
    """Among the links of `network.fabric`."""
    box: Ints
    cage: Longs
    cage_gbps: Floats
    gbps: Floats
    length_m: Floats
    medium: Ints
    loss_db: Floats
    cable: Longs
    """The legs of one breakout cable have the same number: the place of its first."""
    legs: Ints

    @property
    def is_outside(self) -> Flags:
        """Fibre between sites is leased, not bought."""
        return np.asarray(self.network.fabric.links.kind[self.link] == LinkKind.SITE_SITE)


def cage_of(port: str) -> str:
    """p3s1 is a lane of p3, and nic2/1 of nic2."""
    return re.sub(r"(?<=\d)s\d$|(?<=\d)/\d$" if port.startswith("nic") else r"(?<=\d)s\d$", "", port)


def cable_network(equipment: Equipment, floor: Floor, network: Network) -> Cabling:
    fabric, fibre = network.fabric, equipment.cluster.facility.fibre
    links, own = fabric.links, slice(fabric.first_network_link, None)
    box, gbps = np.array(network.ends), fabric.healthy_bytes_per_s[own] * 8e-9
    cage, cage_gbps = _cages(network, gbps)
    is_outside = links.kind[own] == LinkKind.SITE_SITE
    needed_m = np.where(
        is_outside, links.latency_s[own] / media.FIBRE_S_PER_M, run_lengths_m(equipment, floor, *box)
    )
    length_m = media.stock_lengths_m(needed_m)

    is_split = cage_gbps > gbps * (1 + 1e-9)
    # A cable that comes in one piece can fan out at one end only.
    least = ints(np.where(is_split.all(axis=0), media.FIRST_OPTIC, 0))
    hub = np.where(is_split[0], cage[0], cage[1])
    longest_m = _most_by(hub, length_m)
    medium = media.cheapest_media(longest_m, cage_gbps.max(axis=0), least, fibre)
    # Links that share a transceiver share its kind.
    while ((agreed := _most_by(cage.ravel(), np.tile(medium, 2)).reshape(2, -1).max(axis=0)) > medium).any():
        medium = ints(agreed)
    is_whole = medium < media.FIRST_OPTIC
    length_m = np.where(is_whole, longest_m, length_m)

    kept = np.flatnonzero(equipment.is_present[box].all(axis=0))
    piece = np.where(is_whole, hub, -1 - np.arange(len(hub)))[kept]
    _, first, number = np.unique(piece, return_index=True, return_inverse=True)
    return Cabling(
        network=network,
        link=kept + fabric.first_network_link,
        box=box[:, kept],
        cage=cage[:, kept],
        cage_gbps=cage_gbps[:, kept],
        gbps=gbps[kept],
        length_m=length_m[kept],
        medium=medium[kept],
        loss_db=media.loss_db(medium, length_m, fibre)[kept],
        cable=first[number],
        legs=ints(np.where(is_whole, (cage_gbps.max(axis=0) / gbps).round(), 1)[kept]),
    )


def _cages(network: Network, gbps: Floats) -> tuple[Longs, Floats]:
    fabric = network.fabric
    links, own, labels = fabric.links, slice(fabric.first_network_link, None), fabric.names.ports
    device, port = np.array([links.a[own], links.b[own]]), np.array([links.a_port[own], links.b_port[own]])
    names, number = np.unique([cage_of(label) for label in labels], return_inverse=True)
    is_lane, at_nic = np.array([cage_of(label) != label for label in labels]), device < fabric.switches.first
    keys = device.astype(np.int64) * len(names) + np.where(at_nic, 0, number[port])
    cage = np.unique(keys.ravel(), return_inverse=True)[1].reshape(2, -1)
    carried_gbps = np.bincount(cage.ravel(), np.tile(gbps, 2))[cage]
    whole_gbps = port_speed_bytes_per_s(fabric.cluster) * 8e-9
    return cage, np.where(~at_nic & is_lane[port], np.maximum(whole_gbps, carried_gbps), carried_gbps)


def _most_by(group: Longs, values: np.ndarray) -> Floats:
    most = np.zeros(group.max() + 1)
    np.maximum.at(most, group, floats(values))
    return most[group]
