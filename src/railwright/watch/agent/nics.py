"""The host's NICs: their counters and their state, each under the name of its RDMA device."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from railwright.doctor.ports import columns_of
from railwright.evidence.collector import read
from railwright.evidence.formats import rdma
from railwright.evidence.text import Text, number
from railwright.facts.base import Event, Origin
from railwright.facts.network import Port
from railwright.watch.agent.machine import Machine, OpenFile, listing
from railwright.watch.agent.totals import Key, Totals

MAX_NICS = 48
_SCAN_S = 10.0
# InfiniBand's counters stop at their top. The widths are those of drivers/infiniband/core/sysfs.c; the two
# of 32 bits have 64 on a port with extended counters.
_TOPS = {
    "link_downed": 2**8 - 1,
    **dict.fromkeys(("symbol_error", "port_rcv_errors", "port_xmit_discards"), 2**16 - 1),
    **dict.fromkeys(("port_xmit_data", "port_xmit_packets"), 2**32 - 1),
}


@dataclass(frozen=True)
class Place:
    name: str
    netdev: str
    pci: Path
    folder: Path
    """Of the RDMA port, or else of the interface."""
    device: str = ""
    """Empty if it has no RDMA."""


class _Nic:
    def __init__(self, machine: Machine, place: Place) -> None:
        self.place, self._may_be_replaced = place, not machine.is_real
        self._statistics: Callable[[], dict[str, int]] = (
            machine.statistics(place.netdev) if place.netdev else dict
        )
        self.is_virtual = (place.pci / "physfn").exists()
        self._state = self._open(place.folder / ("state" if place.device else "operstate"))
        self._files: dict[Key, OpenFile] = {}
        self._last_state = b""
        self._port: Port | None = None

    def scan(self) -> None:
        folder, name = self.place.folder, self.place.name
        for part in ("counters", "hw_counters") if self.place.device else ("statistics", "."):
            for counter in filter(columns_of, listing(folder / part)):
                if (name, counter) not in self._files:
                    self._files[name, counter] = self._open(folder / part / counter)
        self._last_state = b""

    def counts(self) -> dict[Key, int]:
        found: dict[Key, int] = {}
        with suppress(OSError):
            found = {(self.place.name, name): count for name, count in self._statistics().items()}
        for key, file in self._files.items():
            if (text := file.read()).isdigit():  # old kernels print "N/A (no PMA)"
                found[key] = int(text)
        return found

    def port(self) -> Port | None:
        """Each of the files asks the firmware, so the others are read only when this one changes."""
        if (state := self._state.read()) and state != self._last_state:
            describe = self._rdma_port if self.place.device else self._plain_port
            self._last_state, self._port = state, describe(state.decode(errors="replace"))
        return self._port

    def _rdma_port(self, state: str) -> Port | None:
        place = self.place
        values = {"state": state} | {n: read(place.folder / n) for n in ("phys_state", "rate", "link_layer")}
        lines = [f"nic/ports/1/{name}:{value[:100]}" for name, value in values.items()]
        lines.append(f"nic/hca_type:{read(place.folder.parent.parent / 'hca_type')[:100]}")
        for fact in rdma.sysfs(Text("\n".join(lines), "sysfs")):
            if isinstance(fact, Port):
                at = Origin("sysfs", 0, place.name + fact.at.text.removeprefix("nic"), "")
                return replace(fact, at=at, name=place.name, netdev=place.netdev)
        return None

    def _plain_port(self, state: str) -> Port:
        name, mbps = self.place.name, number(read(self.place.folder / "speed")) or 0
        return Port(
            Origin("sysfs", 0, f"{name} operstate: {state}", ""),
            name,
            "active" if state in ("up", "unknown") else "down",
            "netdev",
            mbps / 1000 if mbps > 0 else None,
            link_layer="Ethernet",
            netdev=name,
        )

    def _open(self, path: Path) -> OpenFile:
        return OpenFile(path, may_be_replaced=self._may_be_replaced)


class Nics:
    """One thread reads. Others may take its attributes, which are replaced and never changed."""

    def __init__(self, machine: Machine) -> None:
        self.places: tuple[Place, ...] = ()
        self.totals: dict[Key, int] = {}
        self.ports: tuple[Port, ...] = ()
        self.blind_spots: tuple[Event, ...] = ()
        self._machine, self._totals = machine, Totals()
        self._rdma = machine.sysfs / "class/infiniband"
        self._nics: dict[str, _Nic] = {}
        self._gone: dict[str, Port] = {}
        self._devices: list[str] = []
        self._left_out: tuple[Event, ...] = ()
        self._scan_s = float("-inf")

    def read(self, now_s: float) -> None:
        if (devices := listing(self._rdma)) != self._devices or now_s >= self._scan_s:
            self._devices, self._scan_s = devices, now_s + _SCAN_S
            self._scan()
        counts: dict[Key, int] = {}
        ports = dict(self._gone)
        for name, nic in self._nics.items():
            if port := nic.port():
                ports[name] = port
            counts |= nic.counts()
        self._totals.take(counts)
        self.totals = dict(self._totals.values)
        if (found := tuple(ports.values())) != self.ports:
            self.ports = found
        saturated = (
            _saturated(*key) for key, count in counts.items() if count and count == _TOPS.get(key[1])
        )
        self.blind_spots = (*self._left_out, *saturated)

    def _scan(self) -> None:
        # Virtual functions come last, in case there are too many.
        found = sorted(self._rdma_places(), key=lambda place: (place.pci / "physfn").exists())
        if not (found or self._gone or any(place.device for place in self.places)):
            found = list(self._plain_places())
        words = f"It has {len(found)} ports, and only {MAX_NICS} are read."
        self._left_out = (Event(Origin("sysfs", 0, words, ""), "too_many_ports"),) if found[MAX_NICS:] else ()
        self.places = tuple(found[:MAX_NICS])
        old, self._nics = self._nics, {}
        for place in self.places:
            nic = old.pop(place.name, None)
            self._nics[place.name] = nic = nic if nic and nic.place == place else _Nic(self._machine, place)
            self._gone.pop(place.name, None)
            nic.scan()
        for name, nic in old.items():
            self._totals.forget(name)
            # Containers make and remove virtual functions all the time. A card that vanishes has failed.
            if (port := nic.port()) and not nic.is_virtual and len(self._gone) < MAX_NICS:
                at = Origin("sysfs", 0, f"{name} has vanished", "")
                self._gone[name] = replace(port, at=at, state="down", physical="vanished")

    def _rdma_places(self) -> Iterator[Place]:
        for device in self._devices:
            pci, ports = self._rdma / device / "device", self._rdma / device / "ports"
            # A representor's name is its uplink's with more added.
            netdevs = sorted(listing(pci / "net"), key=len)
            for port in filter(str.isdecimal, listing(ports)):
                own = (
                    n for n in netdevs if (read(pci / "net" / n / "dev_port") or "0") == str(int(port) - 1)
                )
                yield Place(rdma.port_name(device, port)[:100], next(own, ""), pci, ports / port, device)

    def _plain_places(self) -> Iterator[Place]:
        interfaces = self._machine.sysfs / "class/net"
        for name in listing(interfaces):
            if (pci := interfaces / name / "device").exists():
                yield Place(name[:100], name, pci, interfaces / name)


def _saturated(port: str, counter: str) -> Event:
    words = f"{counter} of {port} has reached its top, and counts no more until `perfquery -R` clears it."
    return Event(Origin("sysfs", 0, words, ""), "counter_saturated", {"port": port, "counter": counter})
