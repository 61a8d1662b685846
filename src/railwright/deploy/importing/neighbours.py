"""A fabric from the cables that were seen: which devices are hosts, and which of their ports are rails."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from railwright.cluster.units import plural
from railwright.deploy.importing.graph import Graph, Link, some_of
from railwright.deploy.survey import Plug, Sighting, is_nic, is_side_port, sightings
from railwright.errors import InputError, Problem, bad_input, quoted
from railwright.facts.network import Neighbour, Port
from railwright.files.hostlists import natural

_OWN_NAME = re.compile(r"nic\d{1,2}(/[0-7])?")


def graph_of_neighbours(
    neighbours: Sequence[Neighbour], ports: Sequence[Port], preset_nics: int, nics: list[str], where: str
) -> Graph:
    seen, hosts = sightings(neighbours, ports)
    transport = "infiniband" if hosts else "" if all(n.is_listed for n in neighbours) else "roce"
    notes = []
    if unnamed := {p for s in seen for p in (s.near, s.far) if not p.device and "Aggregation" not in p.port}:
        notes.append(
            f"Left out: {plural(len(unnamed), 'adapter')} whose description names no host. rdma-ndd sets it."
        )
    if nobodys := [n.at.file for n in neighbours if not n.host]:
        remedy = "Put it in a folder of that device's name, or paste the prompt with it."
        raise bad_input("does not say whose neighbours these are", nobodys[0], remedy)
    seen = [
        each
        for each in seen
        if all(p.device and (p.port in nics or not is_side_port(p.port)) for p in (each.near, each.far))
    ]
    ports_of = defaultdict(set)
    for each in seen:
        for plug in (each.near, each.far):
            ports_of[plug.device].add(plug.port)
    hosts |= {name for name, own in ports_of.items() if all(is_nic(port) or port in nics for port in own)}
    # On a switch, eth0 is the management port.
    seen = [s for s in seen if not any(p.port == "eth0" and p.device not in hosts for p in (s.near, s.far))]
    at_hosts: dict[str, set[str]] = defaultdict(set)
    for plug in (plug for each in seen for plug in (each.near, each.far) if plug.device in hosts):
        at_hosts[plug.device].add(plug.port)
    if not at_hosts:
        remedy = "A host is known by ports like nic0, mlx5_0 or ens1f0. Name others with --nics."
        raise bad_input("shows no host with a cable", where, remedy)
    labels = _chosen(at_hosts, nics, where) if nics else _numbered(at_hosts, notes)
    hosts_kept = {plug.device for plug in labels}
    count = len({label.partition("/")[0] for label in labels.values()})
    if not nics and transport == "roce" and count > preset_nics:
        notes.append(
            f"Hosts have {count} NICs, and the preset {preset_nics}. If some are not back-end NICs, name the "
            "others with --nics."
        )
    kept = [s for s in seen if all(p in labels or p.device not in hosts for p in (s.near, s.far))]
    links = _links(kept, labels)
    if unknown := sum(link.gbps is None for link in links):
        notes.append(f"No speed is given for {plural(unknown, 'link')}, so the NICs' speed is assumed.")
    return Graph(links, hosts_kept, transport, notes)


def _chosen(at_hosts: dict[str, set[str]], nics: list[str], where: str) -> dict[Plug, str]:
    names = set[str]().union(*at_hosts.values())
    for name in nics:
        if name not in names or nics.count(name) > 1:
            message = f"{quoted(name)} is " + ("given twice" if name in names else "on no host")
            raise bad_input(message, "--nics", f"The hosts have {some_of(names, 16)}.")
    return {
        Plug(host, port): f"nic{nics.index(port)}"
        for host, own in at_hosts.items()
        for port in own
        if port in nics
    }


def _numbered(at_hosts: dict[str, set[str]], notes: list[str]) -> dict[Plug, str]:
    if all(_OWN_NAME.fullmatch(port) for own in at_hosts.values() for port in own):
        return {Plug(host, port): port for host, own in at_hosts.items() for port in own}
    usual = Counter(len(own) for own in at_hosts.values() for _ in own).most_common(1)[0][0]
    layouts = Counter(frozenset(own) for own in at_hosts.values() if len(own) == usual)
    labels: dict[Plug, str] = {}
    few, many = [], []
    for host, own in at_hosts.items():
        if 2 * len(own) <= usual:
            few.append(host)
            continue
        # A host that lacks a NIC keeps the others on their rails.
        like = frozenset(own)
        if like not in layouts:
            like = next((other for other, _ in layouts.most_common(8) if own <= other or other <= own), like)
        many += [host] * (len(own) > usual)
        order = sorted(like, key=natural)[:usual]
        labels |= {Plug(host, port): f"nic{i}" for i, port in enumerate(order) if port in own}
    if few:
        notes.append(f"Left out, with at most half of the usual {usual} NICs: {some_of(few)}.")
    if many:
        notes.append(f"Only {plural(usual, 'NIC')} of each are kept, as on most hosts: {some_of(many)}.")
    order = sorted(layouts.most_common(1)[0][0], key=natural)
    notes.append(f"On most hosts the rails are, in order, {some_of(order, 16)}; --nics says otherwise.")
    return labels


def _links(seen: list[Sighting], labels: dict[Plug, str]) -> list[Link]:
    first: dict[Plug, tuple[Plug, Sighting]] = {}
    links: dict[tuple[Plug, Plug], float | None] = {}
    problems: dict[Plug, Problem] = {}
    for each in seen:
        where = f"{each.fact.at.file}:{each.fact.at.line}"
        for own, other in ((each.near, each.far), (each.far, each.near)):
            earlier, by = first.setdefault(own, (other, each))
            if earlier != other:
                message = (
                    f"{quoted(str(own))} goes to {quoted(str(other))}, but on line {by.fact.at.line} of "
                    f"{by.fact.at.file} to {quoted(str(earlier))}"
                )
                remedy = "Remove one. If two devices share a name, ibnetdiscover tells them apart."
                problems.setdefault(own, Problem(message, where, remedy))
        if each.near.device != each.far.device:
            a, b = sorted((each.near, each.far), key=lambda p: (p not in labels, natural(p.device)))
            links[a, b] = min(filter(None, (links.get((a, b)), each.gbps)), default=None)
    if problems:
        raise InputError(*list(problems.values())[:20])

    def named(plug: Plug) -> Plug:
        is_bare = plug.port.isdecimal() or _OWN_NAME.fullmatch(plug.port.lower())
        return Plug(plug.device, labels.get(plug) or "p" * bool(is_bare) + plug.port)

    return [Link(named(a), named(b), gbps) for (a, b), gbps in links.items()]
