"""Runs the doctor's rules: those on counters at every tick, and the rest when facts change."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from railwright.cluster.units import plural
from railwright.doctor.case import Case, grouped
from railwright.doctor.diagnosis import RULES
from railwright.doctor.ports import PortTable, port_table
from railwright.doctor.rule import Hit, Rule
from railwright.facts.base import Event, Fact
from railwright.facts.host import PciDevice
from railwright.facts.network import Optic, Port, PortCounters
from railwright.files.hostlists import compress
from railwright.watch.monitor.hosts import Host, Hosts
from railwright.watch.monitor.signs import Layer, Sign, cable_at, live_rule

_ON_COUNTERS = {
    "network.link-flap": Layer.LINK,
    "network.link-errors": Layer.ERRORS,
    "network.pause-storm": Layer.PAUSES,
    "network.loop": Layer.PAUSES,
    "network.lossless-drops": Layer.PAUSES,
    "network.retransmissions": Layer.RETRANSMISSION,
}
_ON_ALL_PORTS = {"network.port-down": Layer.LINK, "network.port-slow": Layer.LINK}
_ON_ONE_HOST = {
    "network.optics": Layer.OPTIC,
    "network.fec": Layer.OPTIC,
    **dict.fromkeys(("host.xid", "host.throttling", "host.accelerator-health"), Layer.HOST),
    **dict.fromkeys(("host.scale-up-links", "host.pcie-link", "host.aer"), Layer.HOST),
}
# However much is wrong, a tick takes a bounded time.
_MOST_HITS, _MOST_HOSTS_A_TICK, _HOSTS_COMPARED = 200, 1000, 2000
# Beyond this, hosts that fall silent together share a cause, such as a relay, a switch or the power.
_FEW_SILENT = 3

SILENT = live_rule("host.silent", "A host's lease has lapsed", 90, ("hang", "slow", "resends", "retries"))
BLIND = live_rule("host.unreadable", "A driver or a tool no longer answers the agent", 20)
_NO_PORTS = port_table([])


class Checks:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._of_host: dict[str, list[Sign]] = {}
        self._of_ports: list[Sign] = []
        self._down: list[Port] = []

    def signs(self, table: PortTable, lapsed: list[Host]) -> list[Sign]:
        hosts = self._hosts
        for name in list(islice(hosts.changed, _MOST_HOSTS_A_TICK)):
            del hosts.changed[name]
            host = hosts.by_name.get(name)
            self._of_host.pop(name, None)
            if host and (found := [*self._run(_ON_ONE_HOST, host.all_facts()), *_blindness(host)]):
                self._of_host[name] = found
        if hosts.have_ports_changed:
            hosts.have_ports_changed = False
            self._check_ports()
        lasting = [*self._of_ports, *(sign for signs in self._of_host.values() for sign in signs)]
        # What a silent host said last may no longer be so.
        silent = {host.name for host in lapsed}
        return [
            *(sign for sign in lasting if sign.hit.facts[0].host not in silent),
            *self._run(_ON_COUNTERS, self._down, table),
            *_silences([host.name for host in lapsed]),
        ]

    def _check_ports(self) -> None:
        """Ports are held against those of other hosts. Of many that are alike, a share stands for all."""
        known = self._hosts.by_name.values()
        share = _HOSTS_COMPARED / max(1, len(known))
        self._down, ports = [], list[Port]()
        for alike in grouped(known, lambda host: host.ports_digest).values():
            if any(port.state == "down" for port in alike[0].ports):
                self._down += (port for host in alike for port in host.ports if port.state == "down")
            compared = alike[: max(_MOST_HITS, int(share * len(alike)))]
            ports += (port for host in compared for port in host.ports)
        self._of_ports = self._run(_ON_ALL_PORTS, ports)

    def _run(
        self, layers: Mapping[str, Layer], facts: Iterable[Fact], table: PortTable = _NO_PORTS
    ) -> list[Sign]:
        case = Case(facts, set())
        case.ports, case.peers = table, self._hosts.peers
        signs = []
        for name, layer in layers.items():
            hits = (hit for hit in RULES[name].check(case) if isinstance(hit, Hit) and hit.severity != "info")
            signs += [self.sign_of(RULES[name], hit, layer) for hit in islice(hits, _MOST_HITS)]
        return signs

    def sign_of(self, rule: Rule, hit: Hit, layer: Layer) -> Sign:
        fact = hit.facts[0]
        port = _port_of(fact)
        own = "/".join(filter(None, (fact.host, port or hit.subject)))
        if not port:
            # Tools name one accelerator in several ways, and one that fails takes its peers' links with it.
            subject = f"{fact.host}/accelerators" if layer == Layer.HOST else own
            return Sign(rule, replace(hit, places=hit.places or (own,)), layer, subject, (fact.host,))
        cable, ends = cable_at((fact.host, port), self._hosts.peers)
        if rule.shows:  # wherever it shows, it is one symptom
            return Sign(rule, replace(hit, places=(own,)), layer, rule.name, (fact.host,), ends[:1])
        # The fault of this end, and not of the cable.
        if (layer >= Layer.PAUSES or layer == Layer.HOST) and not hit.places:
            return Sign(rule, replace(hit, places=(own,)), layer, cable, (fact.host,), ends)
        return Sign(rule, replace(hit, places=(cable,)), layer, cable, tuple(host for host, _ in ends), ends)


def _port_of(fact: Fact) -> str:
    """A NIC's PCIe link goes with its port, since a host that drains it too slowly makes it pause."""
    if isinstance(fact, Port) or (isinstance(fact, PciDevice) and fact.role == "nic"):
        return fact.name
    if isinstance(fact, Event) and fact.name == "aer" and not fact["device"].startswith(("GPU", "NPU")):
        return fact["device"]
    return fact.port if isinstance(fact, PortCounters | Optic) else ""


def _blindness(host: Host) -> Iterator[Sign]:
    if hangs := [
        fact for fact in host.all_facts() if isinstance(fact, Event) and fact.name == "source_hangs"
    ]:
        fix = "Look in dmesg for a device that has stopped answering. Until then, its faults go unseen."
        hit = Hit(hangs, "", hangs[0].at.text[:300], fix, places=(host.name,))
        is_of_accelerators = hangs[0]["source"] == "accelerators"
        subject = f"{host.name}/{'accelerators' if is_of_accelerators else 'agent'}"
        yield Sign(BLIND, hit, Layer.HOST, subject, (host.name,))


def _silences(names: list[str]) -> Iterator[Sign]:
    fix = "See whether the host is up, and its agent. `railwright forget` drops a host that is gone for good."
    if len(names) > _FEW_SILENT:
        summary = (
            f"{plural(len(names), 'host')} have stopped reporting. They may share a relay, a switch or power."
        )
        hit = Hit([], "", summary, fix, "error", places=(compress(names),))
        yield Sign(SILENT, hit, Layer.HOST, "silent hosts", tuple(names))
        return
    for name in names:
        hit = Hit([], "", "It has stopped reporting.", fix, "error", places=(name,))
        yield Sign(SILENT, hit, Layer.HOST, name, (name,))
