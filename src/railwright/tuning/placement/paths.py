"""Path numbers, as `pinned` load balancing reads them, on which flows share as few links as can be.

A path has a digit per tier: the uplink that the source's side climbs, and that the destination's side
comes down. So each tier is an edge colouring, with switches as vertices and uplinks as colours.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from railwright import progress
from railwright.arrays import Ints, Longs, count_to, ints
from railwright.engines.flows import Flows
from railwright.fabric.graph import Fabric, LinkKind
from railwright.fabric.routing import explaining_cuts, policy
from railwright.tuning.placement.colouring import colour_edges
from railwright.tuning.placement.ports import SOURCE_PORTS, Hash

NO_PORT = -1
_AVOIDED = 1 << 20  # the load that a faulty link starts with
_ODDS = 8  # ports tried at first, for each path that there is
_PARTNERS = 16  # flows that one without a port tries to trade with


@dataclass(frozen=True)
class Pins:
    path: Longs
    source_port: Longs | None
    """NO_PORT where none selects the path. None if ports choose nothing here; see `why_no_ports`."""
    climbing: int
    """Flows that go above their leaf."""
    most_on_a_link: int
    """Between switches."""


def why_no_paths(fabric: Fabric) -> str:
    if fabric.tiers < 2 and (fabric.shape or not fabric.cluster.fabric.cables):
        return "every flow has only one"
    if fabric.shape is None or fabric.shape.sites > 1:
        return "they need a generated Clos on one site"
    return ""


def why_no_ports(fabric: Fabric) -> str:
    spec = fabric.cluster.fabric
    if spec.transport not in ("roce", "tcp") or spec.balancing != "ecmp" or not spec.hash_queue_pair:
        return "only RoCE or TCP with `ecmp` and `hash_queue_pair` picks a path by the source port"
    if spec.pairs > 1 or fabric.nodes.ports_per_nic > 1 or np.diff(fabric.nodes.nic_offsets).max() > 1:
        return "each flow is split over several queue pairs or NIC ports"
    return ""


def pin_flows(fabric: Fabric, flows: Flows, seed: int = 0) -> Pins:
    """All flows are taken to run at once, and to be equal. `seed` is that of the hash."""
    clos, cables = _Clos(fabric), _end_cables(fabric, flows)
    leaves = np.where(cables >= 0, fabric.links.b[cables] - fabric.switches.first, 0)
    path, height = np.zeros(len(flows), np.int64), np.zeros(len(flows), int)
    at, unit = leaves.copy(), 1
    load = np.where(np.repeat(fabric.links.bytes_per_s < fabric.healthy_bytes_per_s, 2), _AVOIDED, 0)
    for count in clos.uplinks:
        rising = np.flatnonzero(at[:, 0] != at[:, 1])
        digit = ints(colour_edges(at[rising, 0].tolist(), at[rising, 1].tolist(), count))
        path[rising] += unit * digit.astype(np.int64)
        height[rising] += 1
        links, at[rising] = clos.climb(at[rising], digit)
        np.add.at(load, links, 1)
        unit *= count

    hashing = None if why_no_ports(fabric) else Hash(fabric, seed)
    ports, climbing = np.full(len(flows), int(SOURCE_PORTS[0])), np.flatnonzero(height).tolist()
    for done, i in enumerate(climbing):
        progress.report("Choosing paths", done / len(climbing))
        tiers = int(height[i])
        options = np.arange(math.prod(clos.uplinks[:tiers]))
        if hashing:
            flow = int(flows.src[i]), int(flows.dst[i]), int(cables[i, 0])
            first_tries = min(_ODDS * len(options) * math.prod(clos.parallel[:tiers]), len(SOURCE_PORTS))
            for tries in sorted({first_tries, len(SOURCE_PORTS)}):
                options = hashing.paths(*flow, clos.uplinks[:tiers], clos.parallel[:tiers], tries)
                if path[i] in options:
                    break
        own = clos.links(leaves[i], path[i : i + 1], tiers)[0]
        # The port comes second: no flow moves to a fuller path for the sake of one.
        if path[i] not in options or load[own].max() >= _AVOIDED:
            path[i] = _move(clos, leaves[i], int(path[i]), options[options >= 0], tiers, load)
            if load[clos.links(leaves[i], path[i : i + 1], tiers)].max() >= _AVOIDED:
                every = np.arange(math.prod(clos.uplinks[:tiers]))
                path[i] = _move(clos, leaves[i], int(path[i]), every, tiers, load)
        if hashing:
            ports[i] = int(SOURCE_PORTS[np.argmax(options == path[i])]) if path[i] in options else NO_PORT
    if hashing and (ports == NO_PORT).any():
        for tiers in np.unique(height[ports == NO_PORT]).tolist():
            alike = np.flatnonzero(height == tiers)
            ends = np.column_stack([flows.src, flows.dst, cables[:, 0]])[alike]
            path[alike], ports[alike] = _trade(
                clos, hashing, tiers, ends, leaves[alike], path[alike], ports[alike]
            )
    return Pins(path, ports if hashing else None, len(climbing), int((load % _AVOIDED).max()))


def _trade(
    clos: "_Clos", hashing: Hash, tiers: int, ends: Ints, leaves: Ints, path: Longs, ports: Longs
) -> tuple[Longs, Longs]:
    """Finds ports for flows that have none, on a fabric too full for them to move.

    Flows that pass the same two switches below their top can exchange their ways between those, and every
    link keeps its load. `ends` are each flow's source, destination and first cable.
    """
    uplinks, parallel = clos.uplinks[:tiers], clos.parallel[:tiers]
    unit, switches, digits = math.prod(uplinks[:-1]), leaves, path
    for count in uplinks[:-1]:
        digits, digit = np.divmod(digits, count)
        _, switches = clos.climb(switches, digit)
    passing = defaultdict(list)
    for i, pair in enumerate(switches.tolist()):
        passing[tuple(pair)].append(i)

    def port_for(i: int, wanted: int) -> int:
        src, dst, cable = ends[i].tolist()
        selects = hashing.paths(src, dst, cable, uplinks, parallel, len(SOURCE_PORTS)) == wanted
        return int(SOURCE_PORTS[selects.argmax()]) if selects.any() else NO_PORT

    lacking = np.flatnonzero(ports == NO_PORT).tolist()
    has_lacked = set(lacking)
    for i in lacking:
        if ports[i] != NO_PORT:
            continue
        offer = None
        for j in passing[tuple(switches[i].tolist())][:_PARTNERS]:
            shift = (path[j] // unit - path[i] // unit) * unit
            if shift and (own := port_for(i, path[i] + shift)) != NO_PORT:
                other = port_for(j, path[j] - shift)
                if other != NO_PORT or ports[j] == NO_PORT:
                    offer = j, shift, own, other
                    break
                if j not in has_lacked:  # failing a gain, the lack passes on to one with other chances
                    offer = j, shift, own, other
        if offer:
            j, shift, ports[i], other = offer
            path[i], path[j], ports[j] = path[i] + shift, path[j] - shift, other
            has_lacked.add(j)
            lacking.append(j)
    return path, ports


def _move(clos: "_Clos", leaves: Ints, path: int, options: Longs, tiers: int, load: Longs) -> int:
    """The emptiest of `options`, unless that is fuller than `path`. `load` is brought up to date."""
    paths = np.append(options, path)
    links = clos.links(leaves, paths, tiers)
    load[links[-1]] -= 1
    best = int(np.argmin(load[links].max(axis=1)))
    load[links[best]] += 1
    return int(paths[best])


class _Clos:
    """Switches are counted from 0. The uplinks of each are consecutive links."""

    def __init__(self, fabric: Fabric) -> None:
        assert fabric.shape is not None
        links, tiers = fabric.links, fabric.shape.tiers
        self.uplinks, self.parallel = [t.uplinks for t in tiers[:-1]], [t.parallel for t in tiers[1:]]
        self._above = links.b - fabric.switches.first
        between = np.flatnonzero(links.kind > LinkKind.NODE_LEAF)
        self._first_uplink = between[0] + np.searchsorted(
            links.a[between], fabric.switches.first + count_to(fabric.switches.count)
        )

    def climb(self, ends: Ints, digit: Ints | Longs) -> tuple[Longs, Ints]:
        """For pairs of switches: the directed links up from one and down to the other, and the pair above."""
        cables = self._first_uplink[ends] + digit[:, None]
        return 2 * cables + [0, 1], self._above[cables]

    def links(self, leaves: Ints, paths: Longs, tiers: int) -> Longs:
        found, ends = [], leaves[None]
        for count in self.uplinks[:tiers]:
            paths, digit = np.divmod(paths, count)
            links, ends = self.climb(ends, digit)
            found.append(links)
        return np.hstack(found)


def _end_cables(fabric: Fabric, flows: Flows) -> Ints:
    """By which each flow enters and leaves the network, or -1. Other planes mirror the first."""
    routing, found = policy(fabric, one_path=True), []
    is_nic_cable = (fabric.links.kind == LinkKind.NODE_LEAF).tobytes()
    with explaining_cuts(fabric):
        for src, dst in zip(flows.src.tolist(), flows.dst.tolist(), strict=True):
            route = fabric.router.route(routing, src, dst, 0)
            found.append([link // 2 for link, _ in route if is_nic_cable[link // 2]][:2] or [-1, -1])
    return ints(found).reshape(-1, 2)
