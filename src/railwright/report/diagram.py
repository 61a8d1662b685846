"""The fabric as a picture that stays readable at any size.

A few nodes are drawn, then a few of the switches that those really connect to, and so on upwards. Every line
is a real link, and dots stand for what is left out.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from railwright.arrays import Ints, ints
from railwright.cluster.units import format_speed, plural
from railwright.fabric.graph import TIER_NAMES, Fabric, LinkKind

WIDTH, _LEFT, _RIGHT = 1080, 190, 1070
_ROW_HEIGHT, _BOX_HEIGHT, _NODE_HEIGHT = 104, 30, 62
_MOST_LEAVES, _MOST_SWITCHES, _MOST_PARTS = 16, 10, 16
_RAIL_COLOURS = 8
_NOUNS = {"core": "core switch", "super_core": "supercore switch", "border": "border router"}


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    style: str
    label: str = ""
    tip: str = ""


@dataclass(frozen=True)
class Line:
    path: str
    style: str


@dataclass(frozen=True)
class Caption:
    x: float
    y: float
    text: str
    style: str


@dataclass
class Diagram:
    height: float
    boxes: list[Box] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    captions: list[Caption] = field(default_factory=list)


def draw(fabric: Fabric) -> Diagram:
    roles = [role for role in (*TIER_NAMES, "border") if fabric.switch_counts.get(role)]
    has_arcs = fabric.link_counts[LinkKind.SITE_SITE] or fabric.link_counts[LinkKind.SWITCH_SWITCH]
    y = (44 if has_arcs or not roles else 18) + len(roles) * _ROW_HEIGHT
    diagram = Diagram(y + _NODE_HEIGHT + 6)
    below = _draw_nodes(fabric, diagram, y)
    for level, role in enumerate(roles):
        kind = LinkKind.TO_BORDER if role == "border" else LinkKind(LinkKind.NODE_LEAF + level)
        below = _draw_tier(fabric, diagram, role, kind, below, y)
        y -= _ROW_HEIGHT
    return diagram


def _draw_nodes(fabric: Fabric, diagram: Diagram, y: float) -> dict[int, float]:
    """Returns the middle of each NIC that was drawn, by device."""
    cluster, node = fabric.cluster, fabric.cluster.node
    shown = sorted({0, min(1, cluster.nodes - 1), max(0, cluster.nodes - 2), cluster.nodes - 1})
    first_nic = next((group.first for group in fabric.names.groups if group.stem == "nic"), 0)
    middles = {}
    for host, x in zip(shown, _spread(diagram, shown, 196, y + 32), strict=True):
        diagram.boxes.append(Box(x - 98, y, 196, _NODE_HEIGHT, "node", tip=fabric.names.host(host)))
        diagram.captions.append(Caption(x, y + 55, _shortened(fabric.names.host(host), 28), "name"))
        for nic, offset, width in _parts(node.nics if fabric.switches.count else 0):
            middles[first_nic + host * node.nics + nic] = x + offset
            diagram.boxes.append(
                Box(x + offset - width / 2, y - 3, width, 9, f"nic rail{_rail(fabric, nic)}")
            )
        for _, offset, width in _parts(node.gpus):
            diagram.boxes.append(Box(x + offset - width / 2, y + 14, width, 17, "rank"))
        if node.domain_gpus > 1:
            diagram.boxes.append(Box(x - 88, y + 34, 176, 4, "scale-up", tip=node.scale_up.title))
    diagram.captions.append(Caption(0, y + 26, plural(cluster.nodes, "node"), "count"))
    diagram.captions.append(Caption(0, y + 44, plural(cluster.ranks, node.rank_noun), "detail"))
    if cluster.planned_nodes > cluster.nodes:
        diagram.captions.append(Caption(0, y + 62, f"room for {cluster.planned_nodes:,} nodes", "detail"))
    return middles


def _draw_tier(
    fabric: Fabric, diagram: Diagram, role: str, kind: LinkKind, below: dict[int, float], floor: float
) -> dict[int, float]:
    y, links = floor - _ROW_HEIGHT, fabric.links
    rising = [ends for ends in _links_from(fabric, kind, below) if ends[1] >= fabric.switches.first]
    reached = {upper: 0.0 for _, upper, _ in rising}
    # Switches that link sideways, as in a torus, show their neighbours too.
    reached |= {far: 0.0 for _, far, _ in _links_from(fabric, LinkKind.SWITCH_SWITCH, reached)}
    shown = _few(sorted(reached), _MOST_LEAVES if role == "leaf" else _MOST_SWITCHES)
    width = min(96, (_RIGHT - _LEFT) / (1.3 * len(shown) + 2))
    middles = dict(zip(shown, _spread(diagram, shown, width, y + 20), strict=True))
    is_dead = _dead(fabric, ints(shown))

    styles: dict[tuple[int, int], str] = {}
    for lower, upper, link in rising:
        nic = int(re.sub(r".*\D", "", fabric.names.device(lower))) if role == "leaf" else None
        style = _health(fabric, link) or ("" if nic is None else f"rail{_rail(fabric, nic)}")
        if upper in middles and styles.get((lower, upper)) not in ("down", "slow"):
            styles[lower, upper] = style
    for (lower, upper), style in styles.items():
        diagram.lines.append(
            Line(f"M{below[lower]:.1f} {floor}L{middles[upper]:.1f} {y + _BOX_HEIGHT}", style)
        )
    for sideways in (LinkKind.SWITCH_SWITCH, LinkKind.SITE_SITE):
        pairs = {
            (a, b): link for a, b, link in _links_from(fabric, sideways, middles) if a < b and b in middles
        }
        if pairs:
            diagram.captions.append(
                Caption(0, y - 8, plural(fabric.link_counts[sideways], "link") + " across", "detail")
            )
        for (a, b), link in pairs.items():
            lift = y - 16 - 60 * (middles[b] - middles[a]) / (_RIGHT - _LEFT)
            path = (
                f"M{middles[a]:.1f} {y}Q{(middles[a] + middles[b]) / 2:.1f} {lift:.1f} {middles[b]:.1f} {y}"
            )
            diagram.lines.append(Line(path, _health(fabric, link) or "arc"))
    for device, dead in zip(shown, is_dead, strict=True):
        name = fabric.names.device(device)
        style = "switch down" if dead else "switch"
        diagram.boxes.append(
            Box(middles[device] - width / 2, y, width, _BOX_HEIGHT, style, _label(name, width), name)
        )

    speeds = fabric.healthy_bytes_per_s[links.kind == kind]
    speed = f" × {format_speed(speeds[0])}" if len(speeds) and (speeds == speeds[0]).all() else " links"
    diagram.captions.append(
        Caption(0, y + 20, plural(fabric.switch_counts[role], _NOUNS.get(role, role)), "count")
    )
    diagram.captions.append(Caption(0, y + 72, f"{len(speeds):,}{speed}", "detail"))
    return middles


def _links_from(fabric: Fabric, kind: LinkKind, devices: dict[int, float]) -> list[tuple[int, int, int]]:
    """The near end, the far end and the number of each link of a kind that touches the devices."""
    of_kind = np.flatnonzero(fabric.links.kind == kind)
    a, b = fabric.links.a[of_kind], fabric.links.b[of_kind]
    found: list[tuple[int, int, int]] = []
    for near, far in ((a, b), (b, a)):
        hit = np.isin(near, list(devices))
        found += zip(near[hit].tolist(), far[hit].tolist(), of_kind[hit].tolist(), strict=True)
    return found


def _dead(fabric: Fabric, devices: Ints) -> list[bool]:
    if not fabric.cluster.faults:
        return [False] * len(devices)
    live = fabric.links.bytes_per_s > 0
    return list((~np.isin(devices, fabric.links.a[live]) & ~np.isin(devices, fabric.links.b[live])).tolist())


def _health(fabric: Fabric, link: int) -> str:
    speed = fabric.links.bytes_per_s[link]
    return "down" if speed == 0 else "slow" if speed < fabric.healthy_bytes_per_s[link] else ""


def _rail(fabric: Fabric, nic: int) -> int:
    nics = fabric.cluster.node.nics
    return nic * (fabric.shape.ports.rails if fabric.shape else nics) // nics % _RAIL_COLOURS


def _few(devices: list[int], most: int) -> list[int]:
    """All, or the first of each run of consecutive numbers, or both ends of a single run."""
    if len(devices) <= most:
        return devices
    runs = np.split(devices, np.flatnonzero(np.diff(devices) > 1) + 1)
    if len(runs) == 1:
        return devices[: most // 2] + devices[-most // 2 :]
    kept = [runs[i] for i in np.unique(np.linspace(0, len(runs) - 1, min(len(runs), most // 2)).astype(int))]
    return [device for run in kept for device in run[: most // len(kept)].tolist()]


def _spread(diagram: Diagram, numbers: list[int], width: float, y: float) -> list[float]:
    """The middles of boxes in a row, with dots wherever numbers are skipped."""
    skips = [b - a > 1 for a, b in pairwise(numbers)]
    gap = min(40, (_RIGHT - _LEFT - width * len(numbers)) / max(1, len(skips) + 2.5 * sum(skips)))
    steps = [width + gap * (3.5 if skip else 1) for skip in skips]
    middles = ((_LEFT + _RIGHT - sum(steps)) / 2 + np.cumsum([0, *steps])).tolist()
    for (a, b), skip in zip(pairwise(middles), skips, strict=True):
        diagram.captions += [Caption((a + b) / 2, y, "···", "dots")] * skip
    return list(middles)


def _parts(count: int) -> list[tuple[int, float, float]]:
    """Number, offset from the node's middle, and width, of the NICs or ranks to draw."""
    shown = min(count, _MOST_PARTS)
    pitch = 180 / max(shown, 1)
    return [(i, (i + 0.5) * pitch - 90, min(pitch - 4, 30)) for i in range(shown)]


def _label(name: str, width: float) -> str:
    """The name if it fits; else site0-plane1-leaf5 becomes s0·p1·5."""
    room = int(width / 6.2)
    if len(name) > room and re.fullmatch(r"([a-z]+\d+-)*[a-z]+\d+", name):
        name = re.sub(r"[a-z]+(\d+)$", r"\1", re.sub(r"([a-z])[a-z]*(\d+)-", r"\1\2·", name))
    return _shortened(name, room)


def _shortened(name: str, room: int) -> str:
    return name if len(name) <= room else "…" + name[1 - room :]
