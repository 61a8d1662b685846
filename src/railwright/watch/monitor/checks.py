"""Runs the doctor's rules: those on counters at every tick, and the rest when facts change."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from itertools import islice

from railwright.cluster.units import format_time, plural
from railwright.doctor.case import Case, grouped
from railwright.doctor.diagnosis import RULES
from railwright.doctor.ports import PortTable, port_table
from railwright.doctor.rule import Hit, Rule
from railwright.facts.base import Event, Fact
from railwright.facts.host import PciDevice
from railwright.facts.network import Optic, Port, PortCounters
from railwright.files.hostlists import compress
from railwright.watch.monitor.hosts import End, Host, Hosts
from railwright.watch.monitor.signs import MAX_OPEN, Layer, Sign, cable_at, live_rule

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
_MOST_SYMPTOMS, _MOST_HOSTS_A_TICK, _HOSTS_COMPARED, _PORTS_COUNTED = 200, 1000, 2000, 2000
# Beyond this, hosts that fall silent together share a cause, such as a relay, a switch or the power.
_FEW_SILENT = 3

SILENT = live_rule("host.silent", "A host's lease has lapsed", 90, ("hang", "slow", "resends", "retries"))
BLIND = live_rule("host.unreadable", "A driver or a tool no longer answers the agent", 20)
RESTARTING = live_rule("host.counters-restart", "A host's counters keep starting afresh", 19)
_NO_PORTS = port_table([])


class Checks:
    def __init__(self, hosts: Hosts, window_s: float) -> None:
        self.cut: set[str] = set()
        """Cables that are at fault, but may have got no sign."""
        self._hosts, self._window_s = hosts, window_s
        self._cut_ports: set[str] = set()
        self._counted: dict[str, dict[int, set[str]]] = {}
        """By rule that has too many hits, and by share of the table: the cables at fault."""
        self._ticks = 0
        self._of_host: dict[str, list[Sign]] = {}
        self._of_ports: list[Sign] = []
        self._down: list[Port] = []

    def signs(self, table: PortTable, lapsed: list[Host], kept: Set[End], now_s: float) -> list[Sign]:
        """The ports that are `kept` get their signs, however many others are at fault."""
        hosts = self._hosts
        for name in list(islice(hosts.changed, _MOST_HOSTS_A_TICK)):
            del hosts.changed[name]
            host = hosts.by_name.get(name)
            self._of_host.pop(name, None)
            if host and (found := [*self._check_host(host), *_blindness(host)]):
                self._of_host[name] = found
        if hosts.have_ports_changed:
            hosts.have_ports_changed = False
            self._check_ports(kept)
        lasting = [*self._of_ports, *(sign for signs in self._of_host.values() for sign in signs)]
        # What a silent host said last may no longer be so.
        silent = {host.name for host in lapsed}
        on_counters = [sign for name in _ON_COUNTERS for sign in self._check_counters(name, table, kept)]
        self._ticks += 1
        self.cut = self._cut_ports.union(*(cut for each in self._counted.values() for cut in each.values()))
        return [
            *(sign for sign in lasting if sign.hit.facts[0].host not in silent),
            *on_counters,
            *_restarts(hosts.restarting(now_s), self._window_s),
            *_silences([host.name for host in lapsed]),
        ]

    def _check_counters(self, name: str, table: PortTable, kept: Set[End]) -> list[Sign]:
        rule, series = RULES[name], self._hosts.series
        most = _MOST_SYMPTOMS if rule.shows else MAX_OPEN
        hits = list(islice(self._hits(name, self._down, table), most))
        if len(hits) < most or rule.shows:
            self._counted.pop(name, None)
        else:
            rest = series.rows.of_ends(kept - set(map(_end_of, hits)))
            hits += islice(self._hits(name, self._down, series.part_of(table, rest)), 4 * MAX_OPEN)
            # The others are only counted, and a share of the table at each tick.
            rows = range(len(series.rows.ports))
            shares = max(1, -(-len(rows) // _PORTS_COUNTED))
            counted = {i: cut for i, cut in self._counted.get(name, {}).items() if i < shares}
            share = self._ticks % shares
            found = self._hits(name, self._down, series.part_of(table, rows[share::shares]))
            self._counted[name] = counted | {share: {self._cable(_end_of(hit)) for hit in found}}
        return [self.sign_of(rule, hit, _ON_COUNTERS[name]) for hit in hits]

    def _check_ports(self, kept: Set[End]) -> None:
        """Ports are held against those of other hosts. Of many that are alike, a share stands for all."""
        known, kept_hosts = self._hosts.by_name.values(), {host for host, _ in kept}
        share = _HOSTS_COMPARED / max(1, len(known))
        self._down, ports, stood_for = [], list[Port](), dict[str, list[str]]()
        for alike in grouped(known, lambda host: host.ports_digest).values():
            if any(port.state == "down" for port in alike[0].ports):
                self._down += (port for host in alike for port in host.ports if port.state == "down")
            count = max(MAX_OPEN, int(share * len(alike)))
            compared = [*alike[:count], *(host for host in alike[count:] if host.name in kept_hosts)]
            ports += (port for host in compared for port in host.ports)
            stood_for[alike[0].name] = [host.name for host in alike[count:]]
        self._of_ports, self._cut_ports = [], set()
        for name, layer in _ON_ALL_PORTS.items():
            for number, hit in enumerate(self._hits(name, ports)):
                host, port = end = _end_of(hit)
                if number < MAX_OPEN or end in kept:
                    self._of_ports.append(self.sign_of(RULES[name], hit, layer))
                if hit.severity != "suspect":
                    self._cut_ports.update(self._cable((h, port)) for h in (host, *stood_for.get(host, ())))

    def _cable(self, end: End) -> str:
        return cable_at(end, self._hosts.peers)[0]

    def _hits(self, name: str, facts: Iterable[Fact], table: PortTable = _NO_PORTS) -> Iterator[Hit]:
        return _hits_in(self._case(facts, table), name)

    def _case(self, facts: Iterable[Fact], table: PortTable = _NO_PORTS) -> Case:
        case = Case(facts, set())
        case.ports, case.peers = table, self._hosts.peers
        return case

    def _check_host(self, host: Host) -> list[Sign]:
        case = self._case(host.all_facts())
        return [
            self.sign_of(RULES[name], hit, layer)
            for name, layer in _ON_ONE_HOST.items()
            for hit in islice(_hits_in(case, name), MAX_OPEN)
        ]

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


def _hits_in(case: Case, name: str) -> Iterator[Hit]:
    return (hit for hit in RULES[name].check(case) if isinstance(hit, Hit) and hit.severity != "info")


def _end_of(hit: Hit) -> End:
    return hit.facts[0].host, _port_of(hit.facts[0])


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


def _restarts(hosts: list[Host], window_s: float) -> Iterator[Sign]:
    for is_slow, alike in grouped(hosts, lambda host: host.is_slow).items():
        if is_slow:
            why = (
                f"Reports come {format_time(alike[0].gap_s)} apart, "
                f"and the controller's window is {format_time(window_s)}."
            )
            fix = "Give the agent a shorter --interval, or the controller a longer --window."
        else:
            why = "Two agents report under one name, or one keeps restarting."
            fix = "Give each agent a --host of its own, and read the agent's log."
        names = tuple(host.name for host in alike)
        summary = f"{why} So the counters keep starting afresh, and faults in them go unseen."
        hit = Hit([], "", summary, fix, places=(compress(names),))
        yield Sign(RESTARTING, hit, Layer.HOST, "slow agents" if is_slow else "changing agents", names)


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
