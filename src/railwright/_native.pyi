from collections.abc import Callable, Sequence
from enum import Enum

import numpy as np
from numpy.typing import NDArray

_Ints = NDArray[np.int32]
_Longs = NDArray[np.int64]
_Floats = NDArray[np.float64]

class Unreachable(Exception):
    """Its arguments are the two ranks; the second is -1 for a reducing switch."""

class Balance(Enum):
    HASH = 0
    BY_DESTINATION = 1
    BY_SOURCE = 2
    SPRAY = 3
    ADAPTIVE = 4
    WEIGHTED = 5

class Policy:
    def __init__(
        self,
        balance: Balance,
        queue_pairs: int,
        same_rail: bool,
        seeds: Sequence[int],
        hashes_queue_pair: bool,
        /,
    ) -> None: ...

class Router:
    def __init__(self, links: object, nodes: object, switches: object, /) -> None: ...
    def resources(self) -> int:
        """The directed links, and both directions of each pool."""
    def route(self, policy: Policy, src: int, dst: int, label: int, /) -> list[tuple[int, float]]:
        """Directed links, each with the flow's share on it."""
    def run(
        self,
        policy: Policy,
        flows: object,
        reducer_level: _Ints,
        reducer_anchor: _Ints,
        efficiency: _Floats,
        with_latency: bool,
        progress: Callable[[float], None] | None,
        /,
    ) -> tuple[_Floats, _Floats]:
        """Per flow: when its last byte arrives, and its one-way latency."""

class Loads:
    def __init__(self, router: Router, policy: Policy, level: _Ints, anchor: _Ints, /) -> None: ...
    def add(
        self, src: _Ints, dst: _Ints, size: _Floats, label: _Longs, path: _Longs, /
    ) -> tuple[_Floats, _Floats, NDArray[np.uint8]]:
        """Per flow: latency, time at line rate when alone, and whether it uses a NIC."""
    def add_times(self, times_s: NDArray[np.float32], /) -> None:
        """Adds, per resource, the time that its load takes at line rate."""
    def drain(self, kinds: int, /) -> list[tuple[float, float, float, int]]:
        """Per kind of link: busiest time, balanced time, total bytes and the busiest link."""

class PacketSimulation:
    def __init__(self, setup: object, /) -> None: ...
    def run(self, events: int, until_ps: int, /) -> bool:
        """Runs up to that many events, and returns whether there are more."""
    def delivered_bytes(self) -> int: ...
    def results(self) -> dict[str, _Floats]:
        """See native/packet/results.cpp."""

class Keywords:
    def __init__(self, keywords: Sequence[str], /) -> None: ...
    def find(self, text: bytes, budget: _Longs, /) -> tuple[list[int], list[int], list[int]]:
        """Per hit: the keyword, its line's start and its line's number. Each hit is taken off `budget`."""

def chains(reads: _Ints, writes: _Ints, cost: NDArray[np.float32], places: int, /) -> tuple[_Ints, _Ints]: ...
def start_times(
    duration: _Floats, after: _Ints, delay: _Floats, earliest: _Floats, per_worker: int, /
) -> _Floats:
    """See native/flow/tasks.hpp."""

def components(count: int, a: _Ints, b: _Ints, /) -> _Ints: ...
