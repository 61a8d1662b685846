"""The sections about building a cluster: `facility`, `prices`, `addresses` and `hosts`."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from railwright.cluster import units
from railwright.cluster.fields import (
    Count,
    Factor,
    Fraction,
    Latency,
    Length,
    Name,
    Power,
    Record,
    SizeOrZero,
    Whole,
)
from railwright.errors import quoted
from railwright.files import hostlists


def _matching(pattern: str, what: str) -> Any:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, str(value), re.ASCII):
            raise ValueError(f"{quoted(value)} is not {what}")
        return str(value)

    return parse


def _names(pattern: str, what: str) -> BeforeValidator:
    def parse(value: Any) -> tuple[str, ...]:
        is_list = isinstance(value, list | tuple)
        # Split in two, an entry would move every name after it to the next device.
        for entry in (entry for entry in value if len(str(entry).split()) > 1) if is_list else ():
            raise ValueError(f"{quoted(entry)} is not {what}")
        text = ",".join(map(str, value)) if is_list else str(value)
        names = tuple(map(_matching(pattern, what), hostlists.expand(text)))
        if len({name.lower() for name in names}) < len(names):
            raise ValueError("a name is given twice")
        return names

    return BeforeValidator(parse)


def _prefix(value: object) -> IPv4Network:
    try:
        prefix = IPv4Network(str(value))
    except ValueError:
        raise ValueError(f"{quoted(value)} is not an IPv4 prefix. Write it like 10.0.0.0/9") from None
    if any(prefix.overlaps(IPv4Network(special)) for special in ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3")):
        raise ValueError(f"{prefix} holds addresses that no port can have")
    return prefix


def _node_numbers(value: Any) -> tuple[int, ...]:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return tuple(map(int, hostlists.expand(f"[{text}]")))


HOST_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
_DEVICE = r"[A-Za-z][A-Za-z0-9_.-]{0,14}", "a device's name. Use up to 15 letters, digits, dots, _ and -"
_LIST = WithJsonSchema({"type": ["string", "array", "number"]})

Prefix = Annotated[IPv4Network, BeforeValidator(_prefix), WithJsonSchema({"type": "string"})]
Amount = Annotated[float, Field(le=1e12), BeforeValidator(units.parse_number)]
Devices = Annotated[tuple[str, ...], _names(*_DEVICE), _LIST]
TenantName = Annotated[
    str,
    BeforeValidator(
        _matching(
            r"(?!default$|mgmt$|management$)[a-z][a-z0-9]{0,10}",
            "a tenant's name. Use up to 11 small letters and digits, and not default, mgmt or management",
        )
    ),
]


class Rack(Record):
    units: Count = Field(48, le=100)
    power_w: Power | None = Field(None, alias="power")
    """The default is 42 kW, or what one node or one scale-up rack needs."""
    cooling_w: Power | None = Field(None, alias="cooling")
    """The heat that can be taken away. The default is the power."""
    width_m: Length = Field(0.6, alias="width", le=10)


class Fibre(Record):
    connectors: Whole = Field(2, le=100)
    """Mated pairs along a link, at patch panels."""
    connector_loss_db: Amount = Field(0.5, alias="connector_loss")
    margin_db: Amount = Field(1.0, alias="margin")


class Facility(Record):
    rack: Rack = Field(default_factory=Rack)
    row_racks: Count | None = None
    """The default is 16, or as many as make the floor square."""
    row_pitch_m: Length = Field(3.0, alias="row_pitch", le=100)
    """From one row to the next."""
    fibre: Fibre = Field(default_factory=Fibre)
    pue: Factor = Field(1.3, lt=10)
    load: Fraction = Field(0.8, le=1)
    """Mean power over the peak."""
    spare_parts: Fraction = Field(0.02, le=1)
    """Of switches, cables and optics."""


class Prices(Record):
    currency: Annotated[str, BeforeValidator(_matching("[A-Za-z]{1,5}", "a currency. Write it like USD"))] = (
        "USD"
    )
    kwh: Amount | None = None
    items: dict[Name, Amount] = Field(default_factory=dict)
    """By an item of the bill, or by how items begin: `switch`, `aoc`, `optic-400g`."""


class Bfd(Record):
    interval_s: Latency = Field(0.3, alias="interval", ge=0.05, le=0.999)
    multiplier: Count = Field(3, ge=3, le=50)


class Addresses(Record):
    nics: Prefix = IPv4Network("10.0.0.0/9")
    loopbacks: Prefix = IPv4Network("10.128.0.0/12")
    management: Prefix = IPv4Network("10.160.0.0/11")
    """For the hosts' own interfaces."""
    first_asn: Count = Field(4_200_000_000, le=4_280_000_000)
    bfd: Bfd = Field(default_factory=Bfd)
    tenants: dict[TenantName, Annotated[tuple[int, ...], BeforeValidator(_node_numbers), _LIST]] = Field(
        default_factory=dict, max_length=64
    )
    """Each is a VRF, and its nodes' numbers, like 0-63."""


class Hosts(Record):
    names: Annotated[
        tuple[str, ...], _names(HOST_NAME, "a host's name. Use letters, digits, dots and -"), _LIST
    ] = ()
    """Like gpu[001-128]. The default is node0, node1 and so on."""
    interfaces: Devices = ()
    """One per NIC port. The default is rdma0, rdma1 and so on."""
    rdma_devices: Devices = ()
    """One per NIC port. The default is mlx5_0, mlx5_1 and so on."""
    management_interface: Annotated[str, BeforeValidator(_matching(*_DEVICE))] = "eth0"
    cores: Count | None = Field(None, le=4096)
    """Physical ones, in all NUMA nodes together. The default is 112, or the ranks of a node of cores."""
    control_cores: Count = 4
    """In each NUMA node, for the system and for interrupts."""
    huge_pages_bytes: SizeOrZero = Field(8 << 30, alias="huge_pages")
    gpu_addresses: Annotated[
        tuple[str, ...],
        _names(
            r"[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]",
            "a PCI address. Write it like 0001:00:00.0",
        ),
        _LIST,
    ] = ()
    nic_addresses: Annotated[
        tuple[str, ...],
        _names(
            r"[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]",
            "a PCI address. Write it like 0101:00:00.0",
        ),
        _LIST,
    ] = ()
    """As a virtual machine sees them."""
