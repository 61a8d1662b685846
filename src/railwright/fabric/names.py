"""Names of devices and ports, computed when asked for rather than stored per device.

A name depends only on a position, such as `node12/nic3:p0` or `plane1-leaf5:p33`, and has no padding that
would change as the cluster grows.
"""

import re
from bisect import bisect_right
from dataclasses import dataclass

from railwright.arrays import Ints, ints


@dataclass(frozen=True)
class DeviceGroup:
    """Consecutive devices, named `<stem><n>`, or `<host>/<stem><n>` if there are `per_node` in each node."""

    stem: str
    first: int
    count: int
    per_node: int = 0
    listed: tuple[str, ...] = ()
    """Names from a cable list, which replace the numbered ones."""


@dataclass(frozen=True)
class Names:
    groups: tuple[DeviceGroup, ...]
    ports: tuple[str, ...]
    hosts: tuple[str, ...] = ()
    """From a cable list or the file. Otherwise hosts are node0, node1 and so on."""

    def host(self, node: int) -> str:
        return self.hosts[node] if node < len(self.hosts) else f"node{node}"

    def device(self, device: int) -> str:
        group = self.groups[bisect_right(self.groups, device, key=lambda group: group.first) - 1]
        index = device - group.first
        if group.per_node:
            return f"{self.host(index // group.per_node)}/{group.stem}{index % group.per_node}"
        return group.listed[index] if group.listed else f"{group.stem}{index}"

    def find_device(self, name: str) -> int | None:
        host, slash, part = name.rpartition("/")
        node = self._find_host(host) if slash else None
        for group in self.groups:
            if name in group.listed:
                return group.first + group.listed.index(name)
            if group.listed or (group.per_node and node is None):
                continue
            number = _number_after(group.stem, part if group.per_node else name)
            if number is not None and number < (group.per_node or group.count):
                index = (node or 0) * group.per_node + number
                return group.first + index if index < group.count else None
        return None

    def _find_host(self, name: str) -> int | None:
        if self.hosts:
            return self.hosts.index(name) if name in self.hosts else None
        return _number_after("node", name)


def _number_after(stem: str, name: str) -> int | None:
    match = re.fullmatch(re.escape(stem) + r"(\d{1,9})", name, re.IGNORECASE)
    return int(match[1]) if match else None


class PortLabels:
    """Gives each distinct port name a number, while a fabric is being built."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, label: str) -> int:
        return self._numbers.setdefault(label, len(self._numbers))

    def front_panel(self, count: int, split: int = 1) -> Ints:
        """The first `count` ports of a switch: p1, p2, or p1s0, p1s1, p2s0 if they are broken out."""
        lanes = [""] if split == 1 else [f"s{lane}" for lane in range(split)]
        return ints([self.number(f"p{i // split + 1}{lanes[i % split]}") for i in range(count)])

    def all(self) -> tuple[str, ...]:
        return tuple(self._numbers)
