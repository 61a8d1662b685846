"""What each host has last said, and whether its lease holds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

from railwright.facts.base import Fact
from railwright.facts.codec import decode_facts
from railwright.facts.network import Neighbour, Port
from railwright.watch.monitor.cables import Cables, Plan, Trust
from railwright.watch.monitor.cables import End as End
from railwright.watch.monitor.series import MAX_NAME_LENGTH, MAX_PORTS, Layout, Series, read_layout
from railwright.watch.options import Timing
from railwright.watch.wire.watch_pb2 import Report

MAX_HOSTS, MAX_TOPICS = 200_000, 32
_STATE_OF_PORT = attrgetter("name", "state", "physical", "rate_gbps", "width", "model", "advice")


@dataclass
class Host:
    name: str
    heard_s: float
    is_alive: bool = True
    epoch: int | None = None
    layout: Layout | None = None
    """None until this controller has had a whole report."""
    facts: dict[str, list[Fact]] = field(default_factory=dict)
    encoded_facts: dict[str, bytes] = field(default_factory=dict)
    answers: dict[str, bytes] = field(default_factory=dict)
    ports: list[Port] = field(default_factory=list)
    ports_digest: int = 0
    """Equal on hosts whose ports are alike."""
    active_ports: set[str] = field(default_factory=set)
    """Those that have ever been seen up, and so are no spares."""

    @property
    def is_switch(self) -> bool:
        return bool(self.layout and self.layout.is_switch)

    def all_facts(self) -> Iterator[Fact]:
        return (fact for facts in self.facts.values() for fact in facts)


class Hosts:
    def __init__(self, timing: Timing, plan: Plan | None = None) -> None:
        self.by_name: dict[str, Host] = {}
        self.series = Series(timing.window_ticks)
        self._cables, self._plan = Cables(), plan
        self.peers = self._cables.peers
        """Both ways. It outlasts LLDP's entry, which goes when the link does."""
        self.changed: dict[str, None] = {}
        """Hosts whose facts the rules have yet to see, oldest first."""
        self.have_ports_changed = self.have_names_changed = False
        self._timing = timing
        self._checked_s: float | None = None
        self.backlog_s = 0.0
        """How long reports have been waiting to be taken. No lease lapses for that."""

    def expect(self, names: Iterable[str], now_s: float) -> None:
        """Each has a lease from now."""
        for name in names:
            self.by_name.setdefault(name, Host(name, now_s))

    def forget(self, name: str) -> None:
        layout = self.by_name.pop(name).layout
        for port in layout.ports if layout else ():
            self._cables.cut((name, port))
        self.series.remove(name)
        self.changed[name] = None
        self.have_names_changed = self.have_ports_changed = True

    def take(self, report: Report, now_s: float) -> bool:
        """Whether it could be used. If not, a whole report is needed. A malformed one raises ValueError."""
        host = self.by_name.get(report.host) or self._add(report.host, now_s)
        # What the counters did during a long silence would all seem to have happened just now.
        is_known = host.epoch == report.epoch and now_s - host.heard_s <= self._timing.window_s
        is_whole = report.HasField("layout")
        layout = read_layout(report.layout) if is_whole else host.layout
        host.heard_s, host.is_alive = now_s, True
        if layout is None or not (is_whole or is_known):
            host.epoch = None
            return False

        totals, places = np.frombuffer(report.totals, "<i8"), report.changed
        changed = np.frombuffer(places, "<u4").astype(np.int64) if places and not is_whole else None
        if len(totals) != (len(layout.names) if changed is None else len(changed)) and (
            is_whole or len(totals)
        ):
            raise ValueError("the totals do not match the layout")
        if is_whole and not (is_known and layout is host.layout):
            self.series.begin(host.name, layout, totals)
            if self._plan and layout is not host.layout:
                for near, far in self._plan.cables(host.name, layout.ports):
                    self._cables.join(near, far, Trust.PLAN)
            host.epoch, host.layout = report.epoch, layout
        elif len(totals):
            try:
                self.series.update(host.name, changed, totals)
            except IndexError:
                raise ValueError("a counter is not in the layout") from None
        if is_whole or report.facts or report.answers:
            self._take_topics(host, report, is_whole)
        return True

    def check_leases(self, now_s: float) -> list[Host]:
        """Those that have lapsed."""
        interval_s = self._timing.interval_s
        # Reports that wait behind a stalled controller are not the hosts' fault.
        late_s = 0.0 if self._checked_s is None else now_s - self._checked_s - 2 * interval_s
        self._checked_s = now_s
        # The next check would come after the lease has ended.
        oldest_s = now_s - self._timing.lease_s + interval_s
        lapsed = []
        for host in self.by_name.values():
            if late_s > 0 and host.is_alive:
                host.heard_s = min(now_s, host.heard_s + late_s)
            if host.heard_s < (oldest_s - self.backlog_s if host.is_alive else oldest_s):
                if host.is_alive:
                    host.is_alive, self.changed[host.name] = False, None
                lapsed.append(host)
        return lapsed

    def _add(self, name: str, now_s: float) -> Host:
        if not 0 < len(name) <= MAX_NAME_LENGTH or len(self.by_name) >= MAX_HOSTS:
            raise ValueError(
                f"a host needs a name of 1 to {MAX_NAME_LENGTH} characters, "
                f"and there is room for {MAX_HOSTS:,}"
            )
        self.have_names_changed = True
        host = self.by_name[name] = Host(name, now_s)
        return host

    def _take_topics(self, host: Host, report: Report, is_whole: bool) -> None:
        encoded = ({} if is_whole else host.encoded_facts) | dict(report.facts)
        answers = ({} if is_whole else host.answers) | dict(report.answers)
        if max(len(encoded), len(answers)) > MAX_TOPICS:
            raise ValueError(f"a host may have {MAX_TOPICS} topics")
        host.answers = answers
        if encoded == host.encoded_facts:
            return
        host.facts = {
            topic: host.facts[topic]
            if data == host.encoded_facts.get(topic)
            else [self._noted(host, fact) for fact in decode_facts(data, host.name)]
            for topic, data in encoded.items()
        }
        host.encoded_facts = encoded
        self.changed[host.name] = None
        if host.ports != (ports := [fact for fact in host.all_facts() if isinstance(fact, Port)]):
            host.ports, host.ports_digest = ports, hash(tuple(map(_STATE_OF_PORT, ports)))
            self.have_ports_changed = True

    def _noted(self, host: Host, fact: Fact) -> Fact:
        if isinstance(fact, Port) and fact.netdev:
            self._cables.rename((host.name, fact.netdev), (host.name, fact.name))
        if isinstance(fact, Neighbour) and host.is_switch:
            self._join_from_switch((host.name, fact.port), fact)
        elif isinstance(fact, Neighbour):
            self._cables.join((host.name, fact.port), (fact.peer, fact.peer_port), Trust.HOST)
        elif isinstance(fact, Port) and fact.state == "active":
            if len(host.active_ports) < MAX_PORTS:
                host.active_ports.add(fact.name)
        elif isinstance(fact, Port) and fact.state and fact.name in host.active_ports:
            return replace(fact, physical="cabled")
        return fact

    def _join_from_switch(self, near: End, fact: Neighbour) -> None:
        """A switch knows a host's port by its interface or its MAC address, and not by its RDMA device."""
        peer = self.by_name.get(fact.peer)
        ports = peer.ports if peer else []
        if port := next((each for each in ports if fact.peer_port in (each.name, each.netdev)), None):
            self._cables.join(near, (fact.peer, port.name), Trust.SWITCH)
        elif self.peers.get(near, ("", ""))[0] != fact.peer:
            self._cables.join(near, (fact.peer, fact.peer_port), Trust.PLAN)
