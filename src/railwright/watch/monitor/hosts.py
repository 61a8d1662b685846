"""What each host has last said, and whether its lease holds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

from railwright.arrays import Longs
from railwright.facts.base import Fact
from railwright.facts.codec import decode_facts
from railwright.facts.network import Neighbour, Port
from railwright.watch.monitor.cables import Cables, Plan, Trust
from railwright.watch.monitor.cables import End as End
from railwright.watch.monitor.series import MAX_NAME_LENGTH, MAX_PORTS, Layout, Series, read_layout
from railwright.watch.options import Timing
from railwright.watch.wire.watch_pb2 import Report

MAX_HOSTS, MAX_TOPICS = 200_000, 32
# Counters that start afresh this often, each time within so many windows of use, show next to nothing.
_MANY_STARTS, _SETTLED_WINDOWS = 3, 2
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
    is_switch: bool = False
    agent: int | None = None
    """The upper half of the epoch, which lasts as long as the agent runs."""
    began_s: float = 0.0
    """When its counters last started afresh."""
    counted_s: float = 0.0
    """When they were last taken."""
    fresh_starts: int = 0
    """In a row."""
    gap_s: float = 0.0
    """Its last silence that was longer than a window."""
    is_slow: bool = False
    """Such a silence caused the last fresh start, and not another agent."""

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
        self._were_up: set[End] = set()
        self._restarting: set[str] = set()
        self._checked_s: float | None = None
        self.backlog_s = 0.0
        """How long reports have been waiting to be taken. No lease lapses for that."""

    def expect(self, names: Iterable[str], now_s: float, *, are_switches: bool = False) -> None:
        """Each has a lease from now."""
        for name in names:
            self.by_name.setdefault(name, Host(name, now_s)).is_switch |= are_switches

    def recall(self, ends: Sequence[End], *, were_up: bool) -> None:
        """What an earlier leader knew of a cable. While that is down, no report tells it again."""
        if len(ends) == 2:
            self._cables.join(ends[0], ends[1], Trust.SWITCH)
        if were_up:
            self._were_up.update(ends)

    def is_switch(self, name: str) -> bool:
        """One that LLDP names, but that reports nothing, is taken for a switch."""
        host = self.by_name.get(name)
        return host is None or host.is_switch

    def restarting(self, now_s: float) -> list[Host]:
        """Those whose counters keep starting afresh, so that no rule sees them grow."""
        known = (self.by_name[name] for name in sorted(self._restarting))
        found = [
            host
            for host in known
            if not self._has_settled(host)
            and now_s - host.heard_s <= self._timing.lease_s + (host.gap_s if host.is_slow else 0)
        ]
        self._restarting = {host.name for host in found}
        return found

    def forget(self, name: str) -> None:
        layout = self.by_name.pop(name).layout
        for port in layout.ports if layout else ():
            self._cables.cut((name, port))
        self._were_up = {end for end in self._were_up if end[0] != name}
        self._restarting.discard(name)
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
        if now_s - host.heard_s > self._timing.window_s:
            host.gap_s = now_s - host.heard_s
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
            self._begin(host, layout, totals, report.epoch >> 32, now_s)
            if self._plan and layout is not host.layout:
                for near, far in self._plan.cables(host.name, layout.ports):
                    self._cables.join(near, far, Trust.PLAN)
            host.epoch, host.layout = report.epoch, layout
            self.have_names_changed |= host.is_switch != layout.is_switch
            host.is_switch = layout.is_switch
        elif len(totals):
            try:
                self.series.update(host.name, changed, totals)
            except IndexError:
                raise ValueError("a counter is not in the layout") from None
        host.counted_s = now_s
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

    def _begin(self, host: Host, layout: Layout, totals: Longs, agent: int, now_s: float) -> None:
        if agent == host.agent and now_s - host.counted_s <= self._timing.window_s:
            self.series.carry_on(host.name, layout, totals)
            return
        self.series.begin(host.name, layout, totals)
        host.fresh_starts = 0 if host.agent is None or self._has_settled(host) else host.fresh_starts + 1
        host.is_slow, host.agent, host.began_s = agent == host.agent, agent, now_s
        if host.fresh_starts >= _MANY_STARTS:
            self._restarting.add(host.name)

    def _has_settled(self, host: Host) -> bool:
        return host.counted_s - host.began_s >= _SETTLED_WINDOWS * self._timing.window_s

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
        elif (
            isinstance(fact, Port)
            and fact.state
            and (fact.name in host.active_ports or (host.name, fact.name) in self._were_up)
        ):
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
