"""What to order, where it stands and what is plugged where, as spreadsheets."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from railwright.deploy.cable_list import Cable, box_names, cables_of
from railwright.deploy.deployment import Deployment
from railwright.deploy.target import Files, Target, as_cell, as_csv, needs_ethernet

_SOFTWARE = "any spreadsheet (CSV, UTF-8)"
_CABLE_COLUMNS = (
    "a_device a_port b_device b_port speed label a_place b_place length_m item piece a_optic b_optic "
    "loss_db rail colour"
)


def _bom(deployment: Deployment) -> str:
    design = deployment.physical
    columns = [
        "network",
        "item",
        "description",
        "quantity",
        "spares",
        "unit_price",
        "cost",
        "currency",
        "price_is",
        "unit_power_w",
    ]
    rows = [
        [
            n.network,
            n.item,
            as_cell(n.description),
            n.quantity,
            n.spares,
            f"{n.unit_price:.2f}",
            f"{n.cost:.2f}",
            design.currency,
            "estimate" if n.is_estimate else "given",
            n.unit_power_w,
        ]
        for n in design.bill
    ]
    return as_csv(columns, rows)


def _racks(deployment: Deployment) -> str:
    equipment, floor, names = (
        deployment.physical._equipment,
        deployment.physical._floor,
        box_names(deployment),
    )
    rows = []
    for box in np.lexsort((floor.unit, floor.rack)).tolist():
        kind = equipment.kinds[equipment.kind[box]]
        rows.append(
            [
                floor.name(floor.rack[box]),
                floor.unit[box],
                kind.units,
                names[box] or "(reserved)",
                kind.item,
                round(kind.power_w + kind.optics_w),
            ]
        )
    return as_csv(["rack", "unit", "height_units", "device", "item", "peak_w"], rows)


def _cable_row(c: Cable) -> list[object]:
    ends = [c.a.device, c.a.port, c.b.device, c.b.port, f"{c.gbps:.10g}Gbps", c.label, c.a.place, c.b.place]
    loss = f"{c.loss_db:.2f}" if c.loss_db else ""
    return [*ends, f"{c.length_m:g}", c.item, c.piece, c.a.optic, c.b.optic, loss, c.rail, c.colour]


def _addresses(deployment: Deployment) -> Iterator[list[object]]:
    for node, name in enumerate(deployment.host_names):
        tenant = deployment.tenant_of.get(node, "")
        yield [
            name,
            deployment.cluster.hosts.management_interface,
            deployment.addresses.management(node),
            *[""] * 5,
        ]
        for port in deployment.host_ports(node):
            yield [
                name,
                port.interface,
                f"{port.address}/{port.length}",
                port.gateway,
                port.lane.plane,
                port.lane.rail,
                tenant,
                "",
            ]
    for switch in deployment.switches:
        yield [switch.name, "loopback", f"{switch.loopback}/32", "", "", "", "", switch.asn]


def _cable_files(deployment: Deployment) -> Files:
    cables = cache(lambda: list(cables_of(deployment)))

    def of(network: str) -> str:
        return as_csv(
            _CABLE_COLUMNS.split(), (_cable_row(cable) for cable in cables() if cable.network == network)
        )

    for network in dict.fromkeys(each.network.name for each in deployment.physical._cablings):
        yield f"{network}.csv", partial(of, network)
    if not needs_ethernet(deployment):
        columns = ["device", "interface", "address", "gateway", "plane", "rail", "tenant", "asn"]
        yield "addresses.csv", lambda: as_csv(columns, _addresses(deployment))


def _bom_files(deployment: Deployment) -> Files:
    yield "bom.csv", partial(_bom, deployment)
    yield "racks.csv", partial(_racks, deployment)


BOM = Target(_SOFTWARE, _bom_files, notes=lambda deployment: deployment.physical.assumptions)
CABLES = Target(
    _SOFTWARE, _cable_files, lambda deployment: "" if deployment.physical._cablings else "a network"
)
