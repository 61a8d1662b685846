"""What changes seldom, or takes a tool to learn: neighbours, optics, PCIe links and accelerators."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from railwright.doctor.ports import columns_of
from railwright.evidence.collector import read
from railwright.evidence.formats import ascend, lldp, nvidia, rdma
from railwright.evidence.text import number, whole
from railwright.facts.base import Fact, Origin
from railwright.facts.host import Accelerator, PciDevice, PciRole
from railwright.facts.network import Neighbour, Optic, Port, PortCounters
from railwright.watch.agent.events import PcieErrors
from railwright.watch.agent.machine import Machine
from railwright.watch.agent.nics import Nics
from railwright.watch.agent.totals import Key, Spread, Totals


@dataclass(frozen=True)
class Survey:
    topic: str
    read: Callable[[float], Iterator[Fact]]
    period_s: float
    """At the least. It waits longer if it would take more than its share of a core."""
    core_share: float
    follows_ports: bool = False
    """Whether it is due again when a port changes."""


def short_name(device: str) -> str:
    """LLDP and gNMI give a name with its domain, and agents without. An address stays whole."""
    return device if re.fullmatch(r"[\d.]+|.*:.*", device) else device.partition(".")[0]


class Surveys:
    def __init__(self, machine: Machine, nics: Nics) -> None:
        self.npu_totals = Spread()
        self._machine, self._nics = machine, nics
        self._totals, self._errors = Totals(), PcieErrors()
        self._accelerators: list[Accelerator] = []
        self.all = (
            Survey("neighbours", self._neighbours, 60, 0.0005, follows_ports=True),
            Survey("accelerators", self._of_accelerators, 30, 0.002),
            Survey("pcie", self._pcie, 10, 0.0005),
            Survey("npu ports", self._npu_ports, 2, 0.003),
            Survey("optics", self._optics, 300, 0.001, follows_ports=True),
        )

    def _neighbours(self, _: float) -> Iterator[Fact]:
        names = {place.netdev: place.name for place in self._nics.places if place.netdev}
        seen: list[Fact] = []
        if names and (text := self._machine.output("lldpctl", "-f", "json")).body.strip():
            seen += lldp.lldpctl_json(text, json.loads(text.body))
        for npu in self._machine.npus():
            names[f"NPU{npu}"] = f"NPU{npu}"
            seen += self._hccn(npu, "-lldp")
        for fact in seen:
            if isinstance(fact, Neighbour) and fact.port in names and fact.peer:
                name, peer = names[fact.port], short_name(fact.peer)
                at = Origin(fact.at.file, 0, f"{name} to {peer} {fact.peer_port}", "")
                yield replace(fact, at=at, port=name, peer=peer)

    def _of_accelerators(self, _: float) -> Iterator[Fact]:
        output = self._machine.output
        text = output("nvidia-smi", "-q")
        facts = [*nvidia.query(text), *nvidia.failure(text)]
        if any(isinstance(fact, Accelerator) for fact in facts):
            facts += nvidia.nvlink(output("nvidia-smi", "nvlink", "-s"))
        facts += ascend.npu_smi(output("npu-smi", "info"))
        self._accelerators = [fact for fact in facts if isinstance(fact, Accelerator)]
        return iter(facts)

    def _pcie(self, now_s: float) -> Iterator[Fact]:
        # The ports of one device share its link.
        nics = {place.pci: place.name for place in reversed(self._nics.places)}
        devices = {name: folder for folder, name in reversed(nics.items())}
        for name, folder in devices.items():
            yield from _link(name, "nic", folder)
        for each in self._accelerators:
            if re.fullmatch(r"[0-9a-f:]+\.\d", each.address):
                devices[each.name] = self._machine.sysfs / "bus/pci/devices" / each.address
                if each.name.startswith("NPU"):  # nvidia-smi has told of a GPU's
                    yield from _link(each.name, "npu", devices[each.name])
        yield from self._errors.read(devices, now_s)

    def _npu_ports(self, now_s: float) -> Iterator[Fact]:
        counts: dict[Key, int] = {}
        for npu in self._machine.npus():
            for fact in (*self._hccn(npu, "-stat"), *self._hccn(npu, "-link")):
                if isinstance(fact, PortCounters):
                    counts |= {(fact.port, name): n for name, n in fact.values.items() if columns_of(name)}
                elif isinstance(fact, Port):
                    yield replace(fact, physical="")  # whether it is a spare is for the controller to say
        self._totals.take(counts)
        self.npu_totals.take(self._totals.values, now_s)

    def _optics(self, _: float) -> Iterator[Fact]:
        active = {port.name for port in self._nics.ports if port.state == "active"}
        facts: list[Fact] = []
        for place in self._nics.places:
            if place.name in active and place.name == place.device and place.device.startswith("mlx5"):
                facts += rdma.mlxlink(self._machine.output("mlxlink", "-d", place.device, "-m"))
        for npu in self._machine.npus():
            facts += self._hccn(npu, "-optical")
        return (f for f in facts if isinstance(f, Optic) and f.reading in ("rx", "tx", "temperature"))

    def _hccn(self, npu: str, what: str) -> Iterator[Fact]:
        yield from ascend.hccn_tool(self._machine.output("hccn_tool", "-i", npu, what, "-g"))


def _link(name: str, role: PciRole, folder: Path) -> Iterator[PciDevice]:
    if width := whole(read(folder / "current_link_width")):
        speed, address = read(folder / "current_link_speed")[:40], folder.resolve().name
        yield PciDevice(
            Origin("sysfs", 0, f"{address} ({name}) link: {speed} x{width}", ""),
            address,
            role,
            name,
            number(speed),
            number(read(folder / "max_link_speed")),
            width,
            whole(read(folder / "max_link_width")),
        )
