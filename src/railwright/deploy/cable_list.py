"""Every cable of a deployment, with both its ends named and placed."""

from collections.abc import Iterator
from dataclasses import dataclass

from railwright.deploy.deployment import Deployment
from railwright.deploy.names import slugs
from railwright.fabric.physical import media
from railwright.fabric.physical.bill import cable_part, optic_part
from railwright.fabric.physical.cabling import Cabling

# In the order of the report's diagram.
_RAIL_COLOURS = ("blue", "cyan", "green", "lime", "yellow", "brown", "pink", "purple")
_COLOURS = {"compute": "black", "storage": "orange", "management": "grey"}


@dataclass(frozen=True, slots=True)
class End:
    device: str
    port: str
    place: str
    """Its rack and unit."""
    optic: str


@dataclass(frozen=True, slots=True)
class Cable:
    """One link. The legs of a breakout cable are one each."""

    network: str
    a: End
    b: End
    gbps: float
    length_m: float
    medium: media.Medium
    item: str
    piece: str
    """The label of the cable that it is, or is a leg of."""
    rail: int | None
    colour: str
    loss_db: float

    @property
    def label(self) -> str:
        return _label(self.a, self.b)


def _label(a: End, b: End) -> str:
    return f"{a.place}:{a.port} {b.place}:{b.port}"


def box_names(deployment: Deployment) -> list[str]:
    """Of all boxes, with hosts and compute switches as `deployment` names them."""
    equipment, nodes = deployment.physical._equipment, deployment.cluster.nodes
    first, switches = deployment.cluster.planned_nodes, deployment.fabric.switches.count
    names = slugs([*deployment.names, *map(equipment.name, range(first + switches, equipment.count))])
    return [*names[:nodes], *[""] * (first - nodes), *names[nodes:]]


def cables_of(deployment: Deployment) -> Iterator[Cable]:
    floor, names = deployment.physical._floor, box_names(deployment)
    racks = list(map(floor.name, range(len(floor.row))))
    places = [
        f"{racks[rack]}-U{unit:02}"
        for rack, unit in zip(floor.rack.tolist(), floor.unit.tolist(), strict=True)
    ]
    for c in deployment.physical._cablings:
        ports, rails = _ports(deployment, c)
        columns = (
            c.box.T,
            c.cage_gbps.T,
            c.gbps,
            c.length_m,
            c.medium,
            c.legs,
            c.cable,
            c.is_outside,
            c.loss_db,
        )
        labels: list[str] = []
        for i, row in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            boxes, cage_gbps, gbps, length_m, medium, legs, first, is_outside, loss_db = row
            a, b = (
                End(
                    names[box],
                    ports[2 * i + side],
                    places[box],
                    optic_part(medium, cage_gbps[side]).item if medium >= media.FIRST_OPTIC else "",
                )
                for side, box in enumerate(boxes)
            )
            labels.append(_label(a, b))
            rail, item = rails.get(i), cable_part(medium, gbps, legs, length_m, is_outside).item
            colour = _COLOURS[c.network.name] if rail is None else _RAIL_COLOURS[rail % len(_RAIL_COLOURS)]
            yield Cable(
                c.network.name,
                a,
                b,
                gbps,
                length_m,
                media.MEDIA[medium],
                item,
                labels[first],
                rail,
                colour,
                loss_db,
            )


def _ports(deployment: Deployment, cabling: Cabling) -> tuple[dict[int, str], dict[int, int]]:
    """The name of each end, at twice its link's place or one more; and the rail of each link at a NIC."""
    fabric = cabling.network.fabric
    if cabling.network.name != "compute":
        own = "storage0" if cabling.network.name == "storage" else "mgmt0"
        ports = {}
        for side, (device, port) in enumerate(
            ((fabric.links.a, fabric.links.a_port), (fabric.links.b, fabric.links.b_port))
        ):
            for i, (at, label) in enumerate(
                zip(device[cabling.link].tolist(), port[cabling.link].tolist(), strict=True)
            ):
                ports[2 * i + side] = fabric.names.ports[label] if at >= fabric.switches.first else own
        return ports, {}
    fabric, ports, rails = deployment.fabric, {}, {}
    for link, (_, lane) in deployment.host_ends.items():
        end = link - 2 * fabric.first_network_link
        ports[end], rails[end // 2] = deployment.lane_label(lane), deployment.addresses.lanes[lane].rail
    for switch in deployment.switches:
        for each in switch.ports:
            is_b = (
                fabric.links.b[fabric.first_network_link + each.link] == fabric.switches.first + switch.number
            )
            ports[2 * each.link + int(is_b)] = each.socket.label
    return ports, rails
