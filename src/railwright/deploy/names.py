"""Names that are safe in every output, and what each switch system calls a port."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

Style = Literal["plan", "linux", "eos", "nxos", "sonic", "infiniband"]
STYLES: tuple[Style, ...] = get_args(Style)

_NUMBERED = re.compile(r"(?:swp|p)?([1-9]\d{0,4})(?:s(\d))?", re.ASCII | re.IGNORECASE)
_LONGEST_ON_LINUX, _LINUX_KEEPS = 15, {"lo", "all", "default"}


def slug(text: str, also: str = "") -> str:
    """Only letters, digits, dots, _ and -, which no shell, spreadsheet or switch gives a meaning."""
    return re.sub(rf"[^A-Za-z0-9._{also}-]+", "-", text).strip("._-/:")[:60] or "unnamed"


def slugs(texts: Iterable[str], also: str = "") -> list[str]:
    """All different, whatever their case. A name that is safe already keeps its spelling."""
    given = list(texts)
    reserved, taken, found = {text.lower() for text in given if slug(text, also) == text}, set(), []
    uses = Counter[str]()
    for text in given:
        name = stem = slug(text, also)
        while name.lower() in taken or (name != text and name.lower() in reserved):
            uses[stem] += 1
            name = f"{stem}-{uses[stem] + 1}"
        taken.add(name.lower())
        found.append(name)
    return found


@dataclass(frozen=True, slots=True)
class Socket:
    """Where a link is on a switch's front panel."""

    label: str
    cage: int
    """From 1; or 0 if the label is in some system's own words, which are then kept."""
    index: int | None
    """Among the links of a broken-out cage."""
    first_lane: int
    lanes: int
    cage_lanes: int
    number: int
    """Counting every link of the switch, as InfiniBand does."""
    alias: str = ""
    """On Linux, if the switch has labels that Linux cannot take or tell apart."""

    def name(self, style: Style) -> str:
        if style == "infiniband":
            return str(self.number)
        if style == "plan" or not self.cage:
            return self.alias or _on_linux(self.label) if style == "linux" else self.label
        if style == "eos":
            return f"Ethernet{self.cage}/{self.first_lane + 1}"
        if style == "sonic":
            return f"Ethernet{(self.cage - 1) * self.cage_lanes + self.first_lane}"
        if style == "nxos":
            return f"Ethernet1/{self.cage}" + ("" if self.index is None else f"/{self.index + 1}")
        return f"swp{self.cage}" + ("" if self.index is None else f"s{self.index}")


def subinterface(port: str, vlan: int) -> str:
    """SONiC shortens Ethernet to Eth where Linux would refuse the whole name."""
    name = f"{port}.{vlan}"
    return name if len(name) <= _LONGEST_ON_LINUX else name.replace("Ethernet", "Eth")


def _on_linux(label: str) -> str:
    return re.sub("[/:]", "_", label)


def sockets_of(labels: list[str], gbps: list[float], cage_gbps: float, suffix: str = "") -> list[Socket]:
    """For the links of one switch. `suffix` is the longest that a subinterface adds to a name."""
    matches, cage_lanes = [_NUMBERED.fullmatch(label) for label in labels], 8 if cage_gbps >= 400 else 4
    places = [(int(m[1]), m[2] and int(m[2])) if m else (0, None) for m in matches]
    if not all(matches) or len(set(places)) < len(places):
        safe = slugs(labels, "/:")
        usable = {_on_linux(label) for label in safe if len(label + suffix) <= _LONGEST_ON_LINUX}
        fits = len(usable - _LINUX_KEEPS) == len(safe)
        return [
            Socket(label, 0, None, 0, cage_lanes, cage_lanes, i, "" if fits else f"swp{i}")
            for i, label in enumerate(safe, 1)
        ]
    # Labels count the lanes of a cage in units of the switch's slowest broken-out link.
    legs = Counter(cage for cage, _ in places)
    parts = [
        max(2, round(cage_gbps / speed), 1 << (legs[cage] - 1).bit_length()) if lane is not None else 1
        for (cage, lane), speed in zip(places, gbps, strict=True)
    ]
    finest = max([*parts, *(1 << int(lane).bit_length() for _, lane in places if lane)])
    cage_lanes = max(cage_lanes, finest)
    uneven = {cage for (cage, _), part in zip(places, parts, strict=True) if part == finest}
    found = []
    for label, (cage, lane), part in zip(labels, places, parts, strict=True):
        step = max(1, finest // max(1, part))
        index = (
            None if lane is None else int(lane) if cage in uneven or int(lane) % step else int(lane) // step
        )
        first_lane, lanes = int(lane or 0) * cage_lanes // finest, max(1, cage_lanes // max(1, part))
        found.append(
            Socket(
                label, cage, index, first_lane, lanes, cage_lanes, (cage - 1) * finest + int(lane or 0) + 1
            )
        )
    return found
