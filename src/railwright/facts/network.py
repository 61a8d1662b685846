"""Facts about ports, addresses and switches. None means that the file does not say."""

from collections.abc import Mapping
from dataclasses import dataclass

from railwright.facts.base import Fact


@dataclass(frozen=True, slots=True)
class Port(Fact):
    """Of a NIC, such as mlx5_0 or mlx4_0/2 for a second port; or of a switch."""

    name: str
    state: str = ""
    """In lower case: active, down, init or armed."""
    physical: str = ""
    rate_gbps: float | None = None
    width: int | None = None
    link_layer: str = ""
    rdma_mtu: int | None = None
    model: str = ""
    netdev: str = ""
    fec: str = ""
    bit_error_rate: float | None = None
    """After error correction."""
    advice: str = ""
    """What the tool itself says is wrong."""
    on_switch: bool = False


@dataclass(frozen=True, slots=True)
class PortCounters(Fact):
    port: str
    values: Mapping[str, int]
    """Under the tool's own names. Those that are zero may be left out."""
    time_s: float | None = None
    on_switch: bool = False
    since_s: float | None = None
    """For how long they have been counting, if that is known."""


@dataclass(frozen=True, slots=True)
class Gid(Fact):
    port: str
    index: int
    gid: str
    version: int | None
    """Of RoCE."""
    ipv4: str = ""
    netdev: str = ""


@dataclass(frozen=True, slots=True)
class Interface(Fact):
    name: str
    addresses: tuple[str, ...] = ()
    """Each with its prefix length."""
    mtu: int | None = None
    is_up: bool | None = None
    on_switch: bool = False
    is_from_file: bool = False
    """It is what a configuration file asks for, not what is in force."""


@dataclass(frozen=True, slots=True)
class Route(Fact):
    destination: str
    device: str
    gateway: str = ""
    table: str = ""


@dataclass(frozen=True, slots=True)
class Neighbour(Fact):
    port: str
    peer: str
    peer_port: str
    max_frame_bytes: int | None = None
    rate_gbps: float | None = None
    is_listed: bool = False
    """It is a row of a spreadsheet, and no device's own word."""
    on_switch: bool = False
    """If the file says so."""


@dataclass(frozen=True, slots=True)
class Optic(Fact):
    port: str
    lane: int | None = None
    reading: str = ""
    """rx or tx, in dBm; or temperature, voltage or current. Empty if only the module is described."""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    """The module's own alarm thresholds."""
    model: str = ""
    is_present: bool = True


@dataclass(frozen=True, slots=True)
class Qos(Fact):
    """Of a port, or of a whole switch or a named profile."""

    subject: str
    on_switch: bool
    trust: str = ""
    priority_of_dscp: Mapping[int, int] | None = None
    lossless: tuple[int, ...] | None = None
    """The priorities that have PFC."""
    pfc_is_on: bool | None = None
    watchdog_ms: float | None = None
    """0 for off, and -1 for on with a time that is not given."""
    headroom_bytes: int | None = None
    cable_m: float | None = None
    speed_gbps: float | None = None


@dataclass(frozen=True, slots=True)
class TrafficClass(Fact):
    """A class or a queue, as configured."""

    name: str
    priorities: tuple[int, ...] = ()
    dscps: tuple[int, ...] = ()
    scheduling: str = ""
    share_percent: float | None = None


@dataclass(frozen=True, slots=True)
class Marking(Fact):
    profile: str
    kmin: float
    kmax: float
    unit: str
    is_ecn: bool
    percent: float | None = None


@dataclass(frozen=True, slots=True)
class BgpPeer(Fact):
    peer: str
    state: str


@dataclass(frozen=True, slots=True)
class Capture(Fact):
    frames: int
    roce_frames: int
    addresses: tuple[str, ...]
    opcodes: Mapping[int, int]
    dscps: Mapping[int, int]
    """Of data packets."""
    marked: int
    not_ecn_capable: int
    cnps: int
    naks: int
    pause_frames: int
