"""The InfiniBand fabric tools: ibnetdiscover, iblinkinfo, ibqueryerrors and perfquery."""

from collections import Counter
from collections.abc import Iterator

from railwright.evidence.format import parses
from railwright.evidence.text import Text, number, pattern, whole, word
from railwright.facts.base import Fact
from railwright.facts.host import HostValue
from railwright.facts.network import Neighbour, Port, PortCounters

_LANE_GBPS = {
    "SDR": 2.5,
    "DDR": 5,
    "QDR": 10,
    "FDR10": 10,
    "FDR": 14,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}
# iblinkinfo gives a lane's signalling rate, and other tools its rate by name.
_DATA_GBPS = {14.0625: 14.0, 25.78125: 25.0, 53.125: 50.0, 106.25: 100.0, 212.5: 200.0}


def _node(description: str) -> str:
    """A managed switch calls itself `MF0;name:model/U1`. A director's chip adds its slot: /L01/U1."""
    if name := word(r"^MF0;([^:]+)", description):
        return "-".join(filter(None, [name, word(r"/([LS]\d+)/U\d", description)]))
    return description.strip()


def _end(
    text: Text,
    offset: int,
    node: str,
    port: str,
    is_switch: bool,
    width: str,
    speed: str,
    peer: str,
    peer_port: str,
) -> Iterator[Fact]:
    at = text.at(offset, _node(node))
    rate_gbps = int(width) * _LANE_GBPS[speed] if speed in _LANE_GBPS and peer_port else None
    yield Port(
        at,
        port,
        "active" if peer_port else "down",
        "",
        rate_gbps,
        int(width),
        "InfiniBand",
        model=speed,
        on_switch=is_switch,
    )
    if peer_port:
        yield Neighbour(at, port, _node(peer), peer_port)


@parses("ibnetdiscover", "sysimgguid=", "switchguid=", "caguid=", "SW ", "CA ")
def ibnetdiscover(text: Text) -> Iterator[Fact]:
    blocks = list(text.blocks(r'^(Switch|Ca) +\d+ "([\w-]+)"(?: *# "([^"\n]*)")?'))
    names = {head[2]: _node(head[3] or head[2]) for head, _ in blocks}
    # Nodes that nobody named all describe themselves alike.
    counts = Counter(names.values())
    names = {guid: name if counts[name] == 1 else f"{name} {guid}" for guid, name in names.items()}
    for head, body in blocks:
        node = names[head[2]]
        yield HostValue(
            text.at(head.start(), _node(node)),
            "infiniband_node",
            "switch" if head[1] == "Switch" else "ca",
            head[2],
        )
        link = r'^\[(\d+)\][^"\n]{0,40}"([\w-]+)"\[(\d+)\](?:[^"\n]{0,60}"([^"\n]*)")?.* (\d{1,2})x(\S+)'
        for m in pattern(link).finditer(body):
            yield from _end(
                text,
                head.start() + m.start(),
                node,
                m[1],
                head[1] == "Switch",
                m[5],
                m[6],
                names.get(m[2]) or m[4] or m[2],
                m[3],
            )
    row = (
        r"^(CA|SW) +\d+ +(\d+) 0x\w+ (\d{1,2})x (\S+) +(?:- (?:CA|SW) +\d+ +(\d+) 0x\w+ \( )?'([^'\n]*)'"
        r"(?: - '([^'\n]*)')?"
    )
    for m in pattern(row).finditer(text.body):
        yield from _end(text, m.start(), m[6], m[2], m[1] == "SW", m[3], m[4], m[7] or "", m[5] or "")


@parses("iblinkinfo", "] ==(")
def iblinkinfo(text: Text) -> Iterator[Fact]:
    node, is_switch = "", True
    row = (
        r"^(?:(Switch|CA):? (?:0x\w+ )?(.*):$"
        r'|(?:0x\w+ "([^"\n]*)")?.{0,60}? (\d+)\[[ \d]*\] ==\( *(?:(\d{1,2})X +([\d.]+) Gbps(?: '
        r"\(\w+\))? +)?(\w+)/ *(\w+)\)==>"
        r' *(?:0x\w+ +)?(?:\d+ +(\d+))?\[[ \d]*\] "([^"\n]*)" *\((.*)\))'
    )
    for m in pattern(row).finditer(text.body):
        if m[1]:
            node, is_switch = _node(m[2]), m[1] == "Switch"
            continue
        at, width, lane_gbps = text.at(m.start(), _node(m[3] or node)), whole(m[5]), number(m[6])
        rate_gbps = width * _DATA_GBPS.get(lane_gbps, lane_gbps) if width and lane_gbps else None
        state = m[7].lower().replace("initialize", "init")
        yield Port(
            at,
            m[4],
            state,
            m[8].lower(),
            rate_gbps,
            width,
            "InfiniBand",
            advice=m[11].strip(),
            on_switch=is_switch,
        )
        if m[9]:
            yield Neighbour(at, m[4], _node(m[10]), m[9])


@parses("ibqueryerrors", "Errors for ", "bad nodes found")
def ibqueryerrors(text: Text) -> Iterator[Fact]:
    for head, body in text.blocks(r'Errors for (0x\w+ )?"(.*)"'):
        # The rows for port ALL are sums, and are left out.
        for m in pattern(r"GUID 0x\w+ port (\d+):(.*)").finditer(body):
            values = {name: int(count) for name, count in pattern(r"\[(\w+) == (\d{1,20})").findall(m[2])}
            yield PortCounters(
                text.at(head.start() + m.start(), _node(head[2])), m[1], values, text.time_s, bool(head[1])
            )
    for m, at in text.matches(r"\b(\d{1,9}) (bad nodes) found|\b(\d{1,9}) (ports have errors)"):
        yield HostValue(at, (m[2] or m[4]).replace(" ", "_"), m[1] or m[3])


@parses("perfquery", "counters: Lid ")
def perfquery(text: Text) -> Iterator[Fact]:
    for head, body in text.blocks(r"counters: Lid (\d+) port (\d+)"):
        rows = pattern(r"^(\w+):\.+(\d{1,20}) *$").findall(body)
        values = {name: int(count) for name, count in rows if "Select" not in name}
        yield PortCounters(text.at(head.start()), f"lid {head[1]} port {head[2]}", values, text.time_s)
