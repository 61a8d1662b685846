"""A whole benchmark on one rank: who takes part, the rows, and what the paths carried."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from railwright.errors import bad_input
from railwright.runtime.bench.measuring import Row, measure
from railwright.runtime.bench.options import Options
from railwright.runtime.communicator import Communicator


@dataclass(frozen=True)
class Member:
    host: str
    pid: int


@dataclass(frozen=True)
class Carried:
    """What one host sent on one rail, over all its ranks, peers and connections."""

    host: str
    transport: str
    rail: int
    local: str
    sent_bytes: int
    resent_segments: int
    breaks: int


@dataclass(frozen=True)
class BenchResults:
    options: Options
    rank: int
    """Of the caller. All else is the same on every rank."""
    members: tuple[Member, ...]
    transports: tuple[str, ...]
    results: tuple[Row, ...] = ()
    paths: tuple[Carried, ...] = ()

    @property
    def wrong(self) -> int:
        return sum((row.out_of_place.wrong or 0) + (row.in_place.wrong or 0) for row in self.results)

    @property
    def avg_busbw_gbs(self) -> float:
        speeds = [each.busbw_gbs for row in self.results for each in (row.out_of_place, row.in_place)]
        return sum(speeds) / max(1, len(speeds))


Watcher = Callable[[BenchResults, Row | None], None]
"""It is called with no row once the ranks have met, and then with each row."""


def run(group: Communicator, options: Options, watcher: Watcher | None = None) -> BenchResults:
    if (options.root or 0) >= group.size:
        raise bad_input(f"root is {options.root}, but the ranks are 0 to {group.size - 1}")
    _check_memory(group, options)
    told = _gathered(group, [os.getpid(), sorted(group._group.transports)])
    members = tuple(Member(host, pid) for host, (pid, _) in zip(group.hosts, told, strict=True))
    head = BenchResults(options, group.rank, members, tuple(sorted({t for _, used in told for t in used})))
    watcher = watcher or (lambda *_: None)
    rows = []
    watcher(head, None)
    for row in measure(group, options):
        rows.append(row)
        watcher(head, row)
    return replace(head, results=tuple(rows), paths=_carried(group))


def _check_memory(group: Communicator, options: Options) -> None:
    # Two buffers, and as much again for the algorithm's scratch space.
    neighbours = group.hosts.count(group.hosts[group.rank])
    needed_bytes = 3 * max(options.sizes_bytes) * neighbours
    if needed_bytes > (has_bytes := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        message = (
            f"the largest size needs {needed_bytes / 2**30:,.1f} of this host's {has_bytes / 2**30:,.1f} GiB"
        )
        raise bad_input(message, remedy="Lower -e.")


def _carried(group: Communicator) -> tuple[Carried, ...]:
    totals: dict[tuple[str, str, int, str], Any] = {}
    own = [asdict(path) for path in group.paths() if path.sent_bytes or not path.is_standby]
    for host, paths in zip(group.hosts, _gathered(group, own), strict=True):
        for path in paths:
            key = host, path["transport"], path["rail"], path["local"]
            counts = np.array([path["sent_bytes"], path["resent_segments"], path["breaks"]])
            totals[key] = totals.get(key, 0) + counts
    return tuple(Carried(*key, *counts.tolist()) for key, counts in totals.items())


def _gathered(group: Communicator, own: object) -> list[Any]:
    text = json.dumps(own).encode()
    (longest,) = group.all_reduce(np.array([len(text)]), op="max")
    return [
        json.loads(row.tobytes()) for row in group.all_gather(np.frombuffer(text.ljust(longest), np.uint8))
    ]
