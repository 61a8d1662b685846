"""Spreadsheets with a row per cable, under the headings that people give them."""

from collections.abc import Iterator
from pathlib import Path

from railwright.cluster.units import parse_speed
from railwright.errors import InputError
from railwright.evidence.text import QUOTE_CHARACTERS, Text, pattern
from railwright.facts.base import Fact, Incomplete, Origin
from railwright.facts.network import Neighbour
from railwright.files.tables import Table

_ENDS = ("a_device", "a_port", "b_device", "b_port")
_SIDES = {
    **dict.fromkeys(["a", "1", "source", "src", "from", "local", "near"], "a"),
    **dict.fromkeys(["b", "z", "2", "destination", "dest", "dst", "to", "remote", "far", "peer"], "b"),
    **dict.fromkeys(["neighbor", "neighbour", "target"], "b"),
}
_KINDS = {**dict.fromkeys(["host", "hostname", "server", "node", "nic"], "a"), "switch": "b", "leaf": "b"}
_PORT_WORDS = {"port", "interface", "intf", "nic"}
_OTHER_WORDS = {"device", "system", "name", "side", "end", "id", "number"}


def _column(name: str) -> str:
    words = set(pattern(r"[a-z]+|\d+").findall(name))
    if words & {"speed", "rate", "bandwidth"} and words <= {"speed", "rate", "bandwidth", "link", "gbps"}:
        return "speed"
    if not words <= {*_SIDES, *_KINDS, *_PORT_WORDS, *_OTHER_WORDS}:
        return name
    sides = {_SIDES[w] for w in words & set(_SIDES)} or {_KINDS[w] for w in words & set(_KINDS)}
    is_port = words & _PORT_WORDS or name in ("side_a_name", "side_b_name")  # NetBox's
    return f"{sides.pop()}_{'port' if is_port else 'device'}" if len(sides) == 1 else name


def _columns(names: list[str]) -> list[str]:
    """A bare Port belongs to the device before it, and a bare Device to the side that is left."""
    found = list(map(_column, names))
    for i, name in enumerate(names):
        if name == "device":
            found[i] = "b_device" if "a_device" in found else "a_device"
        elif name in ("port", "interface") and i and found[i - 1] in _ENDS[::2]:
            found[i] = f"{found[i - 1][0]}_port"
    lacking = [column for column in _ENDS[1::2] if column not in found]
    if len(lacking) == 1 and found.count("port") == 1:
        found[found.index("port")] = lacking[0]
    return found


def _gbps(cell: str) -> float:
    if pattern(r"\d{1,7}(\.\d+)?").fullmatch(cell):  # switches count in Mb/s, and people in Gb/s
        return float(cell) / (1000 if float(cell) >= 10_000 else 1)
    return parse_speed(cell.removesuffix("bE").removesuffix("E")) * 8e-9


def cable_sheet(text: Text) -> Iterator[Fact]:
    """Nothing, if it has no such headings."""
    if not pattern(r"(?i)[,;\t|].{0,40}(?:port|int|nic|_name)").search(text.body[:3000]):
        return
    body = text.body
    try:
        table = Table(Path(text.file), _ENDS, ["speed"], text=body, rename=_columns)
    except InputError as error:
        if pattern(r"has no column \w+\Z").match(error.problems[0].message):  # just one of the four
            yield Incomplete(text.at(0), f"it {error.problems[0].message}")
        return
    lines = body.split("\n")
    try:
        for _ in table:
            a, a_port, b, b_port = (" ".join(table.get(column, str, "").split()) for column in _ENDS)
            if not (a_port and b_port) and bool(a) != bool(b):
                continue  # a spare port, or a subheading
            for column in _ENDS:
                table.get(column, str, "", required=True)
            gbps = table.get("speed", _gbps, None)
            if a and a_port and b and b_port:
                for device, port, peer, peer_port in ((a, a_port, b, b_port), (b, b_port, a, a_port)):
                    at = Origin(text.file, table.line, lines[table.line - 1][:QUOTE_CHARACTERS], device)
                    yield Neighbour(at, port, peer, peer_port, rate_gbps=gbps, is_listed=True)
    except InputError as error:
        yield Incomplete(Origin(text.file, table.line, "", ""), " ".join(map(str, error.problems)))
